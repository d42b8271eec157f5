"""The schedules, and what came of each of their nights."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "nights",
        sa.Column("schedule", sa.Text, primary_key=True),
        sa.Column("due", sa.Double, primary_key=True),
        sa.Column("run", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )

"""What a run was forked from, when it is to be pruned, and when it was."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("runs", sa.Column("origin", sa.Text, index=True))
    op.add_column("runs", sa.Column("expires", sa.Double, index=True))
    op.add_column("runs", sa.Column("pruned", sa.Double))

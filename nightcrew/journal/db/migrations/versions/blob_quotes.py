"""A request names the messages that it quotes, instead of storing their text again."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("quotes", sa.Text))

"""The ids of the Responses API's responses and conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "handles",
        sa.Column("tenant", sa.String(length=256), primary_key=True),
        sa.Column("id", sa.String(length=64), primary_key=True),
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("reply", sa.Integer()),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("shared", sa.String(length=64), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
    )
    op.create_index("handles_by_reply", "handles", ["session", "reply"])
    op.create_index("handles_by_digest", "handles", ["tenant", "digest"])

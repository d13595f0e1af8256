"""The changes that `Watch` streams. An older session's slots are published when it is next written to."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "feeds",
        sa.Column("tenant", sa.String(length=256), primary_key=True),
        sa.Column("id", sa.String(length=16), nullable=False),
        sa.Column("expired", sa.BigInteger(), nullable=False),
        sa.Column("newest", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "changes",
        sa.Column("tenant", sa.String(length=256), primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_index("changes_by_session", "changes", ["session"])
    op.create_index("changes_by_time", "changes", ["created"])
    op.create_table(
        "publications",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )

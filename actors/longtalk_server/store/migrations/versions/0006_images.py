"""Images, stored once by hash, and their descriptions. The indexer registers those of older messages."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("described", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "images",
        sa.Column("tenant", sa.String(length=256), primary_key=True),
        sa.Column("hash", sa.String(length=64), primary_key=True),
        sa.Column("uses", sa.Integer(), nullable=False),
        sa.Column("header", sa.String(length=128), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "pictures",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("place", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("hash", sa.String(length=64), nullable=False),
        sa.Column("is_stored", sa.Boolean(), nullable=False),
        sa.Column("description", sa.Text()),
        sa.Column("is_indexed", sa.Boolean(), nullable=False),
    )
    op.create_index("pictures_by_hash", "pictures", ["hash"])

"""Hides, and which readings hold a secret or fiction. `adoption.py` then turns old requests into hides."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("readings", sa.Column("is_apart", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "hides",
        sa.Column("holder", sa.String(length=32), primary_key=True),
        sa.Column("id", sa.String(length=32), primary_key=True),
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("origin", sa.String(length=32), nullable=False),
        sa.Column("request", sa.String(length=32), nullable=False),
        sa.Column("item", sa.String(length=256), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("undone", sa.Double()),
    )
    op.create_table(
        "hidden_spans",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("span_start", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("span_end", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("hide", sa.String(length=32), primary_key=True),
        sa.Column("holder", sa.String(length=32), nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("is_indexed", sa.Boolean(), nullable=False),
        sa.Column("is_deferred", sa.Boolean(), nullable=False),
    )
    op.create_index("hidden_spans_by_hide", "hidden_spans", ["holder", "hide", "session", "seq"])
    op.create_index("hidden_spans_by_digest", "hidden_spans", ["holder", "digest"])

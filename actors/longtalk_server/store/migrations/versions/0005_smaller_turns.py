"""Vectors in int8, and the times by which traces and snapshots expire. The indexer fills the new table."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "embeddings",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_index("embeddings_by_revision", "embeddings", ["session", "revision"])
    for table in "traces", "snapshots":  # What is there already counts as made now.
        op.add_column(
            table, sa.Column("created", sa.Double(), nullable=False, server_default=f"{time.time():.0f}")
        )
    op.execute("UPDATE jobs SET failures = 0 WHERE kind IN ('reindex', 'purge')")

"""The keyword index, users' profiles, and private sessions. The indexer fills the new tables."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_FULL_TEXT = {
    "sqlite": (
        "CREATE VIRTUAL TABLE chunk_words USING fts5(words, content=chunks, detail=none, columnsize=0)",
        "CREATE TRIGGER chunk_added AFTER INSERT ON chunks BEGIN"
        " INSERT INTO chunk_words (rowid, words) VALUES (new.id, new.words); END",
        "CREATE TRIGGER chunk_removed AFTER DELETE ON chunks BEGIN"
        " INSERT INTO chunk_words (chunk_words, rowid, words) VALUES ('delete', old.id, old.words); END",
    ),
    "postgresql": ("CREATE INDEX chunk_words ON chunks USING gin (string_to_array(words, ' '))",),
}


def upgrade() -> None:
    op.add_column("sessions", sa.Column("private", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("sessions", sa.Column("chunks", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "chunks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("span_start", sa.Integer(), nullable=False),
        sa.Column("span_end", sa.Integer(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
    )
    op.create_index("chunks_by_place", "chunks", ["session", "seq", "span_start", "span_end"], unique=True)
    for statement in _FULL_TEXT[op.get_bind().dialect.name]:
        op.execute(statement)
    op.create_table(
        "profiles",
        sa.Column("owner", sa.String(length=32), primary_key=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
    )
    op.create_table(
        "profile_entries",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("span_start", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("owner", sa.String(length=32), nullable=False),
        sa.Column("thread", sa.String(length=48), nullable=False),
        sa.Column("said", sa.Double(), nullable=False),
        sa.Column("worth", sa.Double(), nullable=False),
        sa.Column("shared", sa.Boolean(), nullable=False),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session", "seq", "span_start"),
    )
    op.create_index("profile_entries_by_thread", "profile_entries", ["owner", "thread"])
    op.create_index("profile_entries_by_worth", "profile_entries", ["owner", "worth", "said"])
    op.create_index("profile_entries_by_time", "profile_entries", ["owner", "hidden", "said"])

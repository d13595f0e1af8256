"""The log, and the tables derived from it."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "borrowings",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("lender", sa.String(length=32), nullable=False),
        sa.PrimaryKeyConstraint("session", "lender"),
    )
    op.create_index("borrowings_by_lender", "borrowings", ["lender"])
    op.create_table(
        "digests",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("through", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("indexed", sa.Boolean(), nullable=False),
        sa.Column("format", sa.String(length=256), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("yielded", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session", "through"),
    )
    op.create_table(
        "events",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("id", sa.String(length=32), nullable=False),
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("run_start", sa.Integer(), nullable=True),
        sa.Column("run_parent", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("session", "seq"),
    )
    op.create_index("events_by_id", "events", ["session", "id"], unique=True)
    op.create_index("events_by_kind", "events", ["session", "kind", "seq"])
    op.create_table(
        "instructions",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("hash", sa.String(length=64), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session", "hash"),
    )
    op.create_table(
        "jobs",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("target", sa.Integer(), nullable=False),
        sa.Column("asks", sa.Integer(), nullable=False),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("lease", sa.Double(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", sa.String(length=256), nullable=False),
        sa.PrimaryKeyConstraint("session", "kind"),
    )
    op.create_index("jobs_by_due", "jobs", ["kind", "due"])
    op.create_table(
        "requests",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("id", sa.String(length=256), nullable=False),
        sa.Column("fingerprint", sa.String(length=64), nullable=False),
        sa.Column("first_seq", sa.Integer(), nullable=False),
        sa.Column("last_seq", sa.Integer(), nullable=False),
        sa.Column("reply", sa.Integer(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("attempt", sa.String(length=32), nullable=True),
        sa.Column("lease", sa.Double(), nullable=True),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("session", "id"),
    )
    op.create_index("requests_running", "requests", ["session", "lease"])
    op.create_table(
        "sessions",
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("tenant", sa.String(length=256), nullable=False),
        sa.Column("user_id", sa.String(length=256), nullable=False),
        sa.Column("session_id", sa.String(length=256), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("head", sa.Integer(), nullable=True),
        sa.Column("messages", sa.Integer(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("erased", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("snapshots", sa.Integer(), nullable=False),
        sa.Column("indexed", sa.Integer(), nullable=False),
        sa.Column("encoder", sa.String(length=256), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("updated", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("sessions_by_scope", "sessions", ["tenant", "user_id", "session_id"], unique=True)
    op.create_table(
        "snapshots",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("through", sa.Integer(), nullable=False),
        sa.Column("format", sa.String(length=256), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session", "version"),
    )
    op.create_table(
        "traces",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("reply", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("instructions", sa.String(length=64), nullable=False),
        sa.Column("borrows", sa.Boolean(), nullable=False),
        sa.Column("format", sa.String(length=256), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session", "reply"),
    )
    op.create_table(
        "vectors",
        sa.Column("session", sa.String(length=32), nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("span_start", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("span_end", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session", "seq", "span_start", "span_end"),
    )
    op.create_index("vectors_by_revision", "vectors", ["session", "revision"])
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String(length=16), nullable=False),
        sa.Column("hash", sa.String(length=64), nullable=False),
        sa.Column("tenant", sa.String(length=256), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("revoked", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.String(length=64), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )

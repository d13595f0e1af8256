"""The episodes of users' journals. Jobs fill the table as each session is read again."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "episodes",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("first", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("last", sa.Integer(), nullable=False),
        sa.Column("owner", sa.String(length=32), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("format", sa.String(length=32), nullable=False),
        sa.Column("said", sa.Double(), nullable=False),
        sa.Column("worth", sa.Double(), nullable=False),
        sa.Column("is_told", sa.Boolean(), nullable=False),
        sa.Column("ahead", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_index("episodes_by_revision", "episodes", ["owner", "revision"])
    op.create_index("episodes_by_time", "episodes", ["owner", "is_told", "said"])
    op.create_index("episodes_by_worth", "episodes", ["owner", "worth", "said"])
    op.create_index("episodes_by_day_ahead", "episodes", ["owner", "ahead"])
    op.create_index("sessions_by_time", "sessions", ["tenant", "user_id", "updated"])
    op.create_index("profile_entries_in_order", "profile_entries", ["owner", "thread", "said"])
    op.drop_index("profile_entries_by_thread", "profile_entries")

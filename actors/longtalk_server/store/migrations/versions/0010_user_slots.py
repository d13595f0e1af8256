"""The values of the slots whose scope is the user."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "user_slots",
        sa.Column("session", sa.String(length=32), primary_key=True),
        sa.Column("name", sa.String(length=32), primary_key=True),
        sa.Column("owner", sa.String(length=32), nullable=False),
        sa.Column("said", sa.Double(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_index("user_slots_by_owner", "user_slots", ["owner", "name", "said"])

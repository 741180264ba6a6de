"""A stored reply keeps its tool calls, its thinking, its tokens and how it ended."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("guanaco_replies", sa.Column("details", sa.JSON(none_as_null=True)))

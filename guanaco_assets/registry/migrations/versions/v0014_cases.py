"""A result keeps its score on each case, and a submission the conversations that a command gave it."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("guanaco_measurements", sa.Column("cases", sa.JSON(none_as_null=True)))
    op.add_column("guanaco_submissions", sa.Column("conversations_file", sa.Text))

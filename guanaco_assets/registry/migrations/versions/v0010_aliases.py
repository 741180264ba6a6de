"""Aliases, their moves, and the keys and feedback that belong to one."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "guanaco_aliases",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("members", sa.JSON(), nullable=False),
        sa.Column("move_id", sa.Integer()),
        sa.Column("follows", sa.Text()),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "guanaco_alias_changes",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("alias", "action", "state", "actor", "reason")),
        sa.Column("members", sa.JSON(), nullable=False),
        sa.Column("evidence", sa.JSON(none_as_null=True)),
        sa.Column("rolls_back_to", sa.Integer()),
        sa.Column("failure", sa.Text()),
        sa.Column("asked_at", sa.Double(), nullable=False),
        sa.Column("settled_at", sa.Double()),
    )
    op.create_index("guanaco_alias_changes_alias", "guanaco_alias_changes", ["alias", "id"])
    op.add_column("guanaco_keys", sa.Column("alias", sa.Text()))
    op.add_column("guanaco_feedback", sa.Column("alias", sa.Text()))
    op.add_column("guanaco_feedback", sa.Column("user_id", sa.Text()))
    op.create_index("guanaco_feedback_alias", "guanaco_feedback", ["alias", "at"])

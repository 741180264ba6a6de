"""Stored replies, their conversations, and the list of evaluations."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    evaluations = op.create_table(
        "guanaco_evaluations",
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("reads_replies", sa.Boolean(), nullable=False),
    )
    op.bulk_insert(
        evaluations,
        [
            {"position": 0, "kind": "profile", "reads_replies": False},
            {"position": 1, "kind": "score", "reads_replies": True},
        ],
    )
    op.create_table(
        "guanaco_conversations",
        sa.Column("set_version", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("content", sa.JSON(), nullable=False),
    )
    op.create_table(
        "guanaco_replies",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("guanaco_submissions.id"), primary_key=True),
        sa.Column("set_version", sa.Text(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("reply", sa.JSON()),
        sa.Column("seconds", sa.Double(), nullable=False),
    )

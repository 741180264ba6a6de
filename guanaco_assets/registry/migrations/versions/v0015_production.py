"""Records what is public, what an alias's move brought up, and which home a restored one is a copy of."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("guanaco_identity", sa.Column("restored_from", sa.Text))
    op.add_column("guanaco_alias_changes", sa.Column("brought_up", sa.JSON(none_as_null=True)))
    op.add_column("guanaco_submissions", sa.Column("public_id", sa.Text))
    op.create_index("guanaco_submissions_public_id", "guanaco_submissions", ["public_id", "id", "developer_uid"])
    for table, flag in [
        ("guanaco_aliases", "arena"),
        ("guanaco_alias_changes", "arena"),
        ("guanaco_submissions", "was_evaluate_only"),
        ("guanaco_feedback", "for_admins"),
    ]:
        op.add_column(table, sa.Column(flag, sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE guanaco_feedback SET for_admins = true WHERE alias IS NOT NULL")
    _keep_voted_models_public()


def _keep_voted_models_public() -> None:
    """An id is made from its source's name, so a model with a private source gets another for visitors."""
    names = ("id", "public_id", "folder", "had_token", "evaluate_only")
    documents = (sa.column(name, sa.JSON) for name in ("facts", "hosted"))
    submissions = sa.table("guanaco_submissions", *map(sa.column, names), *documents)
    voted_on = sa.select(sa.table("guanaco_model_totals", sa.column("name")).c.name)
    for one in op.get_bind().execute(submissions.select().where(submissions.c.id.in_(voted_on))).all():
        if one.hosted.get("arena") if one.hosted else not one.evaluate_only:
            private = one.folder or one.had_token or one.facts.get("url")
            public_id = f"private_{secrets.token_hex(5)}" if private else one.id
            op.execute(submissions.update().where(submissions.c.id == one.id).values(public_id=public_id))

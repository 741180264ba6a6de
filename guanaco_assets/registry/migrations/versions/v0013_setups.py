"""Every result stores its setup, and a hosted competitor's address keeps its own /v1."""

import re
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_JSON = sa.JSON(none_as_null=True)
_measurements = sa.table(
    "guanaco_measurements",
    *(sa.column(name) for name in ("id", "submission_id", "kind")),
    *(sa.column(name, _JSON) for name in ("conditions", "result", "setup")),
)
_submissions = sa.table("guanaco_submissions", sa.column("id"), sa.column("hosted", _JSON))
_ROWS_AT_ONCE = 2000


def upgrade() -> None:
    op.add_column("guanaco_measurements", sa.Column("setup", sa.JSON, nullable=False, server_default="{}"))
    connection = op.get_bind()
    kept = sa.table("guanaco_evaluations", *map(sa.column, ("position", "kind", "reads_replies", "for_hosted")))
    expected = connection.execute(kept.select()).mappings().all()
    op.drop_table("guanaco_evaluations")
    evaluations = op.create_table(
        "guanaco_evaluations",
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("reads_replies", sa.Boolean, nullable=False),
        sa.Column("for_hosted", sa.Boolean, nullable=False),
        sa.Column("setup", sa.JSON, nullable=False),
    )
    op.bulk_insert(evaluations, [{**row, "setup": {}} for row in expected])  # The sensors' next tick fills that in.
    versions = op.create_table(
        "guanaco_versions", sa.Column("name", sa.Text, primary_key=True), sa.Column("version", sa.Text, nullable=False)
    )
    op.bulk_insert(versions, [{"name": name, "version": version} for name, version in _fill_in_setups().items()])
    op.execute("UPDATE guanaco_battle_judges SET revision = revision + 1")  # Their boards are fitted again.
    for name, hosted in connection.execute(sa.select(_submissions).where(_submissions.c.hosted.is_not(None))).all():
        if not urlsplit(hosted["url"]).path:
            continue
        moved = {**hosted, "url": f"{hosted['url']}/v1"}
        connection.execute(_submissions.update().where(_submissions.c.id == name).values(hosted=moved))


def _fill_in_setups() -> dict[str, str]:
    """Returns what the conversations and each served judge stood for last."""
    connection, columns = op.get_bind(), _measurements.c
    update = _measurements.update().where(columns.id == sa.bindparam("number"))
    query = sa.select(columns.id, columns.submission_id, columns.kind, columns.conditions, columns.result)
    sampled: dict[str, str] = {}
    versions, last = {}, 0
    while rows := connection.execute(query.where(columns.id > last).order_by(columns.id).limit(_ROWS_AT_ONCE)).all():
        changes = []
        for last, name, kind, conditions, result in rows:
            if result and kind == "sample_replies":
                sampled[name] = versions["conversations"] = result["conversations_version"]
            setup = _setup(kind, conditions, result, sampled.get(name))
            if result and kind == "score":
                versions[re.sub(r"@[0-9a-f]{7}\)$", ")", result["judge"])] = result["judge"]
            changes.append({"number": last, "setup": setup})
        connection.execute(update, changes)
    return versions


def _setup(kind: str, conditions: dict[str, Any], result: Any, sampled: str | None) -> dict[str, str]:
    setup: dict[str, Any] = {}
    if kind == "profile":
        setup["target"] = result["capacity"]["target"] if result else conditions.get("setup", "mean<=3.7")
        if result and result["workload"].get("source") == "sample replies":
            setup["conversations"] = sampled
    elif kind.startswith("evaluations."):
        setup = {"code": "unknown", "conversations": sampled}
    elif result:
        setup = {part: result.get(part) for part in ("judge", "references")}
        setup["conversations"] = result.get("conversations_version")
    if not result and kind != "stress":  # With no setup, a failure would stand under every later one.
        setup["conversations"] = "unknown"
    if kind == "judged_battles":
        setup["opponents"] = "unknown"
    return {part: str(value) for part, value in setup.items() if value is not None}

"""Gives a capacity to each latency table that was stored without one, and keeps one form of saved progress."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_TARGET_SECONDS = 3.7  # Those tables were all measured for this mean.
_NO_INTERVAL = "The table is from an earlier release, and has no interval; `guanaco reprofile` measures it again."


def upgrade() -> None:
    connection = op.get_bind()
    stored = sa.table("guanaco_measurements", sa.column("id"), sa.column("kind"), sa.column("result", sa.JSON()))
    tables = sa.select(stored.c.id, stored.c.result).where(stored.c.kind == "profile", stored.c.result.is_not(None))
    for number, table in connection.execute(tables).all():
        if not table.get("capacity"):
            with_capacity = {**table, "capacity": _capacity(table)}
            connection.execute(stored.update().where(stored.c.id == number).values(result=with_capacity))

    names = ("submission_id", "kind")
    saved = sa.table("guanaco_checkpoints", *map(sa.column, names), sa.column("conditions", sa.JSON()))
    for row in connection.execute(saved.select().where(saved.c.kind == "profile")).all():
        same = (saved.c.submission_id == row.submission_id) & (saved.c.kind == "profile")
        conditions = dict(row.conditions)
        # Progress without this mark lacks the timings, so no release since has been able to go on from it.
        usable = conditions.pop("saved", None)
        connection.execute((saved.update().values(conditions=conditions) if usable else saved.delete()).where(same))


def _capacity(table: dict[str, Any]) -> dict[str, Any]:
    rate, reason = table["throughput_3p7s"], _NO_INTERVAL
    if rate is None:
        first, last = table["latencies"][0], table["latencies"][-1]
        if first["latency_mean"] > _TARGET_SECONDS:
            rate, reason = 0, f"Mean latency is {first['latency_mean']:.2f} s at batch size {first['batch_size']}."
        else:
            rate, reason = last["throughput"], f"It may carry more: the table ends within the target. {reason}"
    return {"target": f"mean<={_TARGET_SECONDS}", "requests_per_second": rate, "reason": reason}

"""Which stored weights each submission refers to, by role."""

from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa

from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import submissions, weights
from guanaco_assets.submission.status import Status

MODEL = "model"
REWARD = "reward"


class WeightsInUse(Queries):
    def attach(self, submission_id: str, role: str, key: str, summary: Mapping[str, Any]) -> None:
        self._replace(weights, submission_id=submission_id, role=role, key=key, summary=summary)

    def detach(self, key: str) -> list[str]:
        """Returns the submissions that referred to the key. They lose all roles, as none is of use alone."""
        referring = sa.select(weights.c.submission_id).where(weights.c.key == key)
        statement = weights.delete().where(weights.c.submission_id.in_(referring)).returning(weights.c.submission_id)
        return sorted(set(self._connection.execute(statement).scalars()))

    def relocate(self, uri_of: Callable[[str], str]) -> None:
        """Notes where each key is, after the store has moved."""
        for row in self._connection.execute(weights.select()).all():
            self.attach(row.submission_id, row.role, row.key, {**row.summary, "uri": uri_of(row.key)})

    def of(self, submission_id: str) -> dict[str, dict[str, Any]]:
        rows = self._connection.execute(weights.select().where(weights.c.submission_id == submission_id))
        return {row.role: {"key": row.key, **row.summary} for row in rows}

    def model_key(self, submission_id: str) -> str | None:
        return self.of(submission_id).get(MODEL, {}).get("key")

    def keys_in_use(self, except_retired_before: float | None = None) -> set[str]:
        query = sa.select(weights.c.key).join(submissions).distinct()
        if except_retired_before is not None:
            retired = submissions.c.status.in_([Status.TORNDOWN, Status.FAILED])
            query = query.where(~(retired & (submissions.c.changed_at < except_retired_before)))
        return set(self._connection.execute(query).scalars())

"""Who can be in a battle: submissions and outside models. Letter case does not tell two apart.

A hosted competitor is both: an outside model by its name, and a row of the submissions for its replies and results.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import outside_models, pins, status_changes, submissions
from guanaco_assets.submission.status import Status


class Stint(NamedTuple):
    """A model's time in the arena, from its submission or its latest redeploy. A restart does not end it."""

    generation: int
    began_at: float


FIRST_STINT = Stint(1, 0)

_before = status_changes.alias()
_REDEPLOYS = (
    sa.select(status_changes.c.submission_id, status_changes.c.generation, status_changes.c.at)
    .where(
        status_changes.c.submission_id.in_(KEYS),
        status_changes.c.status == Status.PENDING,
        sa.exists().where(
            _before.c.submission_id == status_changes.c.submission_id,
            _before.c.generation == status_changes.c.generation - 1,
            _before.c.status.in_([Status.FAILED, Status.INACTIVE]),
        ),
    )
    .order_by(status_changes.c.generation)
)
_SPELLINGS = sa.union_all(
    sa.select(submissions.c.id, submissions.c.id).where(submissions.c.id.in_(KEYS)),
    sa.select(submissions.c.public_id, submissions.c.id).where(submissions.c.public_id.in_(KEYS)),
    sa.select(outside_models.c.key, outside_models.c.name).where(outside_models.c.key.in_(KEYS)),
)


class Competitors(Queries):
    def spellings(self, names: Collection[str]) -> dict[str, str]:
        """Each of the names that is known, with the spelling under which it is kept. A public id gives the real one."""
        kept = {key.lower(): name for key, name in look_up(self._connection, _SPELLINGS, map(str.lower, names))}
        return {name: kept[name.lower()] for name in names if name.lower() in kept}

    def outside(self) -> list[str]:
        return list(self._connection.execute(sa.select(outside_models.c.name).order_by(outside_models.c.key)).scalars())

    def register(self, names: Collection[str], actor: str) -> None:
        if names:
            rows = [{"key": name.lower(), "name": name, "actor": actor, "at": self._now} for name in names]
            self._connection.execute(outside_models.insert(), rows)

    def statuses(self, names: Iterable[str]) -> dict[str, Status]:
        """An outside model has none."""
        query = sa.select(submissions.c.id, submissions.c.status).where(submissions.c.id.in_(KEYS))
        return {name: Status(status) for name, status in look_up(self._connection, query, names)}

    def stints(self, names: Collection[str]) -> dict[str, Stint]:
        latest = {name: Stint(generation, at) for name, generation, at in look_up(self._connection, _REDEPLOYS, names)}
        return {name: latest.get(name, FIRST_STINT) for name in names}

    def pinned(self) -> set[str]:
        return set(self._connection.execute(pins.select()).scalars())

    def set_pinned(self, submission_id: str, pinned: bool) -> bool:
        """False if that changes nothing."""
        was_pinned = self._delete(pins, pins.c.submission_id == submission_id) > 0
        if pinned:
            self._insert(pins, submission_id=submission_id)
        return pinned != was_pinned

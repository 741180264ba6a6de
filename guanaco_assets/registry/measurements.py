"""Every measurement made, good or failed, and the saved progress of unfinished ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from guanaco_assets.redaction import redact
from guanaco_assets.registry.evaluations import SETUP
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.tables import checkpoints, measurements

_PROGRESS_KEEPS_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Measurement:
    kind: str
    generation: int
    hardware_name: str
    conditions: dict[str, Any]
    result: dict[str, Any] | None
    error: str | None
    final: bool  # False for a failure that will be tried again.
    at: float


class Measurements(Queries):
    def add(
        self,
        submission: Submission,
        kind: str,
        hardware_name: str,
        conditions: Mapping[str, Any],
        result: Any,
    ) -> None:
        self._record(submission, kind, hardware_name, conditions=conditions, result=result, final=True)
        self.forget_progress(submission.id, kind)

    def add_failure(
        self,
        submission: Submission,
        kind: str,
        hardware_name: str,
        error: str,
        *,
        final: bool,
        setup: str | None = None,
    ) -> None:
        conditions = {SETUP: setup} if setup else {}
        self._record(submission, kind, hardware_name, conditions=conditions, error=redact(error), final=final)

    def of(self, submission_id: str) -> list[Measurement]:
        """Oldest first."""
        query = sa.select(*(measurements.c[field.name] for field in fields(Measurement)))
        query = query.where(measurements.c.submission_id == submission_id).order_by(measurements.c.id)
        return [Measurement(*row) for row in self._connection.execute(query)]

    def failing(self, kind: str, submission_ids: Collection[str]) -> set[str]:
        """Those of a page of submissions whose latest result of this kind has not `passed`."""
        query = results_of(kind, measurements.c.result).where(measurements.c.submission_id.in_(submission_ids))
        latest = dict(self._connection.execute(query).all())
        return {name for name, result in latest.items() if not result["passed"]}

    def profiled(self, since: float | None, hardware_name: str | None = None) -> set[str]:
        """The submissions with a good profile since that time, on that hardware."""
        query = results_of(Purpose.PROFILE).where(measurements.c.at >= (since or 0))
        if hardware_name:
            query = query.where(measurements.c.hardware_name == hardware_name)
        return set(self._connection.execute(query).scalars())

    def latest_profiles(self) -> dict[tuple[str, str], dict[str, Any]]:
        """By submission and hardware."""
        query = results_of(Purpose.PROFILE, measurements.c.hardware_name, measurements.c.result)
        return {(one, on): result for one, on, result in self._connection.execute(query)}

    def save_progress(self, submission_id: str, kind: str, conditions: Mapping[str, Any], state: Any) -> None:
        self._replace(
            checkpoints, submission_id=submission_id, kind=kind, conditions=conditions, state=state, at=self._now
        )

    def progress(self, submission_id: str, kind: str, conditions: Mapping[str, Any]) -> Any:
        """None unless it was saved lately, under the same conditions."""
        row = self._connection.execute(checkpoints.select().where(_checkpoint(submission_id, kind))).first()
        usable = row and row.conditions == conditions and self._now - row.at < _PROGRESS_KEEPS_SECONDS
        return row.state if row and usable else None

    def forget_progress(self, submission_id: str, kind: str) -> None:
        self._delete(checkpoints, _checkpoint(submission_id, kind))

    def _record(self, submission: Submission, kind: str, hardware_name: str, **values: Any) -> None:
        owner = {"submission_id": submission.id, "generation": submission.generation}
        self._insert(measurements, kind=kind, hardware_name=hardware_name, at=self._now, **owner, **values)


def results_of(kind: str, *columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    """The submission's id and those columns, of each measurement of that kind that has a result. Oldest first."""
    good = (measurements.c.kind == kind) & measurements.c.result.is_not(None)
    return sa.select(measurements.c.submission_id, *columns).where(good).order_by(measurements.c.id)


def _checkpoint(submission_id: str, kind: str) -> Condition:
    return (checkpoints.c.submission_id == submission_id) & (checkpoints.c.kind == kind)

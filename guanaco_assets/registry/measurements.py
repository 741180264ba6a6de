"""Every measurement made, good or failed, and the saved progress of unfinished ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from guanaco_assets.redaction import redact
from guanaco_assets.registry.evaluations import ASKED_AT, CHANGED_AT, REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.queries import Condition, Queries, text_in
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.tables import checkpoints, measurements
from guanaco_assets.submission.results import Cases
from guanaco_assets.submission.setup import CONVERSATIONS, REPLACED, Setup, demands, fits

_PROGRESS_KEEPS_SECONDS = 24 * 3600
_Query = sa.Select[*tuple[Any, ...]]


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
    setup: dict[str, str]

    @property
    def asked_at(self) -> float:
        """Of a sample: when its first replies were asked for."""
        return float(self.conditions.get(ASKED_AT, self.at))

    @property
    def changed_at(self) -> float:
        """Of a sample: when its replies were last added to or replaced."""
        return float(self.conditions.get(CHANGED_AT, self.at))


_ALL = sa.select(*(measurements.c[field.name] for field in fields(Measurement)))


class Measurements(Queries):
    def add(
        self,
        submission: Submission,
        kind: str,
        hardware_name: str,
        conditions: Mapping[str, Any],
        result: Any,
        setup: Setup | None = None,
        cases: Cases | None = None,
    ) -> None:
        made = {"conditions": conditions, "result": result, "cases": cases and cases._asdict()}
        self._record(submission, kind, hardware_name, setup, **made, final=True)
        self.forget_progress(submission.id, kind)

    def add_failure(
        self,
        submission: Submission,
        kind: str,
        hardware_name: str,
        error: str,
        *,
        final: bool,
        setup: Setup | None = None,
    ) -> None:
        self._record(submission, kind, hardware_name, setup, conditions={}, error=redact(error), final=final)

    def of(self, submission_id: str) -> list[Measurement]:
        """Oldest first."""
        query = _ALL.where(measurements.c.submission_id == submission_id).order_by(measurements.c.id)
        return [Measurement(*row) for row in self._connection.execute(query)]

    def latest(self, submission_id: str, kind: str, setup: Setup) -> Measurement | None:
        """Its latest result of that kind, under that setup."""
        row = self._connection.execute(_latest(_ALL, submission_id, kind, setup)).first()
        return Measurement(*row) if row else None

    def cases(self, submission_id: str, kind: str, setup: Setup) -> Cases | None:
        """Those of that result. None if it has no score for each case."""
        stored = self._connection.scalar(_latest(sa.select(measurements.c.cases), submission_id, kind, setup))
        return Cases(**stored) if stored else None

    def sample(self, submission_id: str, set_version: str) -> Measurement | None:
        """The summary of its replies to that set. None until their first sampling has ended."""
        return self.latest(submission_id, REPLIES, {CONVERSATIONS: set_version})

    def failing(self, kind: str, submission_ids: Collection[str], setup: Setup) -> set[str]:
        """Those of a page of submissions whose result has not `passed`. A stale failure stands until redone."""
        query = results_of(kind, measurements.c.result, measurements.c.setup)
        rows = self._connection.execute(query.where(measurements.c.submission_id.in_(submission_ids))).all()
        latest = {name: result for name, result, _ in sorted(rows, key=lambda row: fits(row.setup, setup))}
        return {name for name, result in latest.items() if not result["passed"]}

    def latest_failures(self, submission_ids: Collection[str]) -> dict[tuple[str, str], str]:
        """By submission and kind, the error of each whose last try failed."""
        columns = measurements.c
        last = sa.select(sa.func.max(columns.id)).where(columns.submission_id.in_(submission_ids))
        query = sa.select(columns.submission_id, columns.kind, columns.error).order_by(columns.id)
        query = query.where(columns.id.in_(last.group_by(columns.submission_id, columns.kind)))
        return {(name, kind): error for name, kind, error in self._connection.execute(query) if error}

    def mark_replaced(self, submission_id: str, set_version: str | None = None, besides: Collection[str] = ()) -> None:
        """Makes stale all that came from its replies to that conversation set, or to any, `besides` those kinds."""
        query = sa.select(measurements.c.id, measurements.c.setup).where(measurements.c.submission_id == submission_id)
        query = query.where(measurements.c.kind.not_in(besides))
        for number, setup in self._connection.execute(query).all():
            if set_version in (None, setup.get(CONVERSATIONS)):
                self._update(measurements, measurements.c.id == number, setup={**setup, REPLACED: "yes"})
        self._delete(checkpoints, checkpoints.c.submission_id == submission_id)

    def latest_profiles(self, setup: Setup) -> dict[tuple[str, str], dict[str, Any]]:
        """By submission and hardware."""
        query = results_of(Purpose.PROFILE, measurements.c.hardware_name, measurements.c.result)
        return {(one, on): result for one, on, result in self._connection.execute(query.where(under(setup)))}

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

    def _record(
        self, submission: Submission, kind: str, hardware_name: str, setup: Setup | None, **values: Any
    ) -> None:
        owner = {"submission_id": submission.id, "generation": submission.generation}
        self._insert(
            measurements, kind=kind, hardware_name=hardware_name, at=self._now, setup=setup or {}, **owner, **values
        )


def results_of(kind: str, *columns: sa.ColumnElement[Any]) -> _Query:
    """The submission's id and those columns, of each measurement of that kind that has a result. Oldest first."""
    return sa.select(measurements.c.submission_id, *columns).where(_has_result(kind)).order_by(measurements.c.id)


def _latest(query: _Query, submission_id: str, kind: str, setup: Setup) -> _Query:
    query = query.where(measurements.c.submission_id == submission_id, _has_result(kind), under(setup))
    return query.order_by(measurements.c.id.desc()).limit(1)


def _has_result(kind: str) -> Condition:
    return (measurements.c.kind == kind) & measurements.c.result.is_not(None)


def under(setup: Setup) -> Condition:
    """What `fits` says, in SQL."""
    stored = measurements.c.setup
    return sa.and_(*(sa.func.coalesce(text_in(stored, part), value) == value for part, value in demands(setup).items()))


def _checkpoint(submission_id: str, kind: str) -> Condition:
    return (checkpoints.c.submission_id == submission_id) & (checkpoints.c.kind == kind)

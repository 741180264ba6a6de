"""What the leaderboard's page needs to know of the models, besides their ratings."""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple, TypeVar

import sqlalchemy as sa

from guanaco_assets.registry.evaluations import COHERENCE
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import results_of, under
from guanaco_assets.registry.queries import KEYS, Condition, Queries, look_up, number_in, text_in
from guanaco_assets.registry.tables import measurements, standings, status_changes, submissions
from guanaco_assets.submission.setup import CONVERSATIONS, JUDGE
from guanaco_assets.submission.status import RETIRED

OUTSIDE: Final = "outside"  # In place of a status.
_Value = TypeVar("_Value")


class Basis(NamedTuple):
    """Speeds are compared on one hardware and within one latency target, and scores by one judge."""

    hardware_name: str
    target: str
    conversations: str
    judge: str


class Entrant(NamedTuple):
    id: str
    status: str
    developer_uid: str
    created_at: float
    model_repo: str
    model_name: str | None


class Network(NamedTuple):
    architecture: str | None
    num_parameters: str | None
    # Weights that are served as they are hold what they came with, whatever the submission's quantization.
    ready_format: str | None
    quantized_as: str | None
    quantization: str | None
    reward_repo: str | None


class Measured(NamedTuple):
    latency_table: dict[str, Any] | None
    friendly: float | None
    judge: str | None


_BY_RATING = (standings.c.connected.desc(), standings.c.rating.desc(), standings.c.name)
_SCORE = number_in(measurements.c.result, "score")


class Ranking(Queries):
    def entrants(self, after: int) -> tuple[list[Entrant], int]:
        """The submissions whose status has changed since the change of that number, and the number of the last."""
        last = self._last_of(status_changes)
        changed = sa.select(status_changes.c.submission_id).where(status_changes.c.id > after)
        own = (submissions.c[name] for name in Entrant._fields[:4])
        query = sa.select(*own, *(text_in(submissions.c.spec, name) for name in Entrant._fields[4:]))
        return [Entrant(*row) for row in self._connection.execute(query.where(submissions.c.id.in_(changed)))], last

    def submissions(self) -> int:
        return self._count(submissions)

    def throughputs(self, after: int, basis: Basis) -> tuple[dict[str, float | None], int]:
        """The latest of each submission among the measurements after that number, and the number of the last."""
        rate = number_in(measurements.c.result, "capacity", "requests_per_second")
        return self._figures(after, results_of(Purpose.PROFILE, rate).where(*_on(basis)))

    def scores(self, after: int, basis: Basis) -> tuple[dict[str, float | None], int]:
        return self._figures(after, results_of(Purpose.SCORE, _SCORE).where(_scored_on(basis)))

    def _figures(self, after: int, query: sa.Select[*tuple[Any, ...]]) -> tuple[dict[str, float | None], int]:
        last = self._last_of(measurements)
        return dict(self._connection.execute(query.where(measurements.c.id > after)).all()), last

    def _last_of(self, table: sa.Table) -> int:
        return self._connection.execute(sa.select(sa.func.max(table.c.id))).scalar() or 0

    def best(self, limit: int) -> list[str]:
        return list(self._connection.execute(sa.select(standings.c.name).order_by(*_BY_RATING).limit(limit)).scalars())

    def private_ranks(self) -> dict[str, int | None]:
        """The rank of each rated submission that is not public. An unlinked one has none."""
        private = sa.select(submissions.c.id).where(submissions.c.public_id.is_(None))
        if not self._exists(standings.c.name.in_(private)):
            return {}
        rank = sa.case((standings.c.connected, sa.func.row_number().over(order_by=_BY_RATING))).label("rank")
        ranked = sa.select(standings.c.name, rank).subquery()
        return dict(self._connection.execute(sa.select(ranked).where(ranked.c.name.in_(private))).all())

    def retired(self, won_between: tuple[float, float]) -> tuple[int, int]:
        """How many rated models are retired, and how many of those won such a share of their battles."""
        such = (standings.c.wins / standings.c.battles).between(*won_between)
        query = sa.select(sa.func.count(), sa.func.count().filter(such)).where(submissions.c.status.in_(RETIRED))
        joined = query.join_from(standings, submissions, submissions.c.id == standings.c.name)
        retired, matching = self._connection.execute(joined).one()
        return retired, matching

    def measured(self, names: list[str], basis: Basis) -> dict[str, Measured]:
        name = submissions.c.id
        judge = _latest(name, Purpose.SCORE, text_in(measurements.c.result, "judge"), _scored_on(basis))
        table = _latest(name, Purpose.PROFILE, measurements.c.result, *_on(basis))
        query = sa.select(name, table, _latest(name, Purpose.SCORE, _SCORE, _scored_on(basis)), judge).where(
            name.in_(names)
        )
        return {row[0]: Measured(*row[1:]) for row in self._connection.execute(query)}

    def latency_tables(self, basis: Basis) -> dict[str, dict[str, Any]]:
        """The latest of every submission."""
        return dict(
            self._connection.execute(results_of(Purpose.PROFILE, measurements.c.result).where(*_on(basis))).all()
        )

    def replaced(self) -> int:
        """Changes when a hosted competitor's scores go stale, which adds no measurement."""
        hosted = sa.select(submissions.c.id).where(submissions.c.hosted.is_not(None))
        return self._count(measurements, measurements.c.submission_id.in_(hosted), ~under({}))

    def networks(self, names: Iterable[str]) -> dict[str, Network]:
        facts = (sa.cast(text_in(submissions.c.facts, name), sa.Text) for name in Network._fields[:4])
        spec = (text_in(submissions.c.spec, name) for name in Network._fields[4:])
        query = sa.select(submissions.c.id, *facts, *spec).where(submissions.c.id.in_(KEYS))
        return {row[0]: Network(*row[1:]) for row in look_up(self._connection, query, names)}

    def cost_version(self) -> tuple[Any, ...]:
        """Changes when a latency table or a check of coherence is added or deleted, and is quick to read."""
        such = measurements.c.kind.in_([Purpose.PROFILE, COHERENCE])
        count, last = self._connection.execute(
            sa.select(sa.func.count(), sa.func.max(measurements.c.id)).where(such)
        ).one()
        # SQLite gives the number of a deleted last row to the next.
        return count, self._connection.execute(sa.select(measurements.c.at).where(measurements.c.id == last)).scalar()


def _on(basis: Basis) -> list[Condition]:
    target = text_in(measurements.c.result, "capacity", "target")
    return [
        measurements.c.hardware_name == basis.hardware_name,
        target == basis.target,
        under({CONVERSATIONS: basis.conversations}),
    ]


def _scored_on(basis: Basis) -> Condition:
    return under({CONVERSATIONS: basis.conversations, JUDGE: basis.judge})


def _latest(
    name: sa.ColumnElement[str], kind: Purpose, field: sa.ColumnElement[_Value], *conditions: Condition
) -> sa.ScalarSelect[_Value]:
    query = sa.select(field).where(
        measurements.c.submission_id == name,
        measurements.c.kind == kind,
        measurements.c.result.is_not(None),
        *conditions,
    )
    return query.order_by(measurements.c.id.desc()).limit(1).scalar_subquery()

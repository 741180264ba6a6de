"""One page of the leaderboard. The database sorts and filters, so a page costs little however many models there are."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from guanaco_assets.redaction import printable
from guanaco_assets.registry.json_fields import number_in, text_in
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.tables import measurements, standings, submissions
from guanaco_assets.settings.latency_target import DEFAULT_TARGET
from guanaco_assets.submission.status import RETIRED, Status

OUTSIDE = "outside"  # In place of a status.
ANY_RETIRED = "retired"  # In a selection, in place of two.
_Value = TypeVar("_Value")


class Order(StrEnum):
    RATING = "rating"
    NAME = "name"
    BATTLES = "battles"
    WON = "won"
    THROUGHPUT = "throughput"
    FRIENDLY = "friendly"


@dataclass(frozen=True)
class Selection:
    """Unless `reverse`, names run from A and numbers from the highest."""

    words: str = ""
    status: str = ""
    order: Order = Order.RATING
    reverse: bool = False


class Basis(NamedTuple):
    """Speeds are compared on one hardware, and within one latency target."""

    hardware_name: str
    target: str


class Place(NamedTuple):
    """A deployed model that has no battles yet has only a name and a status."""

    name: str
    status: str
    rank: int | None
    rating: float | None
    low: float | None
    high: float | None
    battles: int | None
    wins: float | None
    rank_best: int | None
    rank_worst: int | None


class Measured(NamedTuple):
    latency_table: dict[str, Any] | None
    friendly: float | None
    judge: str | None


_BY_RATING = (standings.c.connected.desc(), standings.c.rating.desc(), standings.c.name)
_RATED = sa.select(
    standings.c.name,
    sa.func.coalesce(submissions.c.status, OUTSIDE).label("status"),
    sa.case((standings.c.connected, sa.func.row_number().over(order_by=_BY_RATING))).label("rank"),
    *(standings.c[name] for name in ("rating", "low", "high", "battles", "wins", "rank_best", "rank_worst")),
).outerjoin_from(standings, submissions, submissions.c.id == standings.c.name)
_UNRATED = sa.select(submissions.c.id, submissions.c.status, *(sa.null() for _ in Place._fields[2:])).where(
    submissions.c.status == Status.DEPLOYED, ~sa.exists().where(standings.c.name == submissions.c.id)
)
_FIELD = sa.union_all(_RATED, _UNRATED).subquery()
_PROFILES = measurements.c.kind == Purpose.PROFILE


class Ranking:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def page(self, selection: Selection, basis: Basis, offset: int, limit: int) -> tuple[list[Place], int]:
        """The places, and how many match in all."""
        chosen = [_matches(word) for word in printable(selection.words).split()]
        if selection.status:
            statuses = RETIRED if selection.status == ANY_RETIRED else [printable(selection.status)]
            chosen.append(_FIELD.c.status.in_(statuses))
        query = sa.select(_FIELD, sa.func.count().over()).where(*chosen)
        query = query.order_by(*_order(selection, basis), _FIELD.c.name).offset(offset).limit(limit)
        rows = self._connection.execute(query).all()
        return [Place(*row[:-1]) for row in rows], rows[0][-1] if rows else 0

    def best(self, limit: int) -> list[str]:
        return list(self._connection.execute(sa.select(standings.c.name).order_by(*_BY_RATING).limit(limit)).scalars())

    def counts(self) -> dict[str, int]:
        """How many models the leaderboard has, by status."""
        query = sa.select(_FIELD.c.status, sa.func.count()).group_by(_FIELD.c.status)
        return dict(self._connection.execute(query).all())

    def extent(self) -> list[float]:
        """Of the linked models: the lowest end of an interval, the lowest and highest rating, and the highest end."""
        c, low, high = standings.c, sa.func.min, sa.func.max
        query = sa.select(low(c.low), low(c.rating), high(c.rating), high(c.high)).where(c.connected)
        return [end or 0 for end in self._connection.execute(query).one()]

    def retired(self, won_between: tuple[float, float]) -> tuple[int, int]:
        """How many rated models are retired, and how many of those won such a share of their battles."""
        such = (standings.c.wins / standings.c.battles).between(*won_between)
        query = sa.select(sa.func.count(), sa.func.count().filter(such)).where(submissions.c.status.in_(RETIRED))
        joined = query.join_from(standings, submissions, submissions.c.id == standings.c.name)
        retired, matching = self._connection.execute(joined).one()
        return retired, matching

    def measured(self, names: list[str], basis: Basis) -> dict[str, Measured]:
        name = submissions.c.id
        judge = _latest(name, Purpose.SCORE, text_in(measurements.c.result, "judge"))
        table = _of_latency_table(name, measurements.c.result, basis)
        query = sa.select(name, table, _friendly(name), judge).where(name.in_(names))
        return {row[0]: Measured(*row[1:]) for row in self._connection.execute(query)}

    def latency_tables(self, hardware_name: str) -> dict[str, list[dict[str, Any]]]:
        """Those of every submission on that hardware, oldest first."""
        query = sa.select(measurements.c.submission_id, measurements.c.result).where(
            _PROFILES, measurements.c.result.is_not(None), measurements.c.hardware_name == hardware_name
        )
        found = defaultdict(list)
        for name, table in self._connection.execute(query.order_by(measurements.c.id)):
            found[name].append(table)
        return dict(found)

    def latency_version(self) -> tuple[Any, ...]:
        """Changes when a latency table is added or deleted, and is far quicker to read than they are."""
        count, last = self._connection.execute(
            sa.select(sa.func.count(), sa.func.max(measurements.c.id)).where(_PROFILES)
        ).one()
        # SQLite gives the number of a deleted last row to the next.
        return count, self._connection.execute(sa.select(measurements.c.at).where(measurements.c.id == last)).scalar()


def _matches(word: str) -> sa.ColumnElement[bool]:
    described = (
        submissions.c.developer_uid,
        *(text_in(submissions.c.spec, key) for key in ("model_repo", "model_name")),
    )
    owners = sa.exists().where(
        submissions.c.id == _FIELD.c.name, sa.or_(*(text.icontains(word, autoescape=True) for text in described))
    )
    return _FIELD.c.name.icontains(word, autoescape=True) | owners


def _order(selection: Selection, basis: Basis) -> list[sa.ColumnElement[Any]]:
    if selection.order is Order.NAME:
        given = sa.select(text_in(submissions.c.spec, "model_name")).where(submissions.c.id == _FIELD.c.name)
        name = sa.func.lower(sa.func.coalesce(given.scalar_subquery(), _FIELD.c.name))
        return [name.desc() if selection.reverse else name]
    numbers = {
        Order.RATING: _FIELD.c.rating,
        Order.BATTLES: _FIELD.c.battles,
        Order.WON: _FIELD.c.wins / _FIELD.c.battles,
        Order.THROUGHPUT: _throughput(_FIELD.c.name, basis),
        Order.FRIENDLY: _friendly(_FIELD.c.name),
    }
    number = numbers[selection.order]
    by_number = (number.asc() if selection.reverse else number.desc()).nulls_last()
    # Ratings with no link to the rest cannot be compared with it.
    return [_FIELD.c.rank.is_(None), by_number] if selection.order is Order.RATING else [by_number]


def _throughput(name: sa.ColumnElement[str], basis: Basis) -> sa.ScalarSelect[float]:
    rate = number_in(measurements.c.result, "capacity", "requests_per_second")
    if basis.target == str(DEFAULT_TARGET):  # The tables of earlier releases have no capacity.
        rate = sa.func.coalesce(rate, number_in(measurements.c.result, "throughput_3p7s"))
    return _of_latency_table(name, rate, basis)


def _of_latency_table(
    name: sa.ColumnElement[str], field: sa.ColumnElement[_Value], basis: Basis
) -> sa.ScalarSelect[_Value]:
    target = sa.func.coalesce(text_in(measurements.c.result, "capacity", "target"), str(DEFAULT_TARGET))
    on_it = measurements.c.hardware_name == basis.hardware_name
    return _latest(name, Purpose.PROFILE, field, on_it, target == basis.target)


def _friendly(name: sa.ColumnElement[str]) -> sa.ScalarSelect[float]:
    return _latest(name, Purpose.SCORE, number_in(measurements.c.result, "score"))


def _latest(
    name: sa.ColumnElement[str], kind: Purpose, field: sa.ColumnElement[_Value], *conditions: sa.ColumnElement[bool]
) -> sa.ScalarSelect[_Value]:
    query = sa.select(field).where(
        measurements.c.submission_id == name,
        measurements.c.kind == kind,
        measurements.c.result.is_not(None),
        *conditions,
    )
    return query.order_by(measurements.c.id.desc()).limit(1).scalar_subquery()

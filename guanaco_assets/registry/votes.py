"""Reads single votes: to list, export or void them, and to hold each voter to the cap."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.redaction import printable
from guanaco_assets.registry.battles import Source, Void
from guanaco_assets.registry.imports import COUNTS, RUNNING, ImportKind
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.tables import battle_imports, battle_texts, battles, voter_salt

_BY_NUMBER = "row:"
_ROWS_AT_ONCE = 2000
_c = battles.c
_UNFINISHED = sa.select(battle_imports.c.id).where(~COUNTS)
_STORED = _c.import_id.not_in(_UNFINISHED)
_VOID = sa.case((_c.correction_id.in_(_UNFINISHED), _c.was_void), else_=_c.void)
_TRACED = _c.voter.is_not(None) | _c.conversation_id.is_not(None)
_POSTS = sa.select(battle_imports.c.id).where(battle_imports.c.kind == ImportKind.POST)
_SOURCE = sa.case(
    (_c.source.is_not(None), _c.source),
    (_c.import_id == RUNNING, Source.UNKNOWN.value),
    (_c.import_id.in_(_POSTS), Source.API.value),
    else_=Source.IMPORT.value,
)

State = tuple[int, int, str, str, float, float]  # A vote's number, why it is void, its models, its score and its time.


@dataclass(frozen=True)
class Chosen:
    """Which votes. Each field that is set narrows them."""

    model: str | None = None
    voter: str | None = None
    source: str | None = None
    import_id: int | None = None
    since: float | None = None
    before: float | None = None
    id: str | None = None
    void: bool | None = None

    @property
    def conditions(self) -> list[Condition]:
        found: list[Condition] = [_STORED]
        if self.model is not None:
            found.append((_c.model_a == self.model) | (_c.model_b == self.model))
        for column, value in ((_c.voter, self.voter), (_SOURCE, self.source), (_c.import_id, self.import_id)):
            if value is not None:
                found.append(column == value)
        if self.id is not None:
            number = self.id.removeprefix(_BY_NUMBER)
            is_number = number != self.id and number.isascii() and number.isdecimal() and len(number) < 19
            found.append((_c.battle_id == printable(self.id)) | (_c.id == (int(number) if is_number else 0)))
        if self.since is not None:
            found.append(_c.at >= self.since)
        if self.before is not None:
            found.append(_c.at < self.before)
        if self.void is not None:
            found.append(_VOID != 0 if self.void else _VOID == 0)
        return found


class StoredVote(NamedTuple):
    number: int
    battle_id: str | None
    at: float
    model_a: str
    model_b: str
    score_a: float
    source: str
    import_id: int
    voter: str | None
    conversation_id: str | None
    void: int
    text: str | None

    @property
    def id(self) -> str:
        return self.battle_id or f"{_BY_NUMBER}{self.number}"


class VoterTotals(NamedTuple):
    voter: str
    votes: int
    void: int
    first_at: float
    last_at: float


_VOTES = sa.select(
    *(_c.id, _c.battle_id, _c.at, _c.model_a, _c.model_b, _c.score_a, _SOURCE, _c.import_id),
    *(_c.voter, _c.conversation_id, _VOID, battle_texts.c.text),
).outerjoin_from(battles, battle_texts)
_ARE_VOID = sa.func.count().filter(_VOID != 0)


class Votes(Queries):
    def newest(self, chosen: Chosen, limit: int | None, offset: int = 0) -> list[StoredVote]:
        """Those stored last come first."""
        query = _VOTES.where(*chosen.conditions).order_by(_c.id.desc()).limit(limit).offset(offset)
        return list(map(StoredVote._make, self._connection.execute(query)))

    def after(self, chosen: Chosen, number: int) -> list[StoredVote]:
        """The next few, in the order of storing."""
        query = _VOTES.where(*chosen.conditions, _c.id > number).order_by(_c.id).limit(_ROWS_AT_ONCE)
        return list(map(StoredVote._make, self._connection.execute(query)))

    def count(self, chosen: Chosen) -> int:
        return self._count(battles, *chosen.conditions)

    def states(self, chosen: Chosen) -> list[State]:
        query = sa.select(_c.id, _VOID, _c.model_a, _c.model_b, _c.score_a, _c.at)
        return self._tuples(query.where(*chosen.conditions).order_by(_c.id))

    def imported(self, unfinished: int, before: int | None, limit: int) -> list[Any]:
        """The votes of this unfinished import and of all that stand, newest first, from below a vote's number.

        Each has its number, its import (0 if it is void), its models, score, time, voter and conversation, and whether
        it has a `battle_id`.
        """
        source = sa.case((_VOID == 0, _c.import_id), else_=0)
        details = _c.at, _c.voter, _c.conversation_id, _c.battle_id.is_not(None)
        stands = _STORED & (_c.import_id != RUNNING) & (_VOID.bitwise_and(Void.BY_IMPORT.value) == 0)
        query = sa.select(_c.id, source, _c.model_a, _c.model_b, _c.score_a, *details)
        query = query.where(stands | (_c.import_id == unfinished), sa.true() if before is None else _c.id < before)
        return self._tuples(query.order_by(_c.id.desc()).limit(limit))

    def traced(
        self, models: Collection[str] | None = None, *, among_themselves: bool = False
    ) -> Iterator[tuple[str, str, float, str | None, str | None, float]]:
        """The votes that count and name a voter or a conversation, in the order of storing."""
        query = sa.select(_c.model_a, _c.model_b, _c.score_a, _c.voter, _c.conversation_id, _c.at)
        query = query.where(_TRACED, _STORED, _VOID == 0).order_by(_c.id)
        if models is not None:
            sides = (_c.model_a.in_(models), _c.model_b.in_(models))
            query = query.where(sa.and_(*sides) if among_themselves else sa.or_(*sides))
        if self.has_more_traced_than(0):
            yield from self._tuples(query)

    def has_more_traced_than(self, count: int) -> bool:
        """By the indexes alone, so void votes count too."""
        named = (sa.select(column).where(column.is_not(None)) for column in (_c.voter, _c.conversation_id))
        return any(self._connection.execute(query.offset(count).limit(1)).first() for query in named)

    def busiest(self, chosen: Chosen, limit: int) -> list[VoterTotals]:
        votes = sa.func.count()
        query = sa.select(_c.voter, votes, _ARE_VOID, sa.func.min(_c.at), sa.func.max(_c.at))
        query = query.where(*chosen.conditions, _c.voter.is_not(None)).group_by(_c.voter)
        return [VoterTotals(*row) for row in self._tuples(query.order_by(votes.desc(), _c.voter).limit(limit))]

    def by_origin(self, chosen: Chosen) -> list[tuple[str, int, int, int]]:
        """For each source and import, its votes and how many are void."""
        rows = sa.select(_SOURCE.label("source"), _c.import_id, _VOID.label("void")).where(*chosen.conditions)
        each = rows.subquery().c
        counts = (sa.func.count(), sa.func.count().filter(each.void != 0))
        return self._tuples(sa.select(each.source, each.import_id, *counts).group_by(each.source, each.import_id))

    def salt(self) -> str:
        """Made when it is first asked for, so it needs a transaction that may write."""
        if (value := self._connection.execute(voter_salt.select()).scalar()) is None:
            self._insert(voter_salt, value=(value := secrets.token_hex(32)))
        return str(value)

    def _tuples(self, query: sa.Executable) -> list[Any]:
        """Plain ones, which the garbage collector need not walk again and again, as it would so many rows."""
        return [row for some in self._connection.execute(query).partitions(500) for row in map(tuple, some)]

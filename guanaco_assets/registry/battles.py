"""Battles, each stored once, and running totals by pair and by model, so that nothing rereads them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntFlag, StrEnum
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.competitors import Competitors
from guanaco_assets.registry.imports import COUNTS, RUNNING, Import, ImportState
from guanaco_assets.registry.lookups import KEYS, look_up
from guanaco_assets.registry.tables import battle_imports, battle_texts, battles, model_totals, pair_totals


class Source(StrEnum):
    ARENA = "arena"
    API = "api"
    IMPORT = "import"
    UNKNOWN = "unknown"  # The arena or the API, before sources were kept.


class Void(IntFlag):
    """Why a vote is void. Undoing one reason leaves the others."""

    BY_VOTER = 1
    BY_IMPORT = 2
    BY_ID = 4
    ERASED = 8
    REPLACED = 16  # Its import was voided, and a later file took its battle_id.


class Battle(NamedTuple):
    model_a: str
    model_b: str
    score_a: float  # 1, 0, or 0.5 for a tie.
    battle_id: str | None = None
    at: float | None = None  # When the vote was cast. None: now.
    voter: str | None = None
    conversation_id: str | None = None
    text: str | None = None  # As JSON.
    source: Source | None = None


class Tally(NamedTuple):
    wins: int = 0
    losses: int = 0
    ties: int = 0

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties


_PLACE_IN_TALLY = {1: 0, 0: 1, 0.5: 2}
_EARLIER_STINTS = 0
_HAS_TOTALS = sa.select(battle_imports.c.id).where(battle_imports.c.state == ImportState.COUNTED)
_WITH_THE_ID = (
    sa.select(battles, COUNTS.label("counts"))
    .join_from(battles, battle_imports, battles.c.import_id == battle_imports.c.id)
    .where(battles.c.battle_id.in_(KEYS))
)
_NOTE_ADDED = (
    battle_imports.update()
    .where(battle_imports.c.id == sa.bindparam("import_id"))
    .values(added=battle_imports.c.added + sa.bindparam("more"))
)


class Battles:
    def __init__(self, connection: sa.Connection, now: float, competitors: Competitors) -> None:
        self._connection = connection
        self._dialect = connection.dialect.name
        self._now = now
        self._competitors = competitors

    def add(self, offered: Sequence[Battle], import_id: int = RUNNING) -> int:
        """Returns how many were added: a `battle_id` that is already there is skipped."""
        return sum(self.add_each(offered, import_id))

    def add_each(self, offered: Sequence[Battle], import_id: int = RUNNING) -> list[bool]:
        taken = self._taken({one.battle_id: one.source for one in offered if one.battle_id}, import_id)
        rows, texts, were_new = [], [], []
        for model_a, model_b, score_a, battle_id, at, voter, conversation_id, text, source in offered:
            were_new.append(battle_id not in taken)
            if battle_id in taken:
                continue
            if battle_id:
                taken.add(battle_id)
            rows.append(
                {
                    "import_id": import_id,
                    "model_a": model_a,
                    "model_b": model_b,
                    "score_a": score_a,
                    "battle_id": battle_id,
                    "at": self._now if at is None else min(at, self._now),
                    "voter": voter,
                    "conversation_id": conversation_id,
                    "source": source,
                }
            )
            texts.append(text)
        if rows:
            self._insert(rows, texts)
            self._total(rows, import_id, +1)
        return were_new

    def correct(self, numbers: Sequence[int], correction_id: int, add: int, remove: int) -> None:
        """Changes why these battles are void, from when the correction counts. No other may be unfinished."""
        chosen, void = battles.c.id.in_(numbers), battles.c.void.bitwise_or(add).bitwise_and(~remove)
        changed = battles.update().where(chosen).values(void=void, was_void=battles.c.void, correction_id=correction_id)
        wanted = (battles.c[name] for name in ("model_a", "model_b", "score_a", "at", "void", "was_void"))
        rows = self._connection.execute(changed.returning(*wanted)).all()
        for sign, turned in ((-1, (True, False)), (+1, (False, True))):
            if some := [row._asdict() for row in rows if (bool(row.void), bool(row.was_void)) == turned]:
                self._total(some, correction_id, sign)

    def erase(self, voter: str, limit: int) -> int:
        """Takes the voter, conversation and text from some of a voter's void battles. Returns from how many."""
        theirs = sa.select(battles.c.id).where(battles.c.voter == voter, battles.c.void != 0).limit(limit)
        numbers = self._connection.execute(theirs).scalars().all()
        self._connection.execute(battle_texts.delete().where(battle_texts.c.id.in_(numbers)))
        nameless = {"voter": None, "conversation_id": None, "void": Void.ERASED.value}
        return self._connection.execute(battles.update().where(battles.c.id.in_(numbers)).values(nameless)).rowcount

    def count(self) -> int:
        return int(self._connection.execute(sa.select(sa.func.sum(battle_imports.c.added)).where(COUNTS)).scalar_one())

    def has_more_models_than(self, count: int) -> bool:
        names = sa.select(model_totals.c.name).distinct().offset(count).limit(1)
        return self._connection.execute(names).first() is not None

    def pairs(self) -> list[tuple[str, str, int, int, int]]:
        """Two names, the wins of each, and their ties."""
        query = _sums(pair_totals, pair_totals.c.a, pair_totals.c.b)
        return [
            (a, b, won, lost, tied) for a, b, won, lost, tied in self._connection.execute(query) if won + lost + tied
        ]

    def between(self, a: str, b: str) -> Tally:
        """As `a` fared."""
        first, second = sorted((a, b))
        query = _sums(pair_totals, pair_totals.c.a).where(pair_totals.c.a == first, pair_totals.c.b == second)
        _, won, lost, tied = self._connection.execute(query).first() or (None, 0, 0, 0)
        return Tally(won, lost, tied) if a == first else Tally(lost, won, tied)

    def opponents_of(self, name: str) -> set[str]:
        of_the_totals = pair_totals.c.import_id.in_(_HAS_TOTALS)
        sides = ((pair_totals.c.a, pair_totals.c.b), (pair_totals.c.b, pair_totals.c.a))
        query = sa.union(*(sa.select(other).where(of_the_totals, own == name) for own, other in sides))
        return set(self._connection.execute(query).scalars())

    def tallies(self, names: Iterable[str]) -> dict[str, Tally]:
        """Over all of each model's battles. One that has had none is left out."""
        query = _sums(model_totals, model_totals.c.name).where(model_totals.c.name.in_(KEYS))
        return {name: Tally(*counts) for name, *counts in look_up(self._connection, query, names)}

    def stint_tallies(self, names: Collection[str]) -> dict[str, tuple[int, Tally]]:
        """The generation that began each model's stint, and its battles since."""
        query = _sums(model_totals, model_totals.c.name, model_totals.c.stint).where(model_totals.c.name.in_(KEYS))
        found = {(name, stint): Tally(*counts) for name, stint, *counts in look_up(self._connection, query, names)}
        return {
            name: (stint.generation, found.get((name, stint.generation), Tally()))
            for name, stint in self._competitors.stints(names).items()
        }

    def tidy(self, ended: Import, limit: int) -> bool:
        """Merges some totals of a counted import, or takes back some of an abandoned one. False when none is left."""
        counted = ended.state == ImportState.COUNTED
        for table in (pair_totals, model_totals) if counted else (pair_totals, model_totals, battles):
            some = self._first_rows(table, ended.id, limit)
            if counted:
                moved = sa.select(sa.literal(RUNNING), *table.columns[1:]).where(some)
                self._connection.execute(_upsert(table, self._dialect).from_select(table.columns.keys(), moved))
            if self._connection.execute(table.delete().where(some)).rowcount:
                return True
        if counted:
            return False
        marked = sa.select(battles.c.id).where(battles.c.correction_id == ended.id).limit(limit)
        is_free = ~sa.exists().where(battles.alias().c.battle_id == battles.c.replaced_id).correlate(battles)
        battle_id = sa.func.coalesce(battles.c.battle_id, sa.case((is_free, battles.c.replaced_id)))
        as_before = {"void": battles.c.was_void, "correction_id": None, "battle_id": battle_id}
        restored = battles.update().where(battles.c.id.in_(marked)).values(as_before)
        return self._connection.execute(restored).rowcount > 0

    def _insert(self, rows: Sequence[dict[str, Any]], texts: Sequence[str | None]) -> None:
        if not any(texts):
            self._connection.execute(battles.insert(), rows)
            return
        numbered = battles.insert().returning(battles.c.id, sort_by_parameter_order=True)
        numbers = self._connection.execute(numbered, rows).scalars()
        kept = [{"id": number, "text": text} for number, text in zip(numbers, texts, strict=True) if text]
        self._connection.execute(battle_texts.insert(), kept)

    def _first_rows(self, table: sa.Table, import_id: int, limit: int) -> sa.ColumnElement[bool]:
        of_the_import = table.c.import_id == import_id
        keys = [column for column in table.primary_key if column is not table.c.import_id]
        query = sa.select(*keys).where(of_the_import).order_by(*keys).offset(limit).limit(1)
        beyond = self._connection.execute(query).first()
        return of_the_import & (sa.tuple_(*keys) < tuple(beyond)) if beyond else of_the_import

    def _taken(self, battle_ids: Mapping[str, Source | None], import_id: int) -> set[str]:
        taken = set()
        for twin in look_up(self._connection, _WITH_THE_ID, battle_ids):
            if twin.void == Void.BY_IMPORT and battle_ids[twin.battle_id] is Source.IMPORT:
                # Marked as by a correction, so that it is taken back if this import never counts.
                marks = {"void": twin.void | Void.REPLACED.value, "was_void": twin.void, "correction_id": import_id}
                replaced = {"battle_id": None, "replaced_id": twin.battle_id, **marks}
                self._connection.execute(battles.update().where(battles.c.id == twin.id).values(replaced))
            elif twin.counts or twin.import_id == import_id:
                taken.add(twin.battle_id)
            else:
                # Its import may never finish, so it gives way to the battle at hand.
                self._connection.execute(battles.delete().where(battles.c.id == twin.id))
                self._total([twin._asdict()], twin.import_id, -1)
        return taken

    def _total(self, rows: Sequence[dict[str, Any]], import_id: int, sign: int) -> None:
        stints = self._competitors.stints({row[side] for row in rows for side in ("model_a", "model_b")})
        by_pair: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
        by_model: dict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0, 0])
        for row in rows:
            a, b, score = row["model_a"], row["model_b"], row["score_a"]
            if a > b:
                a, b, score = b, a, 1 - score
            by_pair[a, b][_PLACE_IN_TALLY[score]] += sign
            for name, own_score in ((a, score), (b, 1 - score)):
                generation, began_at = stints[name]
                stint = generation if row["at"] >= began_at else _EARLIER_STINTS
                by_model[name, stint][_PLACE_IN_TALLY[own_score]] += sign
        self._increase(pair_totals, [(import_id, *key, *counts) for key, counts in by_pair.items()])
        self._increase(model_totals, [(import_id, *key, *counts) for key, counts in by_model.items()])
        self._connection.execute(_NOTE_ADDED, {"import_id": import_id, "more": sign * len(rows)})

    def _increase(self, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        columns = table.columns.keys()
        in_order = [dict(zip(columns, row, strict=True)) for row in sorted(rows)]  # Each page is then visited once.
        self._connection.execute(_upsert(table, self._dialect), in_order)


def _sums(table: sa.Table, *keys: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    sums = (sa.func.sum(table.c[name]) for name in Tally._fields)
    return sa.select(*keys, *sums).where(table.c.import_id.in_(_HAS_TOTALS)).group_by(*keys)


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Insert:
    from sqlalchemy.dialects import postgresql, sqlite  # Commands that only read need not import both.

    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    sums = {name: table.c[name] + insert.excluded[name] for name in Tally._fields}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)

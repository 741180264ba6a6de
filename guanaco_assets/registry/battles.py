"""Battles, each stored once, and running totals by pair and by model, so that nothing rereads them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntFlag, StrEnum
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.errors import TransientError
from guanaco_assets.registry.competitors import Competitors
from guanaco_assets.registry.imports import COUNTS, RUNNING, Import, ImportState
from guanaco_assets.registry.queries import KEYS, Condition, Queries, look_up
from guanaco_assets.registry.tables import battle_imports, battle_texts, battles, model_totals, pair_totals, submissions
from guanaco_assets.registry.tallies import Change, Increase, increase_by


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


_LOOKED_BACK = 1000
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


class Battles(Queries):
    def __init__(self, connection: sa.Connection, now: float, competitors: Competitors) -> None:
        super().__init__(connection, now)
        self._dialect = connection.dialect.name
        self._competitors = competitors

    def add(self, offered: Sequence[Battle], import_id: int = RUNNING) -> int:
        """Returns how many were added: a `battle_id` that is already there is skipped."""
        return sum(self.add_each(offered, import_id))

    def add_each(self, offered: Sequence[Battle], import_id: int = RUNNING) -> list[bool]:
        taken = self._taken({one.battle_id: one.source for one in offered if one.battle_id}, import_id)
        rows: list[dict[str, Any]] = []
        texts, were_new = [], []
        for battle in offered:
            were_new.append(battle.battle_id not in taken)
            if battle.battle_id in taken:
                continue
            if battle.battle_id:
                taken.add(battle.battle_id)
            row = battle._asdict()
            row.update(import_id=import_id, at=self._now if battle.at is None else min(battle.at, self._now))
            texts.append(row.pop("text"))
            rows.append(row)
        if rows:
            self._store(rows, texts)
            self._total([(row["model_a"], row["model_b"], row["score_a"], row["at"], 1) for row in rows], import_id)
        return were_new

    def latest_voters(self, prefix: str, most: int) -> list[str]:
        """Of the latest votes whose voter begins so. It looks back only a little, since a vote waits for it."""
        recent = battles.c.id > sa.select(sa.func.max(battles.c.id)).scalar_subquery() - _LOOKED_BACK
        query = sa.select(battles.c.voter).where(recent, battles.c.voter.startswith(prefix))
        return list(self._connection.execute(query.order_by(battles.c.id.desc()).limit(most)).scalars())

    def correct(self, numbers: Sequence[int], correction_id: int, before: int, after: int) -> None:
        """Changes why these battles are void, from when the correction counts. No other may be unfinished.

        The caller adds the totals, so a battle that is no longer as it was read is an error.
        """
        as_read = battles.update().where(battles.c.id.in_(KEYS), battles.c.void == before)
        changed = as_read.values(void=after, was_void=before, correction_id=correction_id)
        if self._connection.execute(changed, {"keys": numbers}).rowcount != len(numbers):
            raise TransientError("Some of the votes were erased meanwhile, so none was changed. Run the command again.")

    def increase(self, by: Increase, import_id: int) -> None:
        for table, rows in ((pair_totals, by.by_pair), (model_totals, by.by_model)):
            if rows:
                statement = _upsert_of_tuples(table, self._dialect)
                self._connection.exec_driver_sql(statement, [(import_id, *row) for row in rows])
        self._connection.execute(_NOTE_ADDED, {"import_id": import_id, "more": by.battles})

    def erase(self, voter: str, limit: int) -> int:
        """Takes the voter, conversation and text from some of a voter's void battles. Returns from how many."""
        theirs = sa.select(battles.c.id).where(battles.c.voter == voter, battles.c.void != 0).limit(limit)
        numbers = self._connection.execute(theirs).scalars().all()
        self._delete(battle_texts, battle_texts.c.id.in_(numbers))
        return self._update(
            battles, battles.c.id.in_(numbers), voter=None, conversation_id=None, void=Void.ERASED.value
        )

    def count(self) -> int:
        return int(self._connection.execute(sa.select(sa.func.sum(battle_imports.c.added)).where(COUNTS)).scalar_one())

    def has_more_models_than(self, count: int) -> bool:
        names = sa.select(model_totals.c.name).distinct().offset(count).limit(1)
        return self._connection.execute(names).first() is not None

    def pair_columns(self) -> tuple[list[str], list[str], list[int], list[int], list[int]]:
        """Two names, the wins of each, and their ties. Until a merge a pair has several entries, some negative."""
        # A row for each first name: with a row for each pair, fetching takes most of a refit's time.
        as_list = sa.func.json_group_array if self._dialect == "sqlite" else sa.func.json_agg
        lists = (as_list(pair_totals.c[name], type_=sa.JSON) for name in ("b", *Tally._fields))
        query = sa.select(pair_totals.c.a, *lists).where(pair_totals.c.import_id.in_(_HAS_TOTALS))
        columns: tuple[list[Any], list[Any], list[Any], list[Any], list[Any]] = [], [], [], [], []
        for a, *rest in self._connection.execute(query.group_by(pair_totals.c.import_id, pair_totals.c.a)):
            for column, more in zip(columns, ([a] * len(rest[0]), *rest), strict=True):
                column.extend(more)
        return columns

    def between(self, a: str, b: str) -> Tally:
        """As `a` fared."""
        first, second = sorted((a, b))
        query = _sums(pair_totals, pair_totals.c.a).where(pair_totals.c.a == first, pair_totals.c.b == second)
        _, won, lost, tied = self._connection.execute(query).first() or (None, 0, 0, 0)
        return Tally(won, lost, tied) if a == first else Tally(lost, won, tied)

    def often_met(self, least: int) -> dict[tuple[str, str], Tally]:
        """How the first fared against the second, in both orders, for submissions with that many battles."""
        sides, ids = (pair_totals.c.a, pair_totals.c.b), sa.select(submissions.c.id)
        query = _sums(pair_totals, *sides).where(*(side.in_(ids) for side in sides))
        enough = sa.func.sum(pair_totals.c.wins + pair_totals.c.losses + pair_totals.c.ties) >= least
        found = {}
        for a, b, won, lost, tied in self._connection.execute(query.having(enough)):
            found[a, b], found[b, a] = Tally(won, lost, tied), Tally(lost, won, tied)
        return found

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
            if self._delete(table, some):
                return True
        if counted:
            return False
        marked = sa.select(battles.c.id).where(battles.c.correction_id == ended.id).limit(limit)
        is_free = ~sa.exists().where(battles.alias().c.battle_id == battles.c.replaced_id).correlate(battles)
        battle_id = sa.func.coalesce(battles.c.battle_id, sa.case((is_free, battles.c.replaced_id)))
        as_before = {"void": battles.c.was_void, "correction_id": None, "battle_id": battle_id}
        return self._update(battles, battles.c.id.in_(marked), **as_before) > 0

    def _store(self, rows: Sequence[dict[str, Any]], texts: Sequence[str | None]) -> None:
        if not any(texts):
            self._connection.execute(battles.insert(), rows)
            return
        numbered = battles.insert().returning(battles.c.id, sort_by_parameter_order=True)
        numbers = self._connection.execute(numbered, rows).scalars()
        kept = [{"id": number, "text": text} for number, text in zip(numbers, texts, strict=True) if text]
        self._connection.execute(battle_texts.insert(), kept)

    def _first_rows(self, table: sa.Table, import_id: int, limit: int) -> Condition:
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
                self._update(battles, battles.c.id == twin.id, **replaced)
            elif twin.counts or twin.import_id == import_id:
                taken.add(twin.battle_id)
            else:
                # Its import may never finish, so it gives way to the battle at hand.
                self._delete(battles, battles.c.id == twin.id)
                self._total([(twin.model_a, twin.model_b, twin.score_a, twin.at, -1)], twin.import_id)
        return taken

    def _total(self, changes: Sequence[Change], import_id: int) -> None:
        stints = self._competitors.stints({name for change in changes for name in change[:2]})
        self.increase(increase_by(changes, stints), import_id)


def _sums(table: sa.Table, *keys: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    sums = (sa.func.sum(table.c[name]) for name in Tally._fields)
    return sa.select(*keys, *sums).where(table.c.import_id.in_(_HAS_TOTALS)).group_by(*keys)


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Insert:
    from sqlalchemy.dialects import postgresql, sqlite  # Commands that only read need not import both.

    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    sums = {name: table.c[name] + insert.excluded[name] for name in Tally._fields}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)


@cache
def _upsert_of_tuples(table: sa.Table, dialect: str) -> str:
    """For the driver itself: SQLAlchemy would spend longer on each row's parameters than the database on the row."""
    kind: Any = sa.make_url(f"{dialect}://").get_dialect()
    return str(_upsert(table, dialect).compile(dialect=kind(paramstyle="qmark" if dialect == "sqlite" else "format")))

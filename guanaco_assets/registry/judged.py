"""The battle judges, their verdicts, and the ratings that were last fitted to each one's."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import battle_judges, judged_battles

A_WON, B_WON, TIE, UNREADABLE = "a", "b", "tie", "unreadable"


class JudgeInUse(NamedTuple):
    """A judge on one conversation set."""

    id: int
    name: str
    set_version: str
    revision: int
    fitted: int
    published: int


class JudgedBattle(NamedTuple):
    """Two models' replies to one conversation. `model_a` sorts before `model_b`."""

    model_a: str
    model_b: str
    conversation_id: str
    length_a: int
    length_b: int
    a_first: str | None = None
    b_first: str | None = None
    at: float = 0

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model_a, self.model_b, self.conversation_id

    @property
    def is_unreadable(self) -> bool:
        return UNREADABLE in (self.a_first, self.b_first)

    @property
    def score_a(self) -> float | None:
        """Verdicts that differ make a tie. None until both are there, or if one cannot be read."""
        if self.a_first is None or self.b_first is None or self.is_unreadable:
            return None
        return {(A_WON, A_WON): 1.0, (B_WON, B_WON): 0.0}.get((self.a_first, self.b_first), 0.5)

    def score_of(self, model: str) -> float | None:
        return self.score_a if self.score_a is None or model == self.model_a else 1 - self.score_a

    def opponent_of(self, model: str) -> str:
        return self.model_b if model == self.model_a else self.model_a


_JUDGES = sa.select(*(battle_judges.c[name] for name in JudgeInUse._fields))
_BATTLES = sa.select(*(judged_battles.c[name] for name in JudgedBattle._fields))
_c = judged_battles.c


class Judged(Queries):
    def use(self, name: str, set_version: str, setup: str) -> JudgeInUse:
        named = (battle_judges.c.name == name) & (battle_judges.c.set_version == set_version)
        used = {"setup": setup, "used_at": self._now}
        if not self._update(battle_judges, named, **used):
            new = {"name": name, "set_version": set_version, "revision": 0, "fitted": 0, "published": 0, "board": []}
            self._insert(battle_judges, **used, **new)
        return JudgeInUse(*self._connection.execute(_JUDGES.where(named)).one())

    def latest(self, setup: str | None, set_version: str | None) -> JudgeInUse | None:
        """The judge that was used last under that setup and on that set. None stands for any."""
        query = _JUDGES.where(battle_judges.c.setup == setup) if setup else _JUDGES
        query = query.where(battle_judges.c.set_version == set_version) if set_version else query
        row = self._connection.execute(query.order_by(battle_judges.c.used_at.desc()).limit(1)).first()
        return JudgeInUse(*row) if row else None

    def put(self, judge: JudgeInUse, battles: Sequence[JudgedBattle]) -> None:
        for battle in battles:
            row = {**battle._asdict(), "judge_id": judge.id, "score_a": battle.score_a, "at": self._now}
            self._replace(judged_battles, **row)
        self.note_change(judge)

    def note_change(self, judge: JudgeInUse | None = None) -> None:
        """With None, in the battles of every judge."""
        update = battle_judges.update().values(revision=battle_judges.c.revision + 1)
        self._connection.execute(update.where(battle_judges.c.id == judge.id) if judge else update)

    def of(self, judge: JudgeInUse, model: str) -> list[JudgedBattle]:
        """Oldest first."""
        query = _BATTLES.where(_c.judge_id == judge.id, (_c.model_a == model) | (_c.model_b == model))
        return [JudgedBattle(*row) for row in self._connection.execute(query.order_by(_c.at, _c.conversation_id))]

    def decided(self, judge: JudgeInUse) -> Iterator[JudgedBattle]:
        query = _BATTLES.where(_c.judge_id == judge.id, _c.score_a.is_not(None))
        return (JudgedBattle(*row) for row in self._connection.execute(query))

    def tallies(self, judge: JudgeInUse, models: Collection[str]) -> dict[str, dict[str, Tally]]:
        """For each model that has battles, how they went against each opponent."""
        found: dict[str, dict[str, Tally]] = defaultdict(dict)
        for own, other, win in ((_c.model_a, _c.model_b, 1), (_c.model_b, _c.model_a, 0)):
            counts = (sa.func.count().filter(_c.score_a == score) for score in (win, 1 - win, 0.5))
            query = sa.select(own, other, *counts).where(
                _c.judge_id == judge.id, own.in_(KEYS), _c.score_a.is_not(None)
            )
            for model, opponent, *tally in look_up(self._connection, query.group_by(own, other), models):
                found[model][opponent] = Tally(*tally)
        return dict(found)

    def board(self, judge: JudgeInUse) -> list[dict[str, Any]]:
        query = sa.select(battle_judges.c.board).where(battle_judges.c.id == judge.id)
        return list(self._connection.execute(query).scalar_one())

    def store_board(self, seen: JudgeInUse, rows: Sequence[Mapping[str, Any]]) -> None:
        """A slow fit never replaces a later one."""
        older = (battle_judges.c.id == seen.id) & (battle_judges.c.fitted < seen.revision)
        self._update(battle_judges, older, board=rows, fitted=seen.revision)

    def mark_published(self, seen: JudgeInUse) -> None:
        self._update(battle_judges, battle_judges.c.id == seen.id, published=seen.fitted)

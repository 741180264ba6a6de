"""The battle judges, their verdicts, and the ratings that were last fitted to each one's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import battle_judges, judged_battles
from guanaco_assets.submission.results import MOST_LEFT_OUT

A_WON, B_WON, TIE, UNREADABLE = "a", "b", "tie", "unreadable"
# In place of a verdict: a reply was cut off, or failed; or the judge did not answer, and may be asked again.
CUT_OFF, FAILED, UNANSWERED = "cut off", "failed", "unanswered"
OUTDATED = "outdated"  # A reply was replaced. Without these, those that came back the same would pass for the whole.


class JudgeInUse(NamedTuple):
    """A judge on one conversation set."""

    id: int
    name: str
    set_version: str
    revision: int
    fitted: int
    published: int


class Outcomes(NamedTuple):
    """How one model's battles against another went, and how many were left out for each reason."""

    wins: int
    losses: int
    ties: int
    cut_off: int
    failed: int
    unreadable: int
    outdated: int

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def left_out(self) -> int:
        return self.cut_off + self.failed + self.unreadable + self.outdated

    @property
    def is_blocked(self) -> bool:
        return self.left_out > MOST_LEFT_OUT * sum(self)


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
        return not {UNREADABLE, UNANSWERED}.isdisjoint((self.a_first, self.b_first))

    @property
    def score_a(self) -> float | None:
        """Verdicts that differ make a tie. None until both are there, or if one cannot be read."""
        if not {self.a_first, self.b_first} <= {A_WON, B_WON, TIE}:
            return None
        return 0.5 if self.a_first != self.b_first or self.a_first == TIE else float(self.a_first == A_WON)

    def score_of(self, model: str) -> float | None:
        return self.score_a if self.score_a is None or model == self.model_a else 1 - self.score_a

    def opponent_of(self, model: str) -> str:
        return self.model_b if model == self.model_a else self.model_a


_JUDGES = sa.select(*(battle_judges.c[name] for name in JudgeInUse._fields))
_BATTLES = sa.select(*(judged_battles.c[name] for name in JudgedBattle._fields))
_c = judged_battles.c


def _outcomes(win: int) -> list[sa.ColumnElement[int]]:
    unread = _c.a_first.in_([UNREADABLE, UNANSWERED]) | _c.b_first.in_([UNREADABLE, UNANSWERED])
    scored = (_c.score_a == score for score in (win, 1 - win, 0.5))
    left_out = (_c.a_first == CUT_OFF, _c.a_first == FAILED, unread, _c.a_first == OUTDATED)
    return [sa.func.count().filter(one) for one in (*scored, *left_out)]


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

    def drop(self, model: str) -> None:
        """Its battles before every judge."""
        self._delete(judged_battles, (_c.model_a == model) | (_c.model_b == model))
        self.note_change()

    def outdate(self, model: str, set_version: str, conversation_ids: Iterable[str]) -> None:
        """Takes the verdicts from its battles on those conversations, before every judge."""
        judges = sa.select(battle_judges.c.id).where(battle_judges.c.set_version == set_version)
        own = (_c.model_a == model) | (_c.model_b == model)
        update = judged_battles.update().where(own, _c.judge_id.in_(judges), _c.conversation_id == sa.bindparam("key"))
        emptied = update.values(a_first=OUTDATED, b_first=OUTDATED, score_a=None)
        self._connection.execute(emptied, [{"key": key} for key in conversation_ids])
        self.note_change()

    def note_change(self, judge: JudgeInUse | None = None) -> None:
        """With None, in the battles of every judge."""
        update = battle_judges.update().values(revision=battle_judges.c.revision + 1)
        self._connection.execute(update.where(battle_judges.c.id == judge.id) if judge else update)

    def of(self, judge: JudgeInUse, model: str, against: str | None = None) -> list[JudgedBattle]:
        """Oldest first."""
        query = _BATTLES.where(_c.judge_id == judge.id, (_c.model_a == model) | (_c.model_b == model))
        query = query.where((_c.model_a == against) | (_c.model_b == against)) if against else query
        return [JudgedBattle(*row) for row in self._connection.execute(query.order_by(_c.at, _c.conversation_id))]

    def decided(self, judge: JudgeInUse) -> Iterator[JudgedBattle]:
        """Those that count: they have both verdicts, and their pair of models is not blocked."""
        pairs = sa.select(_c.model_a, _c.model_b, *_outcomes(1)).where(_c.judge_id == judge.id)
        counted = self._connection.execute(pairs.group_by(_c.model_a, _c.model_b))
        blocked = {(a, b) for a, b, *counts in counted if Outcomes(*counts).is_blocked}
        query = _BATTLES.where(_c.judge_id == judge.id, _c.score_a.is_not(None))
        return (JudgedBattle(*row) for row in self._connection.execute(query) if row[:2] not in blocked)

    def outcomes(self, judge: JudgeInUse, models: Collection[str]) -> dict[str, dict[str, Outcomes]]:
        """For each model that has met any, by opponent."""
        found: dict[str, dict[str, Outcomes]] = defaultdict(dict)
        for own, other, win in ((_c.model_a, _c.model_b, 1), (_c.model_b, _c.model_a, 0)):
            query = sa.select(own, other, *_outcomes(win)).where(_c.judge_id == judge.id, own.in_(KEYS))
            for model, opponent, *counts in look_up(self._connection, query.group_by(own, other), models):
                if any(counts):
                    found[model][opponent] = Outcomes(*counts)
        return dict(found)

    def tallies(self, judge: JudgeInUse, models: Collection[str]) -> dict[str, dict[str, Tally]]:
        """The same, of the battles that count."""
        return {
            model: {opponent: Tally(*one[:3]) for opponent, one in met.items() if not one.is_blocked}
            for model, met in self.outcomes(judge, models).items()
        }

    def board(self, judge: JudgeInUse) -> list[dict[str, Any]]:
        query = sa.select(battle_judges.c.board).where(battle_judges.c.id == judge.id)
        return list(self._connection.execute(query).scalar_one())

    def store_board(self, seen: JudgeInUse, rows: Sequence[Mapping[str, Any]]) -> None:
        """A slow fit never replaces a later one."""
        older = (battle_judges.c.id == seen.id) & (battle_judges.c.fitted < seen.revision)
        self._update(battle_judges, older, board=rows, fitted=seen.revision)

    def mark_published(self, seen: JudgeInUse) -> None:
        self._update(battle_judges, battle_judges.c.id == seen.id, published=seen.fitted)

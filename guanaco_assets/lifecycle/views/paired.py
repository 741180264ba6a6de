"""Two models' scores on the same cases, for each measure that has a score for each case."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from guanaco_assets.arena.paired import Difference, difference_of
from guanaco_assets.lifecycle.competition.judged_rates import judged_win_rates
from guanaco_assets.lifecycle.setups import conversations_now, current_judge, setups_now
from guanaco_assets.registry import evaluations
from guanaco_assets.registry.evaluations import CORRECTNESS, NUMBERS
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.results import MOST_LEFT_OUT, SCORE

JUDGED = "judged"  # As the record names it.
SMALL_DIFFERENCE = 0.02  # Of the scale. Nobody is told to gather cases for less.
_CASES_SHOWN = 10


class Case(BaseModel):
    """A case on which two models differ. An evaluation's own item has only the texts that it gave."""

    id: str
    score_a: float
    score_b: float
    messages: list[dict[str, Any]]
    reply_a: str | None
    reply_b: str | None
    note: str | None  # What the one with the lower score got wrong.


class Paired(BaseModel):
    model_a: str
    model_b: str
    measure: str  # `correctness`, `judged` or `evaluations.NAME.KEY`.
    difference: float  # That of `model_a` less that of `model_b`, with its 95% interval in the next two.
    low: float
    high: float
    cases: int
    better: list[str]  # The ids of the cases on which `model_a` is so, with the largest difference first.
    worse: list[str]
    p_value: float
    more_cases: int | None  # About how many would tell them apart, if the interval holds zero and is wide.
    left_out: int  # Cases that one of them, or both, have no score for.
    blocked: str | None  # Why it proves nothing, if too many are left out.
    regressions: list[Case] = []  # The first few of `worse`, and of `better`.
    gains: list[Case] = []
    found: Difference = Field(exclude=True)

    def is_sure(self, measures: int = 1) -> bool:
        return not self.blocked and self.found.is_sure(measures)


class _Side(NamedTuple):
    scores: Mapping[str, float]
    texts: Mapping[str, Mapping[str, str]] = {}
    unscored: int = 0  # Cases that it is known to have no score for.


class _Sides(NamedTuple):
    measure: str
    a: _Side
    b: _Side
    blocked: str | None = None


def asset_of_measure(measure: str) -> str:
    return evaluations.JUDGED if measure == JUDGED else evaluations.asset_of(measure).partition(".")[0]


class PairedReader:
    """Reads each model's scores once, for any number of pairs."""

    def __init__(self, registry: Transaction, settings: Settings) -> None:
        self._registry, self._settings = registry, settings
        self._setup_of = setups_now(registry, settings)
        self._scores_of = cache(self._read_scores)

    def between(self, a: str, b: str, *, with_cases: bool = False) -> list[Paired]:
        """Cases hold replies, which are for their models' owner alone."""
        pairs = []
        for sides in (*self._scored(a, b), *self._judged(a, b)):
            if found := difference_of(sides.a.scores, sides.b.scores):
                paired = _paired(a, b, sides, found)
                if with_cases:
                    paired.regressions = self._cases(a, b, sides, found.worse[:_CASES_SHOWN])
                    paired.gains = self._cases(a, b, sides, found.better[:_CASES_SHOWN])
                pairs.append(paired)
        return pairs

    def measures_of(self, model: str) -> list[str]:
        """Those for which it has current scores of its own. Battles are a pair's."""
        return list(self._scores_of(model))

    def _read_scores(self, model: str) -> dict[str, _Side]:
        """By measure."""
        measurements, found = self._registry.measurements, {}
        own = sorted({one.kind for one in measurements.of(model) if one.kind.startswith(NUMBERS)})
        made = measurements.latest(model, CORRECTNESS, self._setup_of(CORRECTNESS))
        if made and made.result and (cases := measurements.cases(model, CORRECTNESS, made.setup)):
            found[CORRECTNESS] = _Side(cases.scores[SCORE], cases.texts, made.result["unanswered"])
        for kind in own:
            if cases := measurements.cases(model, kind, self._setup_of(kind)):
                found |= {f"{kind}.{key}": _Side(scores, cases.texts) for key, scores in cases.scores.items()}
        return found

    def _scored(self, a: str, b: str) -> Iterator[_Sides]:
        for measure, ours in self._scores_of(a).items():
            if theirs := self._scores_of(b).get(measure):
                yield _Sides(measure, ours, theirs)

    def _judged(self, a: str, b: str) -> Iterator[_Sides]:
        """A win is 1 against 0, and a tie is a half for each."""
        judge = current_judge(self._registry, self._settings)
        if judge and (rate := judged_win_rates(self._registry, self._settings, [a])[a].get(b)):
            battles = self._registry.judged.of(judge, a, against=b)
            battles.sort(key=lambda one: abs(one.length_a - one.length_b))  # The first shown owe least to length.
            ours = {one.conversation_id: score for one in battles if (score := one.score_of(a)) is not None}
            theirs = {key: 1 - score for key, score in ours.items()}
            left_out = rate.cut_off + rate.failed + rate.unreadable
            yield _Sides(JUDGED, _Side(ours, unscored=left_out), _Side(theirs), rate.blocked)

    def _cases(self, a: str, b: str, sides: _Sides, ids: Sequence[str]) -> list[Case]:
        stored, version = self._registry.replies, conversations_now(self._registry, self._settings) or ""
        conversations = stored.conversations(version, ids)
        replies_a, replies_b = (stored.shown(model, version, ids) for model in (a, b))

        def case(key: str) -> Case:
            ours, theirs = sides.a.texts.get(key, {}), sides.b.texts.get(key, {})
            messages = []
            if asked := ours.get("input") or theirs.get("input"):
                messages = [{"role": "user", "content": asked}]
            elif key in conversations:
                messages = as_messages(Conversation.model_validate(conversations[key]))
            return Case(
                id=key,
                score_a=sides.a.scores[key],
                score_b=sides.b.scores[key],
                messages=messages,
                reply_a=ours.get("reply", None if asked else replies_a.get(key)),
                reply_b=theirs.get("reply", None if asked else replies_b.get(key)),
                note=(ours if sides.a.scores[key] < sides.b.scores[key] else theirs).get("note"),
            )

        return list(map(case, ids))


def _paired(a: str, b: str, sides: _Sides, found: Difference) -> Paired:
    both = {a: sides.a, b: sides.b}
    known = len(sides.a.scores) + len(sides.b.scores) - found.cases
    total = max(known, *(len(one.scores) + one.unscored for one in both.values()))
    left_out, blocked = total - found.cases, sides.blocked
    if not blocked and left_out > MOST_LEFT_OUT * total:
        lacking = " or ".join(name for name, one in both.items() if len(one.scores) < total)
        blocked = f"{left_out:,} of {total:,} cases of {sides.measure} have no score for {lacking}."
    small = SMALL_DIFFERENCE * found.span
    is_open = found.low <= 0 <= found.high and max(-found.low, found.high) >= small
    return Paired(
        model_a=a,
        model_b=b,
        measure=sides.measure,
        **{name: value for name, value in vars(found).items() if name in Paired.model_fields},
        more_cases=found.more_cases(max(abs(found.difference), small)) if is_open else None,
        left_out=left_out,
        blocked=blocked,
        found=found,
    )

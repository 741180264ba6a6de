"""Decides which of two models is better. Every sentence, mark and frontier shows the answer of `decide`.

A new kind of evidence is a field of `Evidence`, and a function in `_KINDS` that says what it shows.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from guanaco_assets.arena.values import JudgedGap
from guanaco_assets.figures import counted, figure
from guanaco_assets.lifecycle.views.paired import JUDGED, SMALL_DIFFERENCE, Paired
from guanaco_assets.lifecycle.views.words import rate_in_words, seen_by_the_other, signed
from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.evaluations import CORRECTNESS
from guanaco_assets.submission.record import HeadToHead, JudgedRate, Rated

Outcome = Literal["better", "worse", "close", "mixed", "length", "blocked", "unknown"]
Ground = Literal["votes", "ratings", "correctness", "evaluations", "judge", "coherence"]
GROUNDS: dict[Ground, str] = {
    "votes": "by the votes of people",
    "ratings": "by people's ratings",
    "correctness": "by correctness",
    "evaluations": "by the evaluations",
    "judge": "by the judge",
    "coherence": "by the check of coherence",
}
NO_EVIDENCE = "no expected answers, no votes and no judged battles link them"
ENOUGH_VOTES = 30  # Fewer between two models count only through their ratings.


class Side(NamedTuple):
    id: str
    name: str
    rated: Rated  # By people.
    coherence: Literal["sound", "failed", "unchecked"] = "sound"  # One that is never checked is taken as sound.


class Judged(NamedTuple):
    """What the judge made of two models. They have a gap but no rate if they met only others."""

    gap: JudgedGap | None = None
    rate: JudgedRate | None = None
    tally: Tally | None = None
    longer: bool = False  # The first wrote more.


class Evidence(NamedTuple):
    """All of it is seen from the first model's side."""

    votes: HeadToHead | None = None
    judged: Judged = Judged()
    paired: Sequence[Paired] = ()  # One for each measure.


class Verdict(BaseModel):
    model_a: str
    model_b: str
    outcome: Outcome  # For `model_a`.
    by: Ground | None
    reason: str

    @property
    def winner(self) -> str | None:
        return {"better": self.model_a, "worse": self.model_b}.get(self.outcome)

    @property
    def loser(self) -> str | None:
        return {"better": self.model_b, "worse": self.model_a}.get(self.outcome)


class _Finding(NamedTuple):
    outcome: Outcome
    by: Ground | None
    why: str  # A clause, or whole sentences if it is blocked.
    final: bool = False  # Weaker evidence may not name a winner in its place.


def decide(a: Side, b: Side, evidence: Evidence) -> Verdict:
    """The first kind of evidence that names a winner decides, but a model that is not coherent never wins."""
    findings = [found for kind in _KINDS if (found := kind(a, b, evidence))]
    sure = [one for one in findings if one.outcome in ("better", "worse") or one.final]
    telling = sure or sorted(findings, key=lambda one: ("blocked", "length", "close").index(one.outcome))
    found = _held_to_coherence(a, b, telling[0] if telling else _NOTHING)
    dissent = next((one for one in sure if {one.outcome, found.outcome} == {"better", "worse"}), None)
    return Verdict(
        model_a=a.id, model_b=b.id, outcome=found.outcome, by=found.by, reason=_sentence(a, b, found, dissent)
    )


def _sentence(a: Side, b: Side, found: _Finding, dissent: _Finding | None) -> str:
    match found.outcome:
        case "unknown":
            return f"Nothing is known of {a.name} against {b.name}: {found.why}."
        case "close":
            return f"It is too close to call: {found.why}."
        case "mixed":
            return f"Neither is better on every measure: {found.why}."
        case "length":
            return f"Length may be the cause: {found.why}."
        case "blocked":
            return f"There is no verdict. {found.why}"
    winner, loser = (a, b) if found.outcome == "better" else (b, a)
    though = f", though {loser.name} is ahead {GROUNDS[dissent.by]}" if dissent and dissent.by else ""
    return f"{winner.name} is better than {loser.name} {GROUNDS[found.by or 'votes']}: {found.why}{though}."


def _held_to_coherence(a: Side, b: Side, found: _Finding) -> _Finding:
    failed = [one for one in (a, b) if one.coherence == "failed"]
    if not failed:
        return found
    if failed[1:]:
        return _Finding("blocked", "coherence", f"Both {a.name} and {b.name} failed the check of coherence.")
    broken, other = (a, b) if a in failed else (b, a)
    wins: Outcome = "better" if other is a else "worse"
    if found.outcome in (wins, "mixed"):
        return found
    if found.outcome in ("better", "worse") and found.by:
        why = f"{broken.name} is ahead {GROUNDS[found.by]}, but it failed the check of coherence."
        return _Finding("blocked", "coherence", why)
    if other.coherence == "unchecked":
        why = f"{broken.name} failed the check of coherence, and {other.name} has not been checked."
        return _Finding("blocked", "coherence", why)
    return _Finding(wins, "coherence", f"{broken.name} failed it")


def _by_people(a: Side, b: Side, evidence: Evidence) -> _Finding | None:
    votes = evidence.votes
    # Two that have met are on one scale, even if no battle links them to the rest.
    linked = a.rated.connected is not None and a.rated.connected == b.rated.connected and (a.rated.connected or votes)
    if not (linked or votes):
        return None
    above = _surely_above(a.rated, b.rated) - _surely_above(b.rated, a.rated) if linked else 0
    direct = (votes.low > 0.5) - (votes.high < 0.5) if votes and votes.battles >= ENOUGH_VOTES else 0
    if (direct or above) < 0:
        a, b, votes = b, a, votes and seen_by_the_other(votes)
    wins: Outcome = "better" if (direct or above) > 0 else "worse"
    ratings = f"{a.name} is rated {_rating(a.rated)} and {b.name} {_rating(b.rated)}" if linked else ""
    if votes and direct:
        if linked and (a.rated.celo_rating or 0) < (b.rated.celo_rating or 0):
            why = f"against {b.name}, {a.name} scored {rate_in_words(votes)}, but against all opponents {ratings}"
            return _Finding("close", "votes", why, final=True)
        return _Finding(wins, "votes", f"it scored {rate_in_words(votes)}")
    if above:
        return _Finding(wins, "ratings", f"it is rated {_rating(a.rated)} against {_rating(b.rated)}")
    met = f"in people's votes between them {a.name} scored {rate_in_words(votes)}" if votes else ""
    return _Finding("close", "ratings" if linked else "votes", ", and ".join(filter(None, [ratings, met])))


def _surely_above(one: Rated, other: Rated) -> bool:
    """As the leaderboard shows it: their intervals, or their ranges of ranks, do not overlap."""
    if one.rank_worst and other.rank_best and one.rank_worst < other.rank_best:
        return True
    return (one.celo_rating_low or 0) > (other.celo_rating_high or 0)


def _rating(rated: Rated) -> str:
    return f"{rated.celo_rating:.0f} ({rated.celo_rating_low:.0f} to {rated.celo_rating_high:.0f})"


def _by_scores(a: Side, b: Side, evidence: Evidence) -> _Finding | None:
    """The battles are among the measures that may differ by luck, but the judge has its own test, at equal length."""
    measures, scored = len(evidence.paired), [one for one in evidence.paired if one.measure != JUDGED]
    sure = [one for one in scored if one.is_sure(measures)]
    ours, theirs = (next((one for one in sure if (one.difference > 0) is wins), None) for wins in (True, False))
    if ours and theirs:
        why = f"{a.name} is ahead on {ours.measure} {_lead(ours)}, and {b.name} on {theirs.measure} {_lead(theirs)}"
        return _Finding("mixed", _ground(sure[0]), why, final=True)
    if won := ours or theirs:
        more, fewer = (len(won.found.better), len(won.found.worse))[:: 1 if ours else -1]
        where = "" if won.measure == CORRECTNESS else f" on {won.measure}"
        cases = f"better on {more:,} of {counted(won.cases, 'case')} and worse on {fewer:,}"
        return _Finding("better" if ours else "worse", _ground(won), f"it is ahead{where} {_lead(won)}, {cases}")
    if not scored:
        return None
    nearest = min(scored, key=lambda one: (not one.blocked, one.p_value))
    if nearest.blocked:
        return _Finding("blocked", _ground(nearest), nearest.blocked)
    return _Finding("close", _ground(nearest), _why_close(a if nearest.difference >= 0 else b, nearest, measures))


def _ground(one: Paired) -> Ground:
    return "correctness" if one.measure == CORRECTNESS else "evaluations"


def _lead(one: Paired) -> str:
    """From the side of the model that is ahead."""
    low, high = (one.low, one.high) if one.difference >= 0 else (-one.high, -one.low)
    return f"by {signed(abs(one.difference)).lstrip('+')} (95% interval {signed(low)} to {signed(high)})"


def _why_close(ahead: Side, one: Paired, measures: int) -> str:
    stands = f"{ahead.name} is ahead {_lead(one)}" if one.difference else "they score the same"
    seen = f"on {counted(one.cases, 'case')} of {one.measure}, {stands}"
    if one.is_sure():
        seen += f", which among {measures} measures may be luck"
    if is_negligible(one):
        return f"{seen}, so they are within {figure(SMALL_DIFFERENCE * one.found.span)} of each other"
    return f"{seen}, and it would take about {counted(more_cases(one), 'more case')} to tell"


def is_negligible(one: Paired) -> bool:
    """Whether the interval holds only differences that are too small to gather more cases for."""
    return max(-one.low, one.high) < SMALL_DIFFERENCE * one.found.span


def more_cases(one: Paired) -> int:
    """For a difference that is not sure. `Paired` has no count for one that may only be luck among several measures."""
    return one.more_cases or one.found.more_cases(abs(one.difference))


def _by_the_judge(a: Side, b: Side, evidence: Evidence) -> _Finding | None:
    gap, rate, tally, longer = evidence.judged
    if rate and rate.blocked:
        return _Finding("blocked", "judge", rate.blocked)
    if not gap:
        return _Finding("blocked", "judge", _NOT_FITTED) if rate else None
    points, low, high = gap.difference, gap.low, gap.high
    if gap.finding == "worse" or (gap.finding == "length" and rate and (rate.win_rate or 0) < 0.5):
        a, b, longer, (points, low, high) = b, a, not longer, (-points, -high, -low)
        rate, tally = rate and seen_by_the_other(rate), tally and Tally(tally.losses, tally.wins, tally.ties)
    scored = f"scored {rate_in_words(rate, tally)}" if rate else ""
    if gap.finding == "length":
        why = (
            f"{a.name} wins the judge's battles against {b.name}{f', having {scored}' if scored else ''}, but it "
            f"writes {'longer' if longer else 'shorter'} replies, and at equal length the two cannot be told apart"
        )
        return _Finding("length", "judge", why)
    lead = f"is rated {abs(points):.0f} points {'lower' if points < 0 else 'higher'} ({low:+.0f} to {high:+.0f})"
    said = f"{scored}, and at equal length {lead}" if scored else f"{lead} at equal length, from battles with others"
    why = f"before the judge, {a.name} {said}" if gap.finding == "close" else f"it {said}"
    return _Finding(gap.finding, "judge", why)


_KINDS: tuple[Callable[[Side, Side, Evidence], _Finding | None], ...] = (_by_people, _by_scores, _by_the_judge)
_NOTHING = _Finding("unknown", None, NO_EVIDENCE)
_NOT_FITTED = "The judge's ratings do not yet count their battles. `guanaco compare` brings them up to date."

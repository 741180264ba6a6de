"""Says in one sentence which of the compared models is better, if the evidence shows it."""

from collections.abc import Sequence

from guanaco_assets.lifecycle.views.comparison.values import Comparison
from guanaco_assets.lifecycle.views.words import coherence_verdict, rate_in_words
from guanaco_assets.submission.record import Ranked, WinRate

_NOTICEABLY_LONGER = 1.2


def conclusion(found: Comparison) -> tuple[str | None, str]:
    """The model that beats each of the others with a 95% interval above a half, if one does, and the sentence."""
    names = list(found.rated)
    by_people, by_judge = _beats_all(names, found.votes), _beats_all(names, found.judged)
    if by_people:
        dissent = f", though the judge prefers {by_judge}" if by_judge not in (None, by_people) else ""
        return by_people, f"{_is_better(by_people, names, found.votes, 'by the votes of people')}{dissent}."
    if by_judge:
        sentence = _is_better(by_judge, names, found.judged, "by the judge")
        if rivals := [name for name in names if _beats(name, by_judge, found.votes)]:
            return None, f"It is too close to call: the judge prefers {by_judge}, but people prefer {rivals[0]} to it."
        length = ", though its longer replies may be why" if _may_owe_it_to_length(by_judge, found) else ""
        return by_judge, f"{sentence}{length}."
    broken = [one.submission_id for one in found.models if coherence_verdict(one) == "failed"]
    if len(sound := [name for name in names if name not in broken]) == 1:
        return sound[0], f"{sound[0]} is better, since {_listed(broken)} failed the check of coherence."
    if not (rates := found.judged or found.votes):
        return None, "It is too close to call: these models have no judged battles and no votes between them."
    if len(names) == 2:
        return None, f"It is too close to call: {names[0]} won {rate_in_words(rates[0])}."
    unbeaten = [name for name in names if not any(_beats(other, name, rates) for other in names)]
    return None, f"It is too close to call{f' between {_listed(unbeaten)}' if len(unbeaten) > 1 else ''}."


def _seen_from(name: str, other: str, rates: Sequence[WinRate]) -> WinRate | None:
    for rate in rates:
        if (rate.model_a, rate.model_b) == (name, other):
            return rate
        if (rate.model_a, rate.model_b) == (other, name):
            return WinRate(
                model_a=name,
                model_b=other,
                win_rate=1 - rate.win_rate,
                low=1 - rate.high,
                high=1 - rate.low,
                battles=rate.battles,
            )
    return None


def _beats(name: str, other: str, rates: Sequence[WinRate]) -> bool:
    return (rate := _seen_from(name, other, rates)) is not None and rate.low > 0.5


def _beats_all(names: Sequence[str], rates: Sequence[WinRate]) -> str | None:
    return next((name for name in names if all(_beats(name, one, rates) for one in names if one != name)), None)


def _is_better(winner: str, names: Sequence[str], rates: Sequence[WinRate], how: str) -> str:
    others = [name for name in names if name != winner]
    rate = _seen_from(winner, others[0], rates) if len(others) == 1 else None
    return f"{winner} is better than {_listed(others)} {how}" + (f": it won {rate_in_words(rate)}" if rate else "")


def _may_owe_it_to_length(winner: str, found: Comparison) -> bool:
    """Whether it writes more than a rival from which the ratings for equal length cannot tell it."""
    rated, characters = {one.name: one for one in found.judged_ratings}, found.mean_characters
    if winner not in rated:
        return False

    def is_clearly_above(other: Ranked) -> bool:
        margins = (one.celo_rating_high - one.celo_rating for one in (rated[winner], other))
        return rated[winner].celo_rating - other.celo_rating > sum(margins)

    shorter = [one for name, one in rated.items() if characters[winner] > _NOTICEABLY_LONGER * characters[name]]
    return not all(map(is_clearly_above, shorter))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

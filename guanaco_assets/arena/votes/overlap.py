"""Tells whether some votes are mostly earlier ones over again, when no `battle_id` says so."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

_TOO_FEW_TO_TELL = 10
# A file with rows taken out keeps closer to the earlier one than other votes on the same models would by chance.
_CLOSER_THAN_CHANCE = 0.85


Outcome = tuple[str, str, float, float]  # Two models, a score and a time.


def repeated(new: Sequence[Outcome], earlier: Sequence[Outcome]) -> int:
    """How many of the new votes seem to be among the earlier ones."""
    counts = Counter(new)
    times_tell_apart = len({vote[3] for vote in new}) > len(new) / 2
    in_both = (counts & Counter(earlier)).total() if times_tell_apart else 0
    return max(in_both, _in_the_same_order([vote[:3] for vote in new], [vote[:3] for vote in earlier]))


def _in_the_same_order(new: Sequence[Hashable], earlier: Sequence[Hashable]) -> int:
    """For votes that differ only by their models and outcome: how many follow the earlier ones, with some left out."""
    places = defaultdict(list)
    for place, vote in enumerate(earlier):
        places[vote].append(place)
    matched, reached, by_chance = 0, 0, 0.0
    for vote in new:
        if (found := bisect_left(places[vote], reached)) < len(places[vote]):
            matched, reached = matched + 1, places[vote][found] + 1
            by_chance += len(earlier) / len(places[vote])
    return matched if matched >= _TOO_FEW_TO_TELL and reached < _CLOSER_THAN_CHANCE * by_chance else 0

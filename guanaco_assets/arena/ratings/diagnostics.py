"""How far to trust a leaderboard: whether its intervals are too narrow, and whether another board agrees."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

TOO_NARROW = (
    "The retired models are nearly equal, so luck chose which ones stayed to meet newcomers. Intervals are then too "
    "narrow between models that were never live together. Pin one model, so that all meet it."
)
EVEN = (0.47, 0.53)  # The shares scored, of a model that no vote could tell from its opponents.
_FEW = 4


def are_near_equal(retired: int, even: int) -> bool:
    """`even` of the retired models won about half of their battles."""
    return even >= max(_FEW, retired / 3)


class Agreement(NamedTuple):
    models: int
    pairs: int
    alike: int  # The pairs that both put in the same order.


def agreement(ratings: Sequence[tuple[float, float]]) -> Agreement:
    """Each model's rating on the one board and on the other. A pair that either board rates equal is not alike."""
    gaps = [(one[0] - other[0]) * (one[1] - other[1]) for one, other in combinations(ratings, 2)]
    return Agreement(len(ratings), len(gaps), sum(gap > 0 for gap in gaps))

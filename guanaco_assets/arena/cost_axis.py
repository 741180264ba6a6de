"""The logarithmic axis on which costs are drawn."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from guanaco_assets.arena.frontier import Point

_MOST_TICKS = 6
_MARGIN = 1.3


class CostAxis(NamedTuple):
    low: float
    high: float
    ticks: list[float]


def cost_axis(points: Iterable[Point]) -> CostAxis:
    """It spans the estimates. An interval may be endless, and is cut at the edge."""
    costs = [one.cost.value for one in points]
    low, high = min(costs) / _MARGIN, max(costs) * _MARGIN
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
        ticks = [tick for power in powers for digit in digits if low <= (tick := digit * 10.0**power) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return CostAxis(low, high, ticks[:: math.ceil(len(ticks) / _MOST_TICKS)])

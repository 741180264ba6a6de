"""Which models no other beats on both quality and cost, and the axis on which their costs are drawn."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

_MOST_TICKS = 6
_MARGIN = 1.3


class Estimate(NamedTuple):
    """A figure and its 95% interval. An end that is not known is infinite."""

    value: float
    low: float
    high: float


class Point(NamedTuple):
    name: str
    quality: Estimate
    cost: Estimate


class Placed(NamedTuple):
    point: Point
    beaten_by: str | None  # None on the frontier.
    surely: bool  # Neither its interval of quality nor that of cost overlaps that model's.


def frontier(points: Sequence[Point]) -> list[Placed]:
    """Cheapest first. A model is beaten by one that is no worse on either figure, and better on one."""
    by_most_cost = sorted(points, key=lambda one: (one.cost.high, one.name))
    most_costs = [one.cost.high for one in by_most_cost]
    surest = list(accumulate(by_most_cost, partial(max, key=lambda one: one.quality.low)))
    placed: list[Placed] = []
    best = None
    for one in sorted(points, key=lambda one: (one.cost.value, -one.quality.value, one.name)):
        if best is None or one.quality.value > best.quality.value:
            best = one
        surely_cheaper = bisect_left(most_costs, one.cost.low)
        if (one.quality.value, one.cost.value) == (best.quality.value, best.cost.value):
            placed.append(Placed(one, None, surely=False))
        elif surely_cheaper and (rival := surest[surely_cheaper - 1]).quality.low > one.quality.high:
            placed.append(Placed(one, rival.name, surely=True))
        else:
            placed.append(Placed(one, best.name, surely=False))
    return placed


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

"""Which models no other beats on both quality and cost, and the axis on which their costs are drawn."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

_MOST_TICKS = 6
_MARGIN = 1.3
_SAME_LENGTH = 1.05  # Mean lengths come from a sample, so those of like models are never quite equal.
_MOST_PAIRS = 40_000  # Beyond 200 models, each is set only against its surest rivals.


class Estimate(NamedTuple):
    """A figure and its 95% interval. An end that is not known is infinite."""

    value: float
    low: float
    high: float


class Shape(NamedTuple):
    """What sets a model's cost. Its weights do not."""

    network: Hashable  # Its architecture, size, quantization and settings.
    input_tokens: int
    output_tokens: int


class Point(NamedTuple):
    name: str
    quality: Estimate
    cost: Estimate
    shape: Shape | None = None


def does_no_more_work(one: Shape | None, other: Shape | None) -> bool:
    """Whether it is the same network on requests that are no longer."""
    if not (one and other and one.network == other.network):
        return False
    return all(own <= others * _SAME_LENGTH for own, others in zip(one[1:], other[1:], strict=True))


def costs_no_more(one: Point, other: Point) -> bool:
    """Whether that is sure. Two timings of one shape differ by noise, even if their intervals do not overlap."""
    if does_no_more_work(one.shape, other.shape):
        return True
    return one.cost.high < other.cost.low and not does_no_more_work(other.shape, one.shape)


def frontier(points: Sequence[Point], is_better: Callable[[str, str], bool]) -> dict[str, str | None]:
    """For each model, one that is better and surely costs no more, or None if it is unbeaten."""
    tried = max(_MOST_PAIRS // max(len(points), 1), 1)

    def surest_first(one: Point) -> tuple[float, str]:
        return -one.quality.low, one.name

    alike = defaultdict(list)
    for one in sorted(points, key=surest_first):
        if one.shape:
            alike[one.shape.network].append(one)
    waiting = sorted(points, key=lambda one: -one.cost.high)
    cheaper: list[Point] = []
    found = {}
    for one in sorted(points, key=lambda one: one.cost.low):
        while waiting and waiting[-1].cost.high < one.cost.low:
            insort(cheaper, waiting.pop(), key=surest_first)
            del cheaper[tried:]
        rivals = {other.name: other for other in (*cheaper, *(alike[one.shape.network][:tried] if one.shape else ()))}
        able = (other.name for other in sorted(rivals.values(), key=surest_first) if costs_no_more(other, one))
        found[one.name] = next((name for name in able if name != one.name and is_better(name, one.name)), None)
    return found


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

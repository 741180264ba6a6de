"""The mean of scores on some cases, and the difference of two models' scores on the same ones, with intervals.

One method serves right-or-wrong answers, battles and graded scores. It is Gaffke's bound: the cases get weights from a
flat Dirichlet distribution, beside one made-up case at the end of the scale. For scores of 0 and 1 that gives Clopper
and Pearson's interval, and for their differences it leaves out zero exactly when McNemar's exact test rejects.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

Numbers = NDArray[np.float64]

TAIL = 0.025  # On each side of a 95% interval.
_POWER = 0.8
_LEVELS = 128  # Graded scores are grouped into as many, so that the cost does not grow with the cases.
# Imhof's integral, by the trapezoid rule over sinh. The grid resolves means of up to `_FAR` deviations.
_STEP, _FAR = 0.02, 18
_GRID = np.arange(_STEP / 2, 20, _STEP)
_AT, _WEIGHTS = np.sinh(_GRID), _STEP / np.tanh(_GRID) / math.pi


class Mean(NamedTuple):
    score: float
    low: float
    high: float
    cases: int


@dataclass(frozen=True)
class Difference:
    """The first model's mean score less the second's, on the cases that both have."""

    difference: float
    low: float
    high: float
    cases: int
    better: list[str]  # These two have the largest difference first.
    worse: list[str]
    p_value: float  # Two-sided.
    variance: float  # Of one case's difference.
    span: float  # The most by which two scores can differ.

    def is_sure(self, measures: int = 1) -> bool:
        """Whether they surely differ, when this is one of that many measures, each of which may differ by luck."""
        return self.p_value < 2 * TAIL / measures

    def more_cases(self, room: float) -> int:
        """About how many more it takes before the interval's end lies within `room` of the mean, 4 times in 5."""
        z = NormalDist().inv_cdf(1 - TAIL) + NormalDist().inv_cdf(_POWER)
        needed = z**2 * self.variance / room**2 - math.log(TAIL) * self.span / room
        more = max(needed - self.cases, self.cases / 10, 1)
        step: int = 10 ** max(int(math.log10(more)) - 1, 0)
        return math.ceil(more / step) * step


def mean_of(scores: Collection[float]) -> Mean:
    values = np.fromiter(scores, float)
    (bottom, top), (levels, counts) = _scale(values), _grouped(values)
    return Mean(float(values.mean()), _lower(levels, counts, bottom), _upper(levels, counts, top), len(values))


def difference_of(a: Mapping[str, float], b: Mapping[str, float]) -> Difference | None:
    """By case. None if they have none in common."""
    if not (ids := [key for key in a if key in b]):
        return None
    sides = np.array([[a[key] for key in ids], [b[key] for key in ids]], float)
    gaps, (bottom, top) = sides[0] - sides[1], _scale(sides)
    span, (levels, counts) = top - bottom, _grouped(gaps)
    largest_first = np.argsort(-abs(gaps), kind="stable")
    one_sided = min(_chance_below(levels, counts, -span, 0), _chance_below(-levels, counts, -span, 0))
    return Difference(
        difference=float(gaps.mean()),
        low=_lower(levels, counts, -span),
        high=_upper(levels, counts, span),
        cases=len(ids),
        better=[ids[place] for place in largest_first[gaps[largest_first] > 0]],
        worse=[ids[place] for place in largest_first[gaps[largest_first] < 0]],
        p_value=min(2 * one_sided, 1),
        variance=float(gaps.var()),
        span=span,
    )


def _scale(scores: Numbers) -> tuple[float, float]:
    """From 0 to 1, unless the scores show that it is wider."""
    return float(scores.min(initial=0)), float(scores.max(initial=1))


def _grouped(values: Numbers) -> tuple[Numbers, Numbers]:
    """Each group's mean, and its size."""
    groups = np.rint((values - values.min()) / (np.ptp(values) or 1) * _LEVELS).astype(int)
    counts, sums = np.bincount(groups).astype(float), np.bincount(groups, values)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0]


def _lower(levels: Numbers, counts: Numbers, bottom: float) -> float:
    if (top := float(levels.max())) <= bottom:
        return bottom
    return float(brentq(lambda mean: _chance_below(levels, counts, bottom, mean) - TAIL, bottom, top, xtol=1e-10))


def _upper(levels: Numbers, counts: Numbers, top: float) -> float:
    return -_lower(-levels, counts, -top)


def _chance_below(levels: Numbers, counts: Numbers, bottom: float, mean: float) -> float:
    """That the weighted mean is at most `mean`, which is that a weighted sum of gamma variables is at most zero."""
    weights, shapes = np.append(levels, bottom) - mean, np.append(counts, 1)
    if weights.max() <= 0 or weights.min() >= 0:
        return float(weights.max() <= 0)
    weights /= math.sqrt(shapes @ weights**2)
    if abs(centre := shapes @ weights) > _FAR:
        return float(centre < 0)
    turned = np.outer(_AT, weights)
    integrand = np.sin(np.arctan(turned) @ shapes) * np.exp(np.log1p(turned**2) @ shapes / -2)
    return min(max(0.5 - float(integrand @ _WEIGHTS), 0), 1)

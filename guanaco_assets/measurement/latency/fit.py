"""Fits one time, such as the latency, through all the levels, and says how far that fit may be off.

A level of two rounds says little alone. But latency follows the batch size smoothly, and neighbouring levels are about
as noisy as each other. So the logarithm of latency is fitted as a Gaussian process over that of the batch size.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from guanaco_assets.measurement.latency.level import Visit, mean_latency

Array = NDArray[np.float64]

_DRAWS = 1000
_GRID_POINTS = 40
# How much the curve's slope may change while the batch size grows e-fold. It goes from 0 to 1 as a server saturates.
_BEND = 0.5
# What a batch size may differ by from the smooth curve: a batch that is partly filled, or a machine that drifts.
_ROUGHNESS = 0.01
# Requests in a queue wait for the same services as the round before, so rounds vary less than independent ones would.
_OVERLAP = 1.5
_LEAST_VARIANCE = 1e-8


class Noise(NamedTuple):
    variance: float  # of the logarithm of one round's mean latency
    freedom: float  # the degrees of freedom of that estimate


class Fit(NamedTuple):
    """A logarithm at each batch size of a curve."""

    best: Array
    covariance: Array


class Series:
    def __init__(self, levels: Sequence[Visit], share: float | None = None, *, abrupt: bool = False) -> None:
        """`levels` has one for each batch size, in order. `share` asks for that percentile beside the mean.

        An `abrupt` time need not be smooth: the wait for a first token leaps at the size where the slots fill.
        """
        self.levels, self._abrupt = levels, abrupt
        measured = [level.batch_size for level in levels]
        between = np.geomspace(measured[0], 2 * measured[-1], _GRID_POINTS).round()
        self.sizes: Array = np.union1d(between, measured)  # It goes on past the table, for the interval's sake.
        self.measured = np.searchsorted(self.sizes, measured)
        self._latencies = [np.array([[one.latency for one in timings] for timings in level.rounds]) for level in levels]
        self._scatter = _scatter(levels)
        self._mean = self._fit_mean()
        self._tail = self._fit_tail(share) if share else None
        self.mean: Array = np.exp(self._mean.best)
        # The time that is held to the target.
        self.held: Array = self.mean * np.exp(self._tail.best) if self._tail else self.mean

    def noise(self, batch_size: float) -> Noise:
        return _pooled(self.levels, self._scatter, batch_size)

    def draws(self, near: float) -> tuple[Array, Array]:
        """Curves that the levels allow, one in each row: of the mean, and of what is held to the target."""
        chance = np.random.default_rng(0)  # The same levels give the same figures.
        freedom = self.noise(near).freedom
        # The noise is itself estimated, which makes the errors Student's.
        stretch = np.sqrt(freedom / chance.chisquare(freedom, (_DRAWS, 1))).clip(max=20)
        mean = self._mean.best + stretch * _errors(self._mean, 0)
        tail = self._tail.best + stretch * _errors(self._tail, 1) if self._tail else 0
        return np.exp(mean), np.exp(mean + tail)

    def narrowing(self, batch_size: int, rounds: float, at: NDArray[np.intp]) -> float:
        """By how much more rounds at one batch size would cut the variance of the curve, at these places of `sizes`."""
        place, covariance = int(np.searchsorted(self.sizes, batch_size)), self._mean.covariance
        doubt = covariance[place, place] + self.noise(batch_size).variance / rounds
        return float(np.mean(covariance[place, at] ** 2) / doubt)

    def _fit_mean(self) -> Fit:
        def kernel(early: Array, late: Array) -> Array:
            bend: Array = _BEND**2 * early**2 * (3 * late - early) / 6
            # Any height, any slope, a slope that wanders, and each size's own roughness.
            return 25 + early * late + bend + np.where(early == late, _ROUGHNESS**2, 0)

        values = np.log([one.mean() for one in self._latencies])
        errors = [self.noise(one.batch_size).variance / len(one.rounds) for one in self.levels]
        return self._fit(kernel, values, np.array(errors), slope=0.5)

    def _fit_tail(self, share: float) -> Fit:
        """The percentile over the mean. It has no trend to count on, so it is fitted as a random walk."""
        normal = float(ndtri(share))
        # For normal latencies, the variance of a sample's percentile beyond that of its mean.
        excess = share * (1 - share) * 2 * math.pi * math.exp(normal**2) - 1
        values, spreads, counts = map(np.array, zip(*(_tail_of(one, share) for one in self._latencies), strict=True))
        weights = np.array([_nearness(self.levels, level.batch_size) * (counts - 1) for level in self.levels])
        pooled = np.maximum(weights @ spreads / weights.sum(axis=1), _LEAST_VARIANCE)
        errors = excess * np.maximum(pooled, spreads) / counts
        return self._fit(lambda early, _: 1 + 0.5 * pooled.mean() * early, values, errors, slope=0)

    def _fit(self, kernel: Callable[[Array, Array], Array], values: Array, errors: Array, slope: float) -> Fit:
        places, seen = np.log(self.sizes / self.sizes[0]), self.measured
        prior = kernel(np.minimum.outer(places, places), np.maximum.outer(places, places))
        if self._abrupt:
            walked = _leaps(places, places[seen], values)
            prior = prior + np.minimum.outer(walked, walked)
        expected = values[0] + slope * places
        gain = np.linalg.solve(prior[np.ix_(seen, seen)] + np.diag(errors), prior[seen]).T
        return Fit(expected + gain @ (values - expected[seen]), prior - gain @ prior[seen])


def _leaps(places: Array, measured: Array, values: Array) -> Array:
    """The variance of a random walk that lets the whole change between two levels come anywhere between them."""
    return np.asarray(np.interp(places, measured, np.cumsum(np.diff(values, prepend=values[0]) ** 2)))


def noise_near(levels: Sequence[Visit], batch_size: float) -> Noise:
    return _pooled(levels, _scatter(levels), batch_size)


def _scatter(levels: Sequence[Visit]) -> Array:
    return np.array([np.log([mean_latency([timings]) for timings in one.rounds]).var(ddof=1) for one in levels])


def _pooled(levels: Sequence[Visit], scatter: Array, batch_size: float) -> Noise:
    """Over the levels, of which the nearest count most."""
    freedom = np.array([len(one.rounds) - 1 for one in levels])
    weights = freedom * _nearness(levels, batch_size)
    variance = _OVERLAP * float(weights @ scatter / weights.sum())
    return Noise(max(variance, _LEAST_VARIANCE), float(weights.sum() ** 2 / (weights**2 / freedom).sum()))


def _nearness(levels: Sequence[Visit], batch_size: float) -> Array:
    ratios = np.array([one.batch_size for one in levels]) / batch_size
    return np.asarray(np.minimum(ratios, 1 / ratios) ** 1.5)


def _tail_of(latencies: Array, share: float) -> tuple[float, float, float]:
    """Of one level, in logarithms: the percentile over the mean, the variance, and how many samples it is worth."""
    logs, rounds = np.log(latencies), len(latencies)
    between = logs.mean(axis=1).var(ddof=1)
    variance = between + logs.var(axis=1).mean()
    count = float(np.clip(rounds * variance / max(_OVERLAP * between, _LEAST_VARIANCE), rounds, logs.size))
    if count * (1 - share) < 1:  # Too few to have shown the percentile, so their spread stands in.
        return float(ndtri(share) * math.sqrt(variance) - variance / 2), variance, count
    # Where the percentile lies among so few, on average.
    rank = min((share * (count + 0.25) - 0.625) / (count - 1), 1)
    return float(np.quantile(logs, rank) - math.log(latencies.mean())), variance, count


def _errors(fit: Fit, stream: int) -> Array:
    variances, directions = np.linalg.eigh(fit.covariance)
    root = (directions * np.sqrt(variances.clip(min=0))) @ directions.T
    return np.asarray(_normals(stream, len(root)) @ root)


@cache
def _normals(stream: int, width: int) -> Array:
    half = np.random.default_rng(stream).standard_normal((_DRAWS // 2, width))
    return np.concatenate([half, -half])

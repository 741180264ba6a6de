"""Reads from the latency curve how many requests a second fit within a target, with an interval."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.measurement.latency.curve import Curve
from guanaco_assets.measurement.latency.fit import Array
from guanaco_assets.measurement.latency.level import Visit, measured_as, summarize_level
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, LatencyTarget, Measure
from guanaco_assets.submission.results import Capacity, samples_needed

_ENDS = (0.025, 0.975)
# Throughput is still rising if a doubling of the clients raises it by this much.
STILL_RISING = 1.15


class Crossing(NamedTuple):
    """Where each of several curves passes a limit."""

    batch_size: Array  # The first size if it starts beyond the limit, and the last if it never passes.
    rate: Array  # 0 if it starts beyond the limit.
    passed: NDArray[np.bool_]


def crossings(sizes: Array, means: Array, held: Array, seconds: float, near: float) -> Crossing:
    """Each row of `means` and `held` is one curve, taken as straight between its sizes.

    The search starts at the size `near`. More clients are never quicker, so doubt about far smaller sizes is no matter.
    """
    beyond, each, places = held > seconds, np.arange(len(held)), np.arange(len(sizes))
    start = np.where(~beyond & (sizes <= near), places, -1).max(axis=1)
    after = np.where(beyond & (places > start[:, None]), places, len(sizes)).min(axis=1)
    after = np.where(start < 0, 0, after)
    before, passed = np.maximum(after - 1, 0), after < len(sizes)
    after = np.minimum(after, len(sizes) - 1)
    rise = held[each, after] - held[each, before]
    part = np.divide(seconds - held[each, before], rise, out=np.zeros(len(held)), where=rise > 0)
    size = sizes[before] + part * (sizes[after] - sizes[before])
    mean = means[each, before] + part * (means[each, after] - means[each, before])
    return Crossing(size, np.where(start < 0, 0, size / mean), passed)  # Little's law.


def best_crossing(curve: Curve, seconds: float, *, of_mean: bool = False) -> tuple[float, float, bool]:
    """The batch size, the rate, and whether the limit was passed within the table. Nothing is extrapolated."""
    end = curve.measured[-1] + 1
    sizes, held = curve.sizes[:end], (curve.mean if of_mean else curve.held)[:end]
    first_within = sizes[np.argmax(held <= seconds)]
    size, rate, passed = crossings(sizes, curve.mean[None, :end], held[None], seconds, first_within)
    return float(size[0]), float(rate[0]), bool(passed[0])


def throughput_3p7s(curve: Curve) -> tuple[float | None, str | None]:
    """The figure, or the reason why the levels do not give it."""
    _, rate, passed = best_crossing(curve, DEFAULT_TARGET.seconds, of_mean=True)
    if rate and passed:
        return round(rate, 2), None
    word, place = ("already", 0) if passed else ("only", curve.measured[-1])
    return None, (
        f"{DEFAULT_TARGET.seconds} s is outside the measured range: mean latency is {word} "
        f"{curve.mean[place]:.2f} s at batch size {curve.sizes[place]:.0f}"
    )


def capacity_of(curve: Curve, target: LatencyTarget, room: int | None = None) -> Capacity:
    """`room` is how many requests the engine's slots hold, if that is known."""

    def unknown(reason: str) -> Capacity:
        return Capacity(target=str(target), requests_per_second=None, reason=reason)

    if curve.target != target:
        return unknown(_no_figure(curve))
    size, rate, passed = best_crossing(curve, target.seconds)
    (means, held), end = curve.draws(size), curve.measured[-1] + 1
    drawn = crossings(curve.sizes, means, held, target.seconds, size)
    # Only the upper end may rest on sizes beyond the table.
    within = crossings(curve.sizes[:end], means[:, :end], held[:, :end], target.seconds, size)
    low, high = (
        min(float(np.quantile(within.rate, _ENDS[0])), rate),
        max(float(np.quantile(drawn.rate, _ENDS[1])), rate),
    )
    # A load generator that fell behind had fewer requests out than it had clients.
    nearest = summarize_level(min(curve.levels, key=lambda level: abs(level.batch_size - size)))
    busy = nearest.achieved_concurrency / nearest.batch_size
    found: dict[str, Any] = {
        "requests_per_second": busy * rate,
        "low": busy * low,
        "high": busy * high,
        "batch_size": size,
    }
    first, samples = curve.levels[0].batch_size, sum(level.samples for level in curve.levels)

    if not rate and first > 1:
        return unknown(f"The table starts beyond the target, at batch size {first}. Measure smaller ones.")
    if target.share and high and samples < (needed := samples_needed(target.share)):
        return unknown(
            f"A {target.statistic} takes {needed} requests, and the table has {samples}. "
            "Raise GUANACO_PROFILE_SECONDS, or --samples if you gave it."
        )
    if not rate:
        reason = _alone(curve.limited.levels[0], target)
        return Capacity(target=str(target), **{**found, "batch_size": None}, reason=reason)
    slots = bool(room and _slots_are_the_limit(curve, means, size, room))
    if not passed or drawn.passed.mean() < _ENDS[1]:
        last = curve.levels[-1].batch_size
        reason = f"It may carry more: the table ends {'near' if passed else 'within'} the target, at batch size {last}."
        return Capacity(target=str(target), **{**found, "high": None}, limited_by_slots=slots, reason=reason)
    return Capacity(target=str(target), **found, limited_by_slots=slots)


def _no_figure(curve: Curve) -> str:
    if all(measured_as(level.rounds, Measure.TTFT) for level in curve.levels):
        why = "Replies arrive in one piece, as they do at a best-of above 1, so they have no tokens a second."
    else:
        why = "The server does not stream text with token counts, so its tokens cannot be timed."
    return f"{why} Set GUANACO_LATENCY_TARGET to a limit on whole replies, such as p90<=2."


def _alone(level: Visit, target: LatencyTarget) -> str:
    """`level` holds the times that the target limits."""
    if target.measure is Measure.TOKENS_PER_SECOND:
        return f"With one client, it writes {1 / level.mean:.1f} tokens a second."
    late = sum(timing.latency > target.seconds for timings in level.rounds for timing in timings)
    counted = f", and {late} of {level.samples} requests took over {target.seconds:g} s" if target.share else ""
    what = "the mean time to first token" if target.measure is Measure.TTFT else "mean latency"
    return f"With one client, {what} is {level.mean:.2f} s{counted}."


def _slots_are_the_limit(curve: Curve, means: Array, batch_size: float, room: int) -> bool:
    """Requests wait for a slot at the target, and the hardware was not yet saturated when the slots filled."""
    if batch_size <= room or room < 2 * curve.sizes[0]:
        return False
    half, full = np.searchsorted(curve.sizes, [room // 2, room])
    gains = (curve.sizes[full] / means[:, full]) / (curve.sizes[half] / means[:, half])
    return bool(np.quantile(gains, 0.1) >= STILL_RISING)

"""The decisions of a latency table, as pure functions of its levels: which batch size next, and for how long.

Short levels find where the target lies. The rest of the time goes to the sizes that narrow the capacity most.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from guanaco_assets.measurement.latency.capacity import STILL_RISING, best_crossing, capacity_of, crossings
from guanaco_assets.measurement.latency.curve import Curve
from guanaco_assets.measurement.latency.fit import Array
from guanaco_assets.measurement.latency.level import MIN_ROUNDS, Visit, by_size
from guanaco_assets.settings import Settings
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, Measure
from guanaco_assets.submission.results import TIME_SPENT, samples_needed

MIN_ROWS = 2
MIN_FILL_IN, MAX_FILL_IN = 2, 6
# The share of the budget that a level gets while the target is still being looked for.
SEARCH_SHARE = 1 / 30
# A level that the capacity does not need is measured only if it takes no more than this share.
CHEAP_SHARE = 1 / 15
# Growth aims this far past a limit, since falling just short costs one more slow level.
OVERSHOOT = 1.15
TARGET_PASSED = "the target was passed"
_LEAST_COST = 1 + MIN_ROUNDS  # in latencies: the ramp, and the rounds that count


class Level(NamedTuple):
    batch_size: int
    seconds: float
    filled_in: bool = False
    least_samples: int = 0  # which outrank every reason to stop


@dataclass(frozen=True)
class Plan:
    """Every method takes the visits so far, in the order in which they were made."""

    settings: Settings
    # What a person asks for by hand outranks the time budget.
    batches: Sequence[int] | None = None
    samples: int | None = None
    fill_in: int | None = None
    failed_at: int | None = None  # the smallest batch size at which requests failed

    def next_level(self, visits: Sequence[Visit], seconds_left: float) -> Level | None:
        if not visits:
            return self._given(visits, seconds_left) or Level(1, SEARCH_SHARE * self.settings.profile_seconds)
        curve = self.curve(visits)
        if self._growth_end(curve) is None:
            if self.batches:
                return self._given(visits, seconds_left)
            if size := self._affordable(visits, self._next_larger(curve), seconds_left):
                return Level(size, min(seconds_left, SEARCH_SHARE * self.settings.profile_seconds))
        return self._narrowing(visits, curve, seconds_left)

    def stop_reason(self, visits: Sequence[Visit]) -> str:
        """Why the table has no larger batch size."""
        return self._growth_end(self.curve(visits)) or TIME_SPENT

    def curve(self, visits: Sequence[Visit]) -> Curve:
        return Curve(by_size(visits), self.settings.target)

    @property
    def _ceiling(self) -> float:
        """The mean latency at which growth ends. A target above the default raises it, if it has to."""
        limit, target = self.settings.profile_max_latency_seconds, self.settings.target
        above = target.measure is Measure.LATENCY and target.seconds > DEFAULT_TARGET.seconds
        return max(limit, OVERSHOOT * target.seconds) if above else limit

    @property
    def _grows_to_ceiling(self) -> bool:
        """Levels beyond the target say little about it, so they are measured only with ample time, or on request."""
        usual = Settings.model_fields["profile_max_latency_seconds"].default
        return self._is_cheap(self._ceiling) or self.settings.profile_max_latency_seconds > usual

    @property
    def _by_hand(self) -> bool:
        return bool(self.batches) or self.samples is not None or self.fill_in is not None

    def _given(self, visits: Sequence[Visit], seconds_left: float) -> Level | None:
        """Larger sizes are slower, so they get more of the time."""
        if not (left := sorted(set(self.batches or ()) - {visit.batch_size for visit in visits})):
            return None
        seconds = seconds_left * left[0] / (sum(left) + (self.fill_in or 0) * left[-1])
        return Level(left[0], max(seconds, min(seconds_left, SEARCH_SHARE * self.settings.profile_seconds)))

    def _affordable(self, visits: Sequence[Visit], size: int, seconds_left: float) -> int | None:
        """That larger batch size, or a smaller step towards it, if there is time for it."""
        last = by_size(visits)[-1]
        if self.samples is not None:
            return size
        if last.mean <= self.settings.profile_max_latency_seconds:
            # Starting what half fits ends the table as near to the budget as whole levels can.
            fits = seconds_left >= _LEAST_COST * expected_latency(visits, size) / 2
            return size if fits or len(visits) < MIN_ROWS else None
        # Half of so slow a level is a large part of the budget, so its rounds must fit even if throughput is flat.
        most = math.floor(last.batch_size * seconds_left / (MIN_ROUNDS * last.mean))
        return min(size, most) if most >= min(size, 1.5 * last.batch_size) else None

    def _growth_end(self, curve: Curve) -> str | None:
        last = curve.levels[-1]
        if self.failed_at is not None:
            return f"requests failed at batch size {self.failed_at}"
        if self.batches:
            return None if self._given(curve.levels, 0) else "the given batch sizes were measured"
        may_end = len(curve.levels) >= MIN_ROWS and not _has_more_to_show(curve)
        if may_end and min(last.mean, curve.mean[curve.measured[-1]]) > self._ceiling:
            return f"mean latency passed {self._ceiling:g} s"
        if last.batch_size >= self.settings.profile_max_batch_size:
            return f"batch size {last.batch_size} reached"
        if may_end and self._headroom(curve) < 1 and not self._grows_to_ceiling:
            return TARGET_PASSED
        return None

    def _headroom(self, curve: Curve) -> float:
        """How many times slower the largest level would have to be, to pass both the target and a mean of 3.7 s."""
        last = curve.measured[-1]
        return float(max(curve.target.seconds / curve.held[last], DEFAULT_TARGET.seconds / curve.mean[last]))

    def _is_cheap(self, latency: float) -> bool:
        return self.samples is not None or _LEAST_COST * latency <= CHEAP_SHARE * self.settings.profile_seconds

    def _next_larger(self, curve: Curve) -> int:
        """Doubles. Where levels are costly it takes a longer step, or the shorter one that should pass the limit."""
        last, latency = curve.levels[-1].batch_size, float(curve.mean[curve.measured[-1]])
        if len(curve.levels) == 1:
            return min(2 * last, self.settings.profile_max_batch_size)
        goal = self._ceiling if self._grows_to_ceiling else min(self._ceiling, latency * self._headroom(curve))
        step = _step_to(curve, curve.mean, goal)
        if _has_more_to_show(curve):
            step = math.inf if _too_slow(curve) else max(step, _step_to(curve, curve.held, curve.target.seconds))
        longest = last if self._is_cheap(2 * latency) else 3 * last
        return min(last + max(math.ceil(min(step, longest)), 1), self.settings.profile_max_batch_size)

    def _narrowing(self, visits: Sequence[Visit], curve: Curve, seconds_left: float) -> Level | None:
        done, target = sum(visit.filled_in for visit in visits), curve.target
        owed = (self.fill_in if self.fill_in is not None else 0 if self.batches else MIN_FILL_IN) - done
        size, rate, passed = best_crossing(curve, target.seconds)
        found = capacity_of(curve, target)
        precise = found.high and found.high - (found.low or 0) <= 2 * self.settings.profile_precision * rate
        seconds = seconds_left / max(owed, 1)
        if found.high != 0 and (
            level := self._for_the_percentile(visits, target.share, round(size), seconds, seconds_left)
        ):
            return level
        if found.high == 0 or (owed <= 0 and (precise or done >= MAX_FILL_IN)):
            return None
        in_table = [int(one) for one in curve.sizes[: curve.measured[-1] + 1] if one < (self.failed_at or math.inf)]
        new = [one for one in in_table if one not in curve.sizes[curve.measured]] if rate and passed else []
        if self._by_hand and owed > 0 and new:
            return Level(min(new, key=lambda one: abs(one - size)), seconds, filled_in=True)

        if seconds < 2 * _LEAST_COST * expected_latency(visits, round(size)):
            seconds = seconds_left  # Too little to be worth a second ramp.
        cut_short = [one.batch_size for one in curve.levels if one.stop_reason == TIME_SPENT]
        candidates = [one for one in in_table if one in cut_short or (one in new and not self._by_hand)]
        choices = [[one for one in candidates if 0.5 <= one / size <= 2]]
        if self._barely_passed(curve):
            choices.insert(0, [self._next_larger(curve)])
        rounds = {one: seconds / expected_latency(visits, one) - 1 for some in choices for one in some}
        for some in choices:
            if fitting := {one: rounds[one] for one in some if rounds[one] >= MIN_ROUNDS - 0.5}:
                return Level(self._most_telling(curve, fitting, size), seconds, filled_in=True)
        return None

    def _for_the_percentile(
        self, visits: Sequence[Visit], share: float | None, size: int, seconds: float, seconds_left: float
    ) -> Level | None:
        """Without the samples that it takes there would be no capacity, so they may overrun the budget by half."""
        lacking = samples_needed(share) - sum(visit.samples for visit in visits) if share else 0
        cost = (1 + max(math.ceil(lacking / size), MIN_ROUNDS)) * expected_latency(visits, size)
        if lacking <= 0 or self.batches or self.samples is not None or size >= (self.failed_at or math.inf):
            return None
        return Level(size, seconds, True, lacking) if cost <= seconds_left + self.settings.profile_seconds / 2 else None

    def _barely_passed(self, curve: Curve) -> bool:
        """More rounds might then show that the table ends within the target after all, with no time left to go on."""
        may_grow = not self._by_hand and self._growth_end(curve) == TARGET_PASSED
        return may_grow and curve.held[curve.measured[-1]] < math.sqrt(OVERSHOOT) * curve.target.seconds

    def _most_telling(self, curve: Curve, rounds: Mapping[int, float], crossing: float) -> int:
        """Of these sizes, each with the rounds that it has time for, the one that says most about the crossing."""
        likely = crossings(curve.sizes, *curve.draws(crossing), curve.target.seconds, crossing).batch_size
        places = np.searchsorted(curve.sizes, likely.round()).clip(max=curve.measured[-1])

        def gain(size: int) -> float:
            allowed = min(rounds[size], self.settings.profile_max_samples / size)
            return curve.limited.narrowing(size, max(allowed, MIN_ROUNDS), places)

        return max(rounds, key=gain)


def _too_slow(curve: Curve) -> bool:
    """Even the average request of the smallest level clearly misses the target."""
    return bool(curve.limited.mean[0] > OVERSHOOT * curve.target.seconds)


def _has_more_to_show(curve: Curve) -> bool:
    """Whether larger sizes are worth measuring, however long their replies take. It needs two levels."""
    before, last = curve.measured[-2:]
    growth = curve.sizes[last] / curve.sizes[before]
    rising = bool(growth * curve.mean[before] / curve.mean[last] >= STILL_RISING ** math.log2(growth))
    if _too_slow(curve):
        return rising  # All that it can be told is its best throughput.
    if curve.target.measure is Measure.LATENCY or curve.held[last] > curve.target.seconds:
        return False
    # Once the slots are full, more clients only wait longer, and each still gets its tokens as fast.
    return rising or curve.target.measure is Measure.TTFT


def _step_to(curve: Curve, times: Array, goal: float) -> float:
    """How many more clients should take these times past the goal, by the slope between the last two levels."""
    before, last = curve.measured[-2:]
    rise = (times[last] - times[before]) / (curve.sizes[last] - curve.sizes[before])
    return float((OVERSHOOT * goal - times[last]) / rise) if rise > 0 else math.inf


def expected_latency(visits: Sequence[Visit], batch_size: int) -> float:
    """Beyond the table it assumes the worst: that throughput rises no further."""
    levels = by_size(visits)
    if batch_size > levels[-1].batch_size:
        return levels[-1].mean * batch_size / levels[-1].batch_size
    return float(np.interp(batch_size, [one.batch_size for one in levels], [one.mean for one in levels]))

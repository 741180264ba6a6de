"""The decisions of a latency table, as pure functions of its rows: which batch size next, for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from guanaco_assets.measurement.latency_level import MIN_ROUNDS
from guanaco_assets.measurement.results import TARGET_LATENCY_SECONDS, LatencyRow
from guanaco_assets.settings import Settings

MIN_ROWS = 2
DEFAULT_FILL_IN = 2
# However slow the levels to come, a fast one gets this much of the budget: enough to be precise.
MIN_TIME_SHARE = 1 / 30


class Level(NamedTuple):
    batch_size: int
    filled_in: bool = False


@dataclass(frozen=True)
class Plan:
    """Every method takes the rows so far, sorted by batch size."""

    settings: Settings
    # What a person asks for by hand outranks the time budget.
    batches: Sequence[int] | None = None
    samples: int | None = None
    fill_in: int | None = None
    failed_at: int | None = None  # the smallest batch size at which requests failed

    def next_level(self, rows: Sequence[LatencyRow], seconds_left: float) -> Level | None:
        if self._growth_end(rows) is None:
            level = Level(self._next_larger(rows))
            by_hand = bool(self.batches)
        elif self._fills_left(rows) and (size := self._nearest_unmeasured(rows)):
            level = Level(size, filled_in=True)
            by_hand = self.fill_in is not None
        else:
            return None
        if by_hand or self.samples is not None or len(rows) < MIN_ROWS:
            return level
        least_cost = (1 + MIN_ROUNDS) * expected_latency(rows, level.batch_size)
        # Starting what half fits ends the table as near to the budget as whole levels can.
        return level if seconds_left >= least_cost / 2 else None

    def stop_reason(self, rows: Sequence[LatencyRow]) -> str:
        """Why the table has no larger batch size."""
        return self._growth_end(rows) or "time spent"

    def time_share(self, rows: Sequence[LatencyRow], level: Level, latency: float, seconds_left: float) -> float:
        """Divides the time left by latency, so that this level and those to come get equally many rounds."""
        larger = [] if level.filled_in else self._sizes_to_come(level.batch_size, latency)
        later = sum(latency * size / level.batch_size for size in larger)
        if (rows[0].latency_mean if rows else latency) < TARGET_LATENCY_SECONDS:
            sizes = {*_sizes(rows), level.batch_size, *larger}
            gaps = max(sizes) - min(sizes) + 1 - len(sizes)
            later += min(gaps, self._fills_left(rows) - level.filled_in) * TARGET_LATENCY_SECONDS
        share = seconds_left * latency / (latency + later)
        return max(share, min(seconds_left, MIN_TIME_SHARE * self.settings.profile_seconds))

    def _sizes_to_come(self, batch_size: int, latency: float) -> list[int]:
        """The larger levels to keep time for, if latency grows in proportion from here."""
        if self.batches:
            return [size for size in self.batches if size > batch_size]
        sizes = [batch_size]
        while sizes[-1] < self.settings.profile_max_batch_size and (
            sizes[-1] == 1 or latency * sizes[-1] / batch_size <= self.settings.profile_max_latency_seconds
        ):
            sizes.append(2 * sizes[-1])
        return sizes[1:]

    def _growth_end(self, rows: Sequence[LatencyRow]) -> str | None:
        if self.failed_at is not None:
            return f"requests failed at batch size {self.failed_at}"
        if self.batches:
            return None if set(self.batches) - _sizes(rows) else "the given batch sizes were measured"
        limit = self.settings.profile_max_latency_seconds
        if len(rows) >= MIN_ROWS and rows[-1].latency_mean > limit:
            return f"mean latency passed {limit:g} s"
        if rows and rows[-1].batch_size >= self.settings.profile_max_batch_size:
            return f"batch size {rows[-1].batch_size} reached"
        return None

    def _next_larger(self, rows: Sequence[LatencyRow]) -> int:
        """Doubles, unless less should do to pass the latency limit: slow levels are the costly ones."""
        if self.batches:
            return min(set(self.batches) - _sizes(rows))
        if not rows:
            return 1
        last = rows[-1]
        size = min(2 * last.batch_size, self.settings.profile_max_batch_size)
        if len(rows) > 1 and (rise := last.latency_mean - rows[-2].latency_mean) > 0:
            # Aims a tenth past the limit, since falling just short costs one more slow level.
            headroom = 1.1 * self.settings.profile_max_latency_seconds - last.latency_mean
            size = min(size, last.batch_size + math.ceil(headroom / rise * (last.batch_size - rows[-2].batch_size)))
        return size

    def _fills_left(self, rows: Sequence[LatencyRow]) -> int:
        default = 0 if self.batches else DEFAULT_FILL_IN
        wanted = default if self.fill_in is None else self.fill_in
        return max(0, wanted - sum(row.filled_in for row in rows))

    def _nearest_unmeasured(self, rows: Sequence[LatencyRow]) -> int | None:
        crossing = batch_size_at_target(rows)
        if crossing is None:
            return None
        end = min(rows[-1].batch_size, self.failed_at or rows[-1].batch_size)
        unmeasured = sorted(set(range(rows[0].batch_size, end)) - _sizes(rows))
        return min(unmeasured, key=lambda size: abs(size - crossing), default=None)


def expected_latency(rows: Sequence[LatencyRow], batch_size: int) -> float:
    """Beyond the table it assumes the worst: that throughput rises no further."""
    if batch_size > rows[-1].batch_size:
        return rows[-1].latency_mean * batch_size / rows[-1].batch_size
    return float(np.interp(batch_size, [row.batch_size for row in rows], [row.latency_mean for row in rows]))


def batch_size_at_target(rows: Sequence[LatencyRow]) -> float | None:
    """Where mean latency first crosses 3.7 s, interpolated between the rows on either side."""
    if not rows or rows[0].latency_mean > TARGET_LATENCY_SECONDS:
        return None
    if rows[0].latency_mean == TARGET_LATENCY_SECONDS:
        return rows[0].batch_size
    for below, above in pairwise(rows):
        if above.latency_mean >= TARGET_LATENCY_SECONDS:
            latencies, sizes = (below.latency_mean, above.latency_mean), (below.batch_size, above.batch_size)
            return float(np.interp(TARGET_LATENCY_SECONDS, latencies, sizes))
    return None


def throughput_at_target(rows: Sequence[LatencyRow]) -> tuple[float | None, str | None]:
    """`throughput_3p7s`, or the reason why the rows do not give it."""
    crossing = batch_size_at_target(rows)
    if crossing is not None:
        return round(crossing / TARGET_LATENCY_SECONDS, 2), None
    word, row = ("already", rows[0]) if rows[0].latency_mean > TARGET_LATENCY_SECONDS else ("only", rows[-1])
    return None, (
        f"{TARGET_LATENCY_SECONDS} s is outside the measured range: mean latency is {word} "
        f"{row.latency_mean:.2f} s at batch size {row.batch_size}"
    )


def _sizes(rows: Sequence[LatencyRow]) -> set[int]:
    return {row.batch_size for row in rows}

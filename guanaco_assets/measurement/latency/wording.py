"""What a person is shown of a latency table: the same in the commands, in Dagster and on the pages."""

import math
from collections.abc import Iterator
from typing import Any

from guanaco_assets.figures import money
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, parse_target
from guanaco_assets.submission.record import PricedCapacity, Record
from guanaco_assets.submission.results import (
    Capacity,
    LatencyProfile,
    LatencyRow,
    Percentile,
    StressRound,
    samples_needed,
)

# With fewer, a level's own interval is mostly doubt about its noise, and can be wider than its mean.
_ROUNDS_FOR_AN_ERROR = 4
_SHOWN_PERCENTILES: tuple[Percentile, ...] = ("50", "90", "99")
TOO_FEW = "\N{EN DASH}"


def shown_rows(table: LatencyProfile) -> list[dict[str, Any]]:
    """The rows, with None for each figure that its samples cannot carry."""
    return [_shown(row) for row in table.latencies]


def _shown(row: LatencyRow) -> dict[str, Any]:
    carried = {
        "latency_mean_error": row.samples >= _ROUNDS_FOR_AN_ERROR * row.batch_size,
        "latency_p50": row.samples >= samples_needed(0.5),
        "latency_p90": row.samples >= samples_needed(0.9),
    }
    return {name: value if carried.get(name, True) else None for name, value in vars(row).items()}


def stress_timings(one_round: StressRound) -> dict[str, float]:
    """Seconds by name, with only the percentiles that the round's requests carry."""
    ranks = [rank for rank in _SHOWN_PERCENTILES if one_round.requests >= samples_needed(int(rank) / 100)]
    percentiles = {f"p{rank}": one_round.percentiles[rank] for rank in ranks}
    return {"mean": one_round.mean, **percentiles, "slowest": max(one_round.latencies)}


def rate_text(rate: float) -> str:
    """To two decimals, or to two digits if that is finer."""
    return f"{rate:.{max(2, 1 - math.floor(math.log10(rate)))}f}" if rate else "0"


def target_text(target: str) -> str:
    statistic, seconds = parse_target(target)
    return f"a {statistic} latency of {seconds:g} s"


def capacity_figure(capacity: Capacity) -> str:
    """For a tile or a cell."""
    if (rate := capacity.requests_per_second) is None:
        return "not known"
    if not rate:
        return "probably too slow" if capacity.high else "too slow"
    return rate_text(rate)


def capacity_cell(record: Record) -> str:
    """For a list of models. Empty for one that has no table."""
    if not (record.capacity and record.latency_profile):
        return ""
    return capacity_figure(record.capacity) + ", disturbed" * bool(record.latency_profile.disturbed)


def capacity_line(capacity: Capacity) -> str:
    rate, high = capacity.requests_per_second, capacity.high
    target = target_text(capacity.target)
    if rate is None:
        return f"No capacity is known within {target}"
    if not rate and high:
        return f"Probably too slow for {target}; at best {rate_text(high)} requests a second"
    if not rate:
        return f"Too slow for {target}"
    return f"{rate_text(rate)} requests a second {capacity_scope(capacity)}"


def capacity_scope(capacity: Capacity) -> str:
    """What follows the figure: the target, and the interval."""
    low, high, target = capacity.low, capacity.high, target_text(capacity.target)
    if not capacity.requests_per_second:
        return f"for {target}"
    if low is None:
        return f"within {target}"
    return f"within {target}, 95% interval {rate_text(low)} {'or more' if high is None else f'to {rate_text(high)}'}"


def table_notes(table: LatencyProfile) -> Iterator[str]:
    """What to know beside the capacity, in sentences. That other load disturbed the table is shown apart."""
    capacity = table.capacity
    rate = capacity.requests_per_second
    if capacity.reason:
        yield capacity.reason
    if rate and capacity.low == 0:
        yield "Even one client is close to the target, so it may be too slow for it."
    if capacity.limited_by_slots:
        yield (
            "The engine's slots set this limit: throughput was still rising when they filled. "
            "Raise GUANACO_ENGINE_SLOTS, and profile it again."
        )
    if rate and isinstance(capacity, PricedCapacity) and (cost := capacity.cost_per_1000):
        ends = [money(cost * rate / end) for end in (capacity.high, capacity.low) if end]
        interval = f" ({' to '.join(ends)})" if ends[1:] else ""
        yield f"1,000 replies cost {money(cost)}{interval}, if the endpoint is kept that busy."
    if capacity.target != str(DEFAULT_TARGET) and table.throughput_3p7s:
        yield f"At a mean latency of 3.7 s it answers roughly {table.throughput_3p7s:.2f} requests a second."

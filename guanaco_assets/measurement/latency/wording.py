"""What a person is shown of a latency table: the same in the commands, in Dagster and on the pages."""

import math
from collections.abc import Iterator

from guanaco_assets.figures import money
from guanaco_assets.measurement.latency.rows import was_streamed
from guanaco_assets.settings.latency_target import DEFAULT_TARGET, Measure, parse_target
from guanaco_assets.submission.record import Costs, OutsideTarget, PricedProfile, Record
from guanaco_assets.submission.results import (
    SAMPLE_REPLIES,
    TIME_SPENT,
    Capacity,
    LatencyProfile,
    Percentile,
    StressRound,
    Workload,
    samples_needed,
)

_SHOWN_PERCENTILES: tuple[Percentile, ...] = ("50", "90", "99")


def stress_timings(one_round: StressRound) -> dict[str, float]:
    """Seconds by name, with only the percentiles that the round's requests carry."""
    ranks = [rank for rank in _SHOWN_PERCENTILES if one_round.requests >= samples_needed(int(rank) / 100)]
    percentiles = {f"p{rank}": one_round.percentiles[rank] for rank in ranks}
    return {"mean": one_round.mean, **percentiles, "slowest": max(one_round.latencies)}


def rate_text(rate: float) -> str:
    """To two decimals, or to two digits if that is finer."""
    return f"{rate:.{max(2, 1 - math.floor(math.log10(rate)))}f}" if rate else "0"


def target_text(target: str) -> str:
    statistic, limit, measure = parse_target(target)
    if measure is Measure.TOKENS_PER_SECOND:
        return f"a floor of {limit:g} tokens a second for each client"
    return f"a {statistic} {'time to first token' if measure is Measure.TTFT else 'latency'} of {limit:g} s"


def lengths_text(workload: Workload) -> str:
    return f"{workload.input_tokens} tokens in, {workload.output_tokens} out, best of {workload.best_of}"


def workload_text(workload: Workload) -> str:
    """The lengths, and where they come from."""
    if workload.source != SAMPLE_REPLIES:
        return f"{lengths_text(workload)} (from the settings)"
    origin = f"the means of {workload.replies:,} sample {'reply' if workload.replies == 1 else 'replies'}"
    if workload.spread:
        prompts, outputs = (f"{min(counts)} to {max(counts)}" for counts in zip(*workload.spread, strict=True))
        origin += f"; requests follow their spread, {prompts} in and {outputs} out"
    return f"{lengths_text(workload)} ({origin})"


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
    workload = record.latency_profile.workload
    # Such models are each measured at their own lengths, which a bare figure in a list would hide.
    length = f" at {workload.output_tokens} tokens" * (workload.source == SAMPLE_REPLIES)
    return capacity_figure(record.capacity) + length + ", disturbed" * bool(record.latency_profile.disturbed)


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


def table_notes(table: PricedProfile) -> Iterator[str]:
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
    if rate and (cost := capacity.cost_per_1000):
        ends = [money(cost * rate / end) for end in (capacity.high, capacity.low) if end]
        yield _cost_sentence(capacity, f" ({' to '.join(ends)})" if ends[1:] else "")
    if capacity.outside_target:
        yield from outside_target_notes(capacity.outside_target)
        yield from _advice_when_too_slow(table, capacity.outside_target)
    if capacity.target != str(DEFAULT_TARGET) and table.throughput_3p7s:
        yield f"At a mean latency of 3.7 s it answers roughly {table.throughput_3p7s:.2f} requests a second."


def _cost_sentence(costs: Costs, interval: str = "", opening: str = "") -> str:
    replies, tokens = money(costs.cost_per_1000 or 0), money(costs.cost_per_million_tokens or 0)
    return (
        f"{opening}1,000 replies cost {replies}{interval} and a million output tokens {tokens}, "
        "if the endpoint is kept that busy."
    )


def outside_target_notes(best: OutsideTarget) -> Iterator[str]:
    yield (
        f"Outside the target, the best level measured is batch size {best.batch_size}: "
        f"{rate_text(best.requests_per_second)} requests and {best.output_tokens_per_second:,.1f} output tokens a "
        f"second, at a mean latency of {best.latency_mean:.2f} s."
    )
    if best.cost_per_1000:
        yield _cost_sentence(best, opening="There, outside the target, ")


def _advice_when_too_slow(table: LatencyProfile, best: OutsideTarget) -> Iterator[str]:
    if table.stop_reason == TIME_SPENT and best.batch_size == table.latencies[-1].batch_size:
        yield "More clients may do better, but the time ran out. Raise GUANACO_PROFILE_SECONDS to measure them."
    # One client meets this target with room to spare. It is on the mean, which needs few of these slow requests.
    ttft = table.latencies[0].ttft_mean
    if ttft and was_streamed(table) and parse_target(table.capacity.target).measure is Measure.LATENCY:
        yield (
            "Long replies are better held to the time to their first token, as with "
            f"GUANACO_LATENCY_TARGET='ttft_mean<={math.ceil(4 * ttft) / 2:g}'."
        )

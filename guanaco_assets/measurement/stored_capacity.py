"""Reads a capacity from stored latency tables, which may be for another target, or from an earlier release."""

from collections.abc import Mapping, Sequence
from typing import Any

from guanaco_assets.measurement.results import Capacity
from guanaco_assets.settings.latency_target import DEFAULT_TARGET

_MEND = "`guanaco reprofile` measures it again"


def capacity_for(target: str, tables: Sequence[Mapping[str, Any]]) -> Capacity:
    """From the latest table that was measured for `target`. `tables` is oldest first, and not empty."""
    for table in reversed(tables):
        if _target_of(table) == target:
            return own_capacity(table)
    reason = f"The table was measured for {_target_of(tables[-1])}; {_MEND}."
    return Capacity(target=target, requests_per_second=None, reason=reason)


def own_capacity(table: Mapping[str, Any]) -> Capacity:
    """For the target that the table was measured for."""
    return Capacity.model_validate(table["capacity"]) if table.get("capacity") else _before_intervals(table)


def _target_of(table: Mapping[str, Any]) -> str:
    return str((table.get("capacity") or {}).get("target", DEFAULT_TARGET))


def _before_intervals(table: Mapping[str, Any]) -> Capacity:
    rate, reason = table["throughput_3p7s"], f"The table is from an earlier release, and has no interval; {_MEND}."
    if rate is None:
        rows = table["latencies"]
        if rows[0]["latency_mean"] > DEFAULT_TARGET.seconds:
            rate, reason = 0, f"Mean latency is {rows[0]['latency_mean']:.2f} s at batch size {rows[0]['batch_size']}."
        else:
            rate = rows[-1]["throughput"]
            reason = f"It may carry more: the table ends within the target. {reason}"
    return Capacity(target=str(DEFAULT_TARGET), requests_per_second=rate, reason=reason)

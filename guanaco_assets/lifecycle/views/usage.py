"""Totals hardware hours. A lease counts from its grant until its hardware was confirmed gone."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from guanaco_assets.registry.leases import HardwareUse

Grouping = Literal["developer", "submission", "stage"]


def usage_rows(uses: Iterable[HardwareUse], by: Grouping) -> list[dict[str, Any]]:
    """Totals the hours of each group. Hours on different hardware are never added together."""
    groups: defaultdict[tuple[str, str], list[HardwareUse]] = defaultdict(list)
    for use in uses:
        name = {"developer": use.developer_uid, "submission": use.submission_id, "stage": use.purpose}[by]
        groups[name, use.hardware["name"]].append(use)
    rows = [
        {
            by: name,
            "hardware": hardware,
            "hours": sum(use.seconds for use in group) / 3600,
            "gpu_hours": sum(use.seconds * sum(use.hardware["gpu_counts"].values()) for use in group) / 3600,
            "leases": len(group),
        }
        for (name, hardware), group in groups.items()
    ]
    return sorted(rows, key=lambda row: row["hours"], reverse=True)

"""Totals hardware hours, and their cost at today's prices.

A lease counts from its grant until its hardware was confirmed gone.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from guanaco_assets.registry.leases import HardwareUse
from guanaco_assets.settings import Settings

Grouping = Literal["developer", "submission", "stage"]


def usage_rows(uses: Iterable[HardwareUse], by: Grouping, settings: Settings) -> list[dict[str, Any]]:
    """Totals the hours of each group. Hours on different hardware are never added together."""
    groups: defaultdict[tuple[str, str], list[HardwareUse]] = defaultdict(list)
    for use in uses:
        name = {"developer": use.developer_uid, "submission": use.submission_id, "stage": use.purpose}[by]
        groups[name, use.hardware["name"]].append(use)
    rows: list[dict[str, Any]] = [
        {
            by: name,
            "hardware": hardware,
            "hours": sum(use.seconds for use in group) / 3600,
            "gpu_hours": sum(use.seconds * sum(use.hardware["gpu_counts"].values()) for use in group) / 3600,
            "leases": len(group),
        }
        for (name, hardware), group in groups.items()
    ]
    for row in rows:
        price = settings.price_of(row["hardware"])
        row["cost"] = None if price is None else price * row["hours"]
    return sorted(rows, key=lambda row: row["hours"], reverse=True)

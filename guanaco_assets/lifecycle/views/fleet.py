"""Says which model has which status, what holds hardware now, and what the hardware has cost so far."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from textwrap import shorten
from typing import Any, Literal

from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.registry.evaluations import asset_of
from guanaco_assets.registry.leases import HardwareUse, Kind, Lease
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

Grouping = Literal["developer", "submission", "stage"]
# Dagster stores the table at every change, so it holds the head of the queue and the latest of the finished.
_SHOWN = {Status.DEPLOYED: 500, Status.PENDING: 50, Status.INACTIVE: 50, Status.FAILED: 20, Status.TORNDOWN: 20}
_ERROR_CHARACTERS = 300


@dataclass(frozen=True)
class Fleet:
    places: list[dict[str, str]]
    live: int
    temporary: int
    statuses: dict[str, int]


def read_fleet(registry: Transaction) -> Fleet:
    leases = [lease for lease in registry.leases.unreleased() if lease.kind in (Kind.ENDPOINT, Kind.TASK)]
    return Fleet(
        places=[_place(lease) for lease in leases],
        live=sum(lease.kind is Kind.ENDPOINT for lease in leases),
        temporary=sum(lease.kind is Kind.TASK and lease.granted_at is not None for lease in leases),
        statuses={status.value: count for status, count in registry.submissions.counts().items()},
    )


def status_rows(installation: Installation, registry: Transaction) -> list[dict[str, str]]:
    leases, shown = registry.leases.unreleased(), []
    for status, limit in _SHOWN.items():
        in_order = registry.submissions.longest_in if status is Status.PENDING else registry.submissions.latest_in
        shown += in_order(status, limit)
    ids = [submission.id for submission in shown]
    reasons, failures = reasons_of(registry, ids), _failed_evaluations(registry, ids)
    return [
        {
            "id": submission.id,
            "status": submission.status.value,
            "stage": _without_progress(stage_of(installation, registry, submission, leases, probe=False) or ""),
            "reason": reasons.get(submission.id, ""),
            "failed_evaluations": failures.get(submission.id, ""),
        }
        for submission in shown
    ]


def _failed_evaluations(registry: Transaction, submission_ids: Collection[str]) -> dict[str, str]:
    """Those that failed together, as for want of replies, share their error."""
    found: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, kind), error in registry.measurements.latest_failures(submission_ids).items():
        found[name][shorten(error, _ERROR_CHARACTERS, placeholder="…")].append(asset_of(kind))
    return {
        name: "; ".join(f"{', '.join(assets)}: {error}" for error, assets in by_error.items())
        for name, by_error in found.items()
    }


def reasons_of(registry: Transaction, submission_ids: Collection[str]) -> dict[str, str]:
    """Why each has its status, with the leaderboard's evidence if that retired it."""
    reasons = registry.submissions.reasons(submission_ids)
    for name, decisions in registry.retirements.during(registry.competitors.stints(list(submission_ids))).items():
        if not decisions[-1].dry_run and decisions[-1].reason == reasons.get(name):
            reasons[name] += f". {decisions[-1].explanation}"
    return reasons


def _without_progress(stage: str) -> str:
    """A count that changes every second would be out of date when read, and would add an event at every tick."""
    notes = (note.partition(": ") for note in stage.split("; "))
    return "; ".join(f"{doing}: {detail}" if detail.startswith("waiting") else doing for doing, _, detail in notes)


def _place(lease: Lease) -> dict[str, str]:
    return {
        "submission": lease.submission_id or "",
        "purpose": lease.purpose,
        "state": "being removed" if not lease.in_force else "held" if lease.granted_at else "waiting",
        "since": timestamp(lease.granted_at or lease.requested_at),
        "url": lease.url or "",
    }


def usage_rows(uses: Iterable[HardwareUse], by: Grouping, settings: Settings) -> list[dict[str, Any]]:
    """A lease counts from its grant until its hardware was confirmed gone. Different hardware is totalled apart."""
    groups: defaultdict[tuple[str, str], list[HardwareUse]] = defaultdict(list)
    for use in uses:
        name = {"developer": use.developer_uid, "submission": use.submission_id, "stage": use.purpose}[by]
        groups[name, use.hardware["name"]].append(use)
    rows: list[dict[str, Any]] = []
    for (name, hardware), group in groups.items():
        hours, price = sum(use.seconds for use in group) / 3600, settings.price_of(hardware)
        gpu_hours = sum(use.seconds * sum(use.hardware["gpu_counts"].values()) for use in group) / 3600
        totals = {"hours": hours, "gpu_hours": gpu_hours, "leases": len(group)}
        rows.append({by: name, "hardware": hardware, **totals, "cost": None if price is None else price * hours})
    return sorted(rows, key=lambda row: row["hours"], reverse=True)

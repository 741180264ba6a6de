"""What holds hardware now, and what waits for it."""

from dataclasses import dataclass

from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.registry.leases import Kind, Lease
from guanaco_assets.registry.registry import Transaction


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


def _place(lease: Lease) -> dict[str, str]:
    return {
        "submission": lease.submission_id or "",
        "purpose": lease.purpose.value,
        "state": "being removed" if not lease.in_force else "held" if lease.granted_at else "waiting",
        "since": timestamp(lease.granted_at or lease.requested_at),
        "url": lease.url or "",
    }

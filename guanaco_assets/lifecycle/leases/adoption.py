"""Lets a quantize Job on a cluster outlast the try that started it, so that the next need not begin again.

After a fault the Job's lease stays with its run. After a kill or an eviction it has no holder, and expires unless
adopted.
"""

from collections.abc import Iterable

from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings


def adoptable(lease: Lease, settings: Settings) -> bool:
    started = lease.kind is Kind.TASK and lease.purpose == Purpose.QUANTIZE and lease.needs_sweep
    return settings.backend.runs_jobs and started and lease.in_force


def orphan(registry: Transaction, job: Lease, settings: Settings) -> None:
    registry.leases.update(job, holder_id=None, expires_at=registry.now + settings.adopt_seconds)


def orphans(leases: Iterable[Lease]) -> list[Lease]:
    return [task for task in of_kind(leases, Kind.TASK) if task.holder_id is None and task.expires_at and task.in_force]


def adopt(registry: Transaction, job: Lease, holder: Lease) -> bool:
    """Makes the holder the owner of a running Job. False if the Job's lease has ended meanwhile."""
    return registry.leases.update(job, holder_id=holder.id, expires_at=None)

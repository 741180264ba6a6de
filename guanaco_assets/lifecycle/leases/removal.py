"""What becomes of a worker whose try has ended: it is removed and its lease released, or it is adopted.

A quantize Job on a cluster outlasts its try, so that the next need not begin again. After a fault its lease stays with
its run. After a kill or an eviction it has no holder, and expires unless adopted.
"""

import shutil
import time
from collections.abc import Iterable

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings


def begin_removal(installation: Installation, lease: Lease) -> bool:
    """Tells a lease's worker to end, without waiting. True if it is gone and the lease is now released."""
    if lease.kind in (Kind.TASK, Kind.ENDPOINT):
        installation.require_own_site([lease])
        if not installation.serving.remove(lease.id):
            return False
        shutil.rmtree(installation.scratch / lease.id, ignore_errors=True)
    with installation.registry.write() as registry:
        registry.leases.release(lease)
    return True


def remove(installation: Installation, leases: Iterable[Lease]) -> None:
    settings = installation.settings
    deadline = time.monotonic() + settings.removal_seconds
    remaining = list(leases)
    while remaining := [lease for lease in remaining if not begin_removal(installation, lease)]:
        if time.monotonic() > deadline:
            held = ", ".join(f"{one.id} ({installation.serving.why_not_gone(one.id)})" for one in remaining)
            raise TransientError(f"Still there {settings.removal_seconds:g} s after being told to end: {held}.")
        time.sleep(0.05 if settings.backend.answers_at_once else 0.5)


def sweep_store(installation: Installation) -> list[Lease]:
    """Deletes the partial uploads of quantize jobs that have ended. Returns those jobs."""
    with installation.registry.read() as registry:
        jobs = registry.leases.unswept()
    for job in jobs:
        assert job.weights_key
        installation.store.discard(job.weights_key, job.id)
        with installation.registry.write() as registry:
            registry.leases.mark_swept(job)
    return jobs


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

"""Waits for a turn on the hardware, and holds it while a task such as quantizing or profiling runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from guanaco_assets.errors import GuanacoError, LeaseLostError, RefusedError, SkippedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority, blockers, endpoint_of, name_holders, of_kind
from guanaco_assets.lifecycle.leases.removal import adopt, adoptable, orphans, remove
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.reaper import reap_now
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.outages import OutageError
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import DONE, Kind, Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.serving.backend import ClusterUnavailableError, DisruptedError

_POLL_SECONDS = 0.25
_SECOND_PLACE = max(Priority) + 1  # Those in line may be waiting for the first, so a second goes ahead of them all.
_WITHOUT_THE_LIVE_ENDPOINT = (Purpose.QUANTIZE, Purpose.PROFILE, Purpose.JUDGE)


class _InUse(threading.local):
    """The places whose `with` block this thread is in. To wait for one of them would be to wait for ever."""

    def __init__(self) -> None:
        self.places: list[Lease] = []


_in_use = _InUse()


@contextmanager
def temporary_place(
    step: Step,
    purpose: Purpose,
    *,
    own_hardware: bool,
    hardware: str | None = None,
    weights_key: str | None = None,
    held: Lease | None = None,
    outlasts: bool = False,
) -> Iterator[Lease]:
    """Waits for a place, and gives it back after the block. On one machine a measurement has the machine to itself.

    `hardware` is for a worker that does not run where its purpose would have it.
    With `outlasts`, the holder keeps the place after a block that ends well. A later block names it in `held`.
    """
    on = (hardware or _hardware_for(step, purpose)) if own_hardware else None
    task = held or _adopted_job(step, weights_key) or _join_the_line(step, purpose, on, weights_key)
    keep, in_use = False, _in_use.places
    is_job = step.settings.backend.runs_jobs and purpose is Purpose.QUANTIZE
    try:
        if task.granted_at is None:
            _wait_for_turn(step, task)
        in_use.append(replace(task, granted_at=task.requested_at, exclusive=False))
        yield task
        keep = outlasts
    except (ClusterUnavailableError, RegistryUnavailableError):
        # The Job is none the worse for it, and works on for the retry to adopt.
        keep = is_job
        raise
    except (OutageError, LeaseLostError, SkippedError):
        raise
    except Exception:
        raise_if_disrupted(step, task)
        raise
    except BaseException:
        # The run was told to stop. Only its holder learns whether by a person, or because its Pod is evicted.
        keep = step.holder.interrupted = is_job
        raise
    finally:
        in_use[:] = [place for place in in_use if place.id != task.id]
        if not keep:
            leave_place(step.installation, task)


def leave_place(installation: Installation, task: Lease) -> None:
    """Removes a task's worker and frees its place. What cannot go now is left to the holder, or to the reaper."""
    # The worker goes first, so that it goes even when the registry is out of reach.
    with suppress(GuanacoError):
        installation.serving.remove(task.id)
    with suppress(GuanacoError):
        give_back(installation, task)


def give_back(installation: Installation, lease: Lease) -> None:
    with installation.registry.write() as registry:
        registry.leases.end([lease], DONE)
    remove(installation, [lease])


def _adopted_job(step: Step, weights_key: str | None) -> Lease | None:
    """Of the tasks that earlier tries left, takes over a Job still making these weights, and gives back the rest."""
    with step.read() as registry:
        tasks = of_kind(registry.leases.unreleased(), Kind.TASK)
    left = [task for task in tasks if task.holder_id == step.holder.lease.id]
    if step.lease.purpose in (Purpose.DEPLOY, Purpose.QUANTIZE):
        left += [task for task in orphans(tasks) if task.submission_id == step.submission.id]
    adopted = None
    for task in left:
        same_work = adoptable(task, step.settings) and task.weights_key == weights_key
        if same_work and step.installation.serving.running(task.id):
            with step.write() as registry:
                adopted = task if adopt(registry, task, step.holder.lease) else None
        if task is adopted:
            step.log(f"Adopting the Job {task.id}, which is still running.")
        else:
            give_back(step.installation, task)
    return adopted


def _join_the_line(step: Step, purpose: Purpose, on: str | None, weights_key: str | None) -> Lease:
    hardware = step.installation.wanted_hardware(on) if on else None
    with step.write() as registry:
        return registry.leases.add(
            Kind.TASK,
            purpose,
            step.submission,
            holder_id=step.holder.lease.id,
            attempt=step.lease.attempt,
            priority=_priority(registry, step),
            # A Pod has its share of a node to itself anyway.
            exclusive=purpose not in (Purpose.QUANTIZE, Purpose.LOAN) and not step.settings.backend.has_profiles,
            weights_key=weights_key,
            hardware=hardware,
        )


def _priority(registry: Transaction, step: Step) -> int:
    if _in_use.places:
        return _SECOND_PLACE
    if step.submission.id in registry.aliases.being_restored():
        return Priority.RESTORE
    deploying = of_kind(registry.leases.held_by(step.holder.lease), Kind.STEP, Purpose.DEPLOY)
    return Priority.DEPLOYMENT if deploying else step.attempt.priority


def _hardware_for(step: Step, purpose: Purpose) -> str:
    if purpose is Purpose.QUANTIZE and step.settings.backend.has_profiles:
        return step.settings.quantize_hardware
    return step.installation.known_hardware(step.attempt.hardware if purpose is Purpose.PROFILE else None)


def _wait_for_turn(step: Step, task: Lease) -> None:
    shown = ""
    while True:
        with step.read() as registry:
            waiting_for = _blockers(step, task, registry)
            if _in_use.places and any(other.granted_at for other in waiting_for):
                _refuse_a_deadlock(step, task, registry)
            unattended = not daemon_is_running(registry)
        if not waiting_for:
            with step.write() as registry:
                if not _blockers(step, task, registry):
                    registry.leases.update(task, granted_at=registry.now)
                    return
        elif (note := f"waiting to {task.purpose}, behind {name_holders(waiting_for)}") != shown:
            step.show(shown := note)
        elif unattended:
            reap_now(step.installation)  # Whoever holds the place may be dead, and no reaper is coming.
        time.sleep(_POLL_SECONDS * (4 if unattended and waiting_for else 1))


def _blockers(step: Step, task: Lease, registry: Transaction) -> list[Lease]:
    if step.submission.id in registry.aliases.being_restored():  # An alias may have come to need it meanwhile.
        task = replace(task, priority=max(task.priority, Priority.RESTORE))
    mine = {place.id: place for place in _in_use.places}  # A measurement does not shut out its own loans.
    leases = [mine.get(lease.id, lease) for lease in registry.leases.unreleased()]
    return blockers(task, leases, step.settings.max_temporary)


def _refuse_a_deadlock(step: Step, task: Lease, registry: Transaction) -> None:
    """Of those who hold one place and want another, only the first may wait, and only for someone else's."""
    in_line = [one for one in of_kind(registry.leases.unreleased(), Kind.TASK) if one.in_force and not one.granted_at]
    first = next((one for one in in_line if one.priority == _SECOND_PLACE), task)
    if first.id != task.id or len(_in_use.places) >= step.settings.max_temporary:
        raise RefusedError(
            f"{task.submission_id} needs a temporary place, and could wait for ever, since this code holds one for "
            f"{name_holders(_in_use.places)}. Use the endpoints one after the other, or raise GUANACO_MAX_TEMPORARY."
        )


def raise_if_disrupted(step: Step, task: Lease) -> None:
    """For work that went wrong in a temporary place. Ask before the place's worker is removed."""
    if not step.settings.backend.evicts:
        return
    with step.read() as registry:
        used = [registry.leases.get(task.id)]
        if task.purpose not in _WITHOUT_THE_LIVE_ENDPOINT:
            used += filter(None, [endpoint_of(registry.leases.unreleased(), step.submission.id)])
    for trouble in step.installation.serving.troubles([one.id for one in used if one.url]).values():
        if isinstance(trouble, DisruptedError):
            raise DisruptedError(f"The endpoint was taken away while it was in use. {trouble}")

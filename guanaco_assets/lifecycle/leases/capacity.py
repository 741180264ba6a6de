"""Decides whose turn it is to use hardware, from the leases that are not yet released."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from guanaco_assets.registry.leases import Kind, Lease, Purpose


class Priority(IntEnum):
    """The order of runs in Dagster's queue, and of tasks waiting for a temporary place."""

    BACKFILL = 0
    FIRST_EVALUATION = 5
    DEPLOYMENT = 10
    TEARDOWN = 20
    RESTORE = 30  # Of a model that an alias's chats are waiting for.


def of_kind(leases: Iterable[Lease], kind: Kind, *purposes: str) -> list[Lease]:
    return [lease for lease in leases if lease.kind is kind and (not purposes or lease.purpose in purposes)]


def submissions_of(leases: Iterable[Lease]) -> set[str]:
    return {lease.submission_id for lease in leases if lease.submission_id}


def being_worked_on(leases: Iterable[Lease], *purposes: str) -> set[str]:
    """The submissions that have a step for one of these purposes, or for any if none is named."""
    return submissions_of(of_kind(leases, Kind.STEP, *purposes))


def endpoint_of(leases: Iterable[Lease], submission_id: str) -> Lease | None:
    endpoints = of_kind(leases, Kind.ENDPOINT)
    return next((one for one in endpoints if one.submission_id == submission_id and one.in_force), None)


def live_claims(leases: Sequence[Lease]) -> set[str]:
    """The submissions that hold a live place, or are being deployed to one."""
    deploying = of_kind(leases, Kind.STEP, Purpose.DEPLOY, Purpose.FOREGROUND)
    return submissions_of([*of_kind(leases, Kind.ENDPOINT), *deploying])


def blockers(task: Lease, leases: Sequence[Lease], max_temporary: int) -> list[Lease]:
    """The leases that a task has to wait for; none when its turn has come."""
    if task.priority == Priority.RESTORE and task.purpose == Purpose.STRESS:
        return []  # It takes no hardware of its own, so going ahead costs others a little quiet at most.
    others = [other for other in of_kind(leases, Kind.TASK) if other.id != task.id]
    running = [other for other in others if other.granted_at is not None]
    if running and (len(running) >= max_temporary or any(one.exclusive for one in (task, *running))):
        return running
    if twins := _making_the_same_weights(task, running):
        return twins
    in_line = [other for other in others if other.granted_at is None and other.in_force]
    if ahead := [
        other for other in in_line if _rank(other) < _rank(task) and not _making_the_same_weights(other, running)
    ]:
        return ahead
    if task.exclusive and task.priority < Priority.DEPLOYMENT:
        # A deployment needs the machine again for its stress check, and loads a model in between.
        return of_kind(leases, Kind.STEP, Purpose.DEPLOY)
    return []


def name_holders(leases: Iterable[Lease]) -> str:
    return ", ".join(sorted({f"{lease.submission_id} ({lease.purpose})" for lease in leases}))


def _rank(task: Lease) -> tuple[int, float, str]:
    return -task.priority, task.requested_at, task.id


def _making_the_same_weights(task: Lease, running: list[Lease]) -> list[Lease]:
    return [other for other in running if task.weights_key and other.weights_key == task.weights_key]

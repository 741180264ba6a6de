"""Gives an evaluation an endpoint: the live one, or for a retired model a temporary one that its run shares."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guanaco_assets.errors import GuanacoError, SkippedError
from guanaco_assets.lifecycle.leases.capacity import Priority, endpoint_of, of_kind
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.endpoints import (
    live_endpoint,
    running_endpoint,
    start_endpoint,
    stored_model,
    wait_for_replacement,
)
from guanaco_assets.lifecycle.stages.places import leave_place, temporary_place
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.submission.status import Status


@contextmanager
def shared_endpoint(step: Step, purpose: Purpose) -> Iterator[EndpointInfo]:
    """Holds a temporary place for the block. An endpoint that it starts stays until `release_endpoint`."""
    wait_for_replacement(step)
    kept = _kept_task(step.holder)
    if live_endpoint(step.attempt, step.submission.id) or running_endpoint(step.installation, kept):
        with endpoint_if_running(step, purpose) as endpoint:
            if endpoint:
                yield endpoint
                return
    require_startable(step)
    with temporary_place(step, purpose, own_hardware=True, outlasts=True) as task:
        step.holder.endpoints.add(task.id)
        yield start_endpoint(step, task)


@contextmanager
def endpoint_if_running(step: Step, purpose: Purpose) -> Iterator[EndpointInfo | None]:
    """Holds a temporary place for the block, and starts nothing."""
    kept = _kept_task(step.holder)
    if endpoint := running_endpoint(step.installation, kept):
        with temporary_place(step, purpose, own_hardware=True, held=kept, outlasts=True):
            yield endpoint
    else:
        with temporary_place(step, purpose, own_hardware=False):
            yield live_endpoint(step.attempt, step.submission.id)


def release_endpoint(holder: Holder) -> None:
    with suppress(GuanacoError):  # The holder's end removes it then.
        if task := _kept_task(holder):
            leave_place(holder.installation, task)
            holder.endpoints.discard(task.id)


def require_startable(step: Step) -> None:
    """Asked before waiting for a place for a temporary endpoint."""
    submission = step.submission
    if submission.status in (Status.INACTIVE, Status.TORNDOWN) and step.attempt.priority == Priority.FIRST_EVALUATION:
        with step.read() as registry:
            if endpoint_of(registry.leases.unreleased(), submission.id) is None:
                raise SkippedError(f"{submission.id} was torn down while this run waited in the queue.")
    stored_model(step)


def _kept_task(holder: Holder) -> Lease | None:
    if not holder.endpoints:
        return None
    with holder.installation.registry.read() as registry:
        tasks = of_kind(registry.leases.held_by(holder.lease), Kind.TASK)
    return next((task for task in tasks if task.id in holder.endpoints and task.in_force), None)

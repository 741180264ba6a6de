"""Deactivates, tears down and redeploys a submission, without cutting off an alias. Repeating any is harmless."""

import time
from collections.abc import Collection

from guanaco_assets.errors import RefusedError, SkippedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, name_holders, of_kind
from guanaco_assets.lifecycle.leases.failures import work_on
from guanaco_assets.lifecycle.leases.removal import begin_removal, remove
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.weights import MODEL, REWARD
from guanaco_assets.submission.status import Status

_LONGEST_DRAIN_SECONDS = 600
_POLL_SECONDS, _PROBE_SECONDS = 0.1, 2


def deactivate(
    installation: Installation, submission_id: str, actor: str, reason: str, *, force: bool = False
) -> Status:
    """A deployed model leaves the arena, and keeps its endpoint for the grace period. Returns the status."""
    with installation.registry.write() as registry:
        submission = registry.submissions.get(submission_id)
        if not force:
            require_replaceable(registry, submission)
        if submission.status is not Status.DEPLOYED:
            return submission.status
        teardown_at = registry.now + installation.settings.grace_seconds
        registry.submissions.change_status(submission, Status.INACTIVE, actor, reason, teardown_at=teardown_at)
    return Status.INACTIVE


def tear_down(
    attempt: Attempt, submission_id: str, reason: str, generation: int | None = None, *, force: bool = False
) -> Status:
    """Frees all of a submission's hardware now, and only then says so. Returns the status.

    A teardown that was scheduled names its generation, and leaves any later one alone. It also lets work finish that
    has begun since.
    """
    submission = attempt.submission(submission_id)
    if generation not in (None, submission.generation):
        raise SkippedError(f"{submission_id} was redeployed after this teardown was scheduled.")
    if submission.status in (Status.FAILED, Status.TORNDOWN):
        with attempt.installation.registry.read() as registry:
            leftovers = [lease for lease in work_on(registry, submission_id) if not lease.in_force]
        remove(attempt.installation, leftovers)
        raise SkippedError(f"{submission_id} is already {submission.status}.")
    step = attempt.claim(submission, Purpose.TEARDOWN)
    with step.write() as registry:
        _leave_service(registry, step, reason, scheduled=generation is not None, force=force)
    _let_replies_finish(step)
    step.begin("tearing down")
    with step.write() as registry:
        submission = _leave_service(registry, step, reason, scheduled=generation is not None, force=force)
        leases = work_on(registry, submission_id)
        registry.leases.end(leases, reason)
    remove(attempt.installation, leases)
    with step.write() as registry:
        if submission.status is Status.PENDING:
            registry.submissions.change_status(submission, Status.FAILED, attempt.holder.actor, f"cancelled: {reason}")
        elif submission.status is Status.INACTIVE:
            registry.submissions.change_status(
                submission, Status.TORNDOWN, attempt.holder.actor, "its endpoint is gone"
            )
    step.finish()
    return attempt.submission(submission_id).status


def _leave_service(registry: Transaction, step: Step, reason: str, *, scheduled: bool, force: bool) -> Submission:
    """Makes a deployed model inactive, unless the teardown has been overtaken."""
    submission = registry.submissions.get(step.submission.id)
    if submission.generation != step.lease.generation:
        raise SkippedError(f"{submission.id} was redeployed after this teardown began.")
    if scheduled and submission.status is Status.DEPLOYED and submission.id in registry.aliases.by_member():
        raise SkippedError(f"{submission.id} joined an alias after this teardown was scheduled.")
    if scheduled and (at_work := of_kind(work_on(registry, submission.id), Kind.STEP)):
        raise SkippedError(f"{name_holders(at_work)} began after this teardown was scheduled, and ends first.")
    if not force:
        require_replaceable(registry, submission)
    if submission.status is Status.DEPLOYED:
        actor = step.holder.actor
        registry.submissions.change_status(submission, Status.INACTIVE, actor, reason, teardown_at=registry.now)
    return registry.submissions.get(submission.id)


def ask_for_teardown(
    registry: Transaction, submission_id: str, actor: str, reason: str, *, force: bool = False
) -> None:
    """Ends all work on it now, and leaves the removal to the sensors, for a caller that may not touch hardware."""
    submission = registry.submissions.get(submission_id)
    if not force:
        require_replaceable(registry, submission)
    if submission.status is Status.PENDING:
        registry.submissions.change_status(submission, Status.FAILED, actor, f"cancelled: {reason}")
    elif submission.status is Status.DEPLOYED:
        registry.submissions.change_status(submission, Status.INACTIVE, actor, reason, teardown_at=registry.now)
    elif submission.status is Status.INACTIVE:
        registry.submissions.update(submission, teardown_at=registry.now)
    else:
        return
    leases = work_on(registry, submission_id)
    # The teardown that follows lets the running replies of an alias's member finish.
    drains = submission.status is not Status.PENDING and submission_id in registry.aliases.ever_members()
    registry.leases.end([one for one in leases if not (drains and one.kind is Kind.ENDPOINT)], reason)


def running_endpoints(installation: Installation) -> set[str]:
    """Their leases. To be asked before a transaction that writes, since it may ask the cluster."""
    with installation.registry.read() as registry:
        endpoints = of_kind(registry.leases.unreleased(), Kind.ENDPOINT)
    return {one.id for one in endpoints if installation.serving.running(one.id)}


def queue_again(
    registry: Transaction, submission: Submission, actor: str, running: Collection[str] = ()
) -> list[Lease]:
    """Makes a submission pending again, and deployed at once if it is hosted or its endpoint is among `running`.

    Returns the leases that this ended, whose hardware is still to go.
    """
    endpoint = endpoint_of(registry.leases.unreleased(), submission.id)
    kept = endpoint if endpoint and endpoint.id in running and submission.status is Status.INACTIVE else None
    private = submission.evaluate_only or submission.was_evaluate_only
    registry.submissions.change_status(
        submission, Status.PENDING, actor, "redeployed", restarts=0, evaluate_only=False, was_evaluate_only=private
    )
    if kept or not submission.needs_endpoint:
        why = "its endpoint was still running" if kept else "it is hosted"
        registry.submissions.change_status(registry.submissions.get(submission.id), Status.DEPLOYED, actor, why)
    leftovers = [one for one in work_on(registry, submission.id) if one != kept]
    registry.leases.end(leftovers, "the submission was redeployed")
    return leftovers


def redeploy(installation: Installation, submission_id: str, actor: str, token: str | None = None) -> bool:
    """Queues a failed or retired submission again. False if it is pending or deployed already.

    The `token` replaces one that was erased, if the source must be read again.
    """
    running = running_endpoints(installation)
    with installation.registry.write() as registry:
        submission = registry.submissions.get(submission_id)
        if submission.status in (Status.PENDING, Status.DEPLOYED):
            return False
        leftovers = queue_again(registry, submission, actor, running)
        needed = {MODEL, REWARD} if submission.spec.reward_repo else {MODEL}
        if token and submission.had_token and needed - registry.weights.of(submission_id).keys():
            registry.submissions.update(registry.submissions.get(submission_id), hf_token=token)
    for lease in leftovers:
        begin_removal(installation, lease)
    return True


class LastMemberError(RefusedError):
    pass


def require_replaceable(registry: Transaction, submission: Submission) -> None:
    """Refuses a model without which an alias would have nobody to answer for it."""
    if submission.status not in (Status.PENDING, Status.DEPLOYED):
        return
    for alias in registry.aliases.in_use():
        others = registry.competitors.statuses(set(alias.members) - {submission.id})
        if submission.id in alias.members and Status.DEPLOYED not in others.values():
            raise LastMemberError(
                f"{submission.id} is the last model that answers for the alias {alias.name}. Move the alias first, "
                f"with `guanaco alias set {alias.name} ID`. With --force, an admin can leave its chats unanswered."
            )


def _let_replies_finish(step: Step) -> None:
    """Waits until the endpoint of an alias's present or former member is idle, or has stopped working."""
    with step.read() as registry:
        endpoint = endpoint_of(registry.leases.unreleased(), step.submission.id)
        if not (endpoint and endpoint.url and step.submission.id in registry.aliases.ever_members()):
            return
    step.show("letting running replies finish")
    client, patience = EndpointClient(endpoint.url, step.submission.service_name), step.settings.reply_timeout_seconds
    started = moved_at = time.monotonic()
    done: float | None = None
    while client.is_replying(_PROBE_SECONDS) and time.monotonic() - moved_at < patience:
        if (now := run_coroutine(client.progress(_PROBE_SECONDS))) not in (None, done):
            # Requests sent straight to the endpoint could keep it busy for good.
            done, moved_at = now, min(time.monotonic(), started + _LONGEST_DRAIN_SECONDS)
        step.check()
        time.sleep(_POLL_SECONDS)

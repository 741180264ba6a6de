"""Submits and steers for a caller from afar. Only the registry is written; the sensors do the rest."""

from typing import Literal

from anyio import to_thread

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.stages.intake import Intake, check_request
from guanaco_assets.lifecycle.stages.submit import (
    note_copy,
    owner_of_copy,
    request_again,
    require_room_in_queue,
    submit,
    twin_of,
)
from guanaco_assets.registry.submissions import Submission, Submitter
from guanaco_assets.submission.spec import SubmissionRequest
from guanaco_assets.submission.status import Status
from guanaco_assets.web.access import own, require_admin
from guanaco_assets.web.state import ServerState

Action = Literal["deactivate", "teardown", "redeploy"]
NO_DAEMON = "The server's daemon is not running, so nothing happens until its operator starts `guanaco up`."


async def check(state: ServerState, request: SubmissionRequest) -> Intake:
    return await to_thread.run_sync(check_request, request, state.settings, limiter=state.hub_threads)


async def queue(
    state: ServerState,
    caller: Submitter,
    request: SubmissionRequest,
    *,
    evaluate_only: bool,
    copy_of: Submission | None = None,
    once_since: float | None = None,
) -> tuple[Submission, list[str]]:
    """The submission, and its warnings.

    With `once_since`, the same submission made since that time is returned in place of a second one.
    """
    owner = owner_of_copy(copy_of, caller) if copy_of else caller

    def require_room() -> None:
        with state.registry.read() as registry:
            require_room_in_queue(registry, state.settings, caller)

    def store(intake: Intake) -> Submission:
        with state.registry.write() as registry:
            if once_since is not None and (twin := twin_of(registry, intake, owner, evaluate_only, once_since)):
                return twin
            require_room_in_queue(registry, state.settings, caller)  # Others may have passed intake meanwhile.
            submission = submit(registry, intake, owner, evaluate_only=evaluate_only)
            if copy_of:
                note_copy(registry, submission, copy_of, caller)
            return submission

    await to_thread.run_sync(require_room)
    intake = await check(state, request)
    return await to_thread.run_sync(store, intake), intake.warnings


def request_from_afar(earlier: Submission, token: str | None, quantization: str | None = None) -> SubmissionRequest:
    request = request_again(earlier, token, quantization)
    if request.places:
        raise RefusedError(f"{earlier.id} came from a folder on the server, or from S3. Run `guanaco resubmit` there.")
    return request


async def resubmit(
    state: ServerState,
    caller: Submitter,
    earlier: Submission,
    token: str | None,
    *,
    evaluate_only: bool,
    quantization: str | None = None,
) -> tuple[Submission, list[str]]:
    request = request_from_afar(earlier, token, quantization)
    return await queue(state, caller, request, evaluate_only=evaluate_only, copy_of=earlier)


def steer(state: ServerState, caller: Submitter, submission_id: str, action: Action, *, force: bool = False) -> str:
    """Harmless to repeat. Returns the model's id."""
    actor = caller.developer_uid
    if force:
        require_admin(caller)
    with state.registry.read() as registry:
        submission_id = own(registry, caller, submission_id).id
    if action == "deactivate":
        status = teardown.deactivate(state.installation, submission_id, actor, "deactivated by request", force=force)
        if status is not Status.PENDING:
            return submission_id
    running = teardown.running_endpoints(state.installation) if action == "redeploy" else ()
    with state.registry.write() as registry:
        submission = registry.submissions.get(submission_id)
        if action != "redeploy":
            done = "torn down" if action == "teardown" else "deactivated"
            teardown.ask_for_teardown(registry, submission_id, actor, f"{done} by request", force=force)
        elif submission.status not in (Status.PENDING, Status.DEPLOYED):
            require_room_in_queue(registry, state.settings, caller)
            teardown.queue_again(registry, submission, actor, running)
    return submission_id

"""A developer's own models."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.views.record import log_line, records
from guanaco_assets.lifecycle.views.viewer import Viewer
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.record import LogLine, Record
from guanaco_assets.submission.sources import hub_request
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.submission.status import Status
from guanaco_assets.web import steering
from guanaco_assets.web.access import Developer, own, require_own, require_use
from guanaco_assets.web.api.shapes import gives
from guanaco_assets.web.bodies import parse_json, read_body, read_bytes, read_object, takes, validated
from guanaco_assets.web.leaving import unless_client_leaves
from guanaco_assets.web.state import ServerState, State

router = APIRouter(tags=["Models"])
EvaluateOnly = Annotated[bool, Query(description="Tear it down once it is measured.")]
Force = Annotated[bool, Query(description="Stop it even if it is an alias's last model. Admins only.")]
MAX_RECORDS = 1000


class Receipt(BaseModel):
    submission_id: str
    status: Status
    warnings: list[str]
    notice: str | None = Field(description="Set if the server's daemon is not running.")


class Checked(BaseModel):
    prompt: str
    warnings: list[str]


class Records(BaseModel):
    records: list[Record]
    total: int


class RecordWithLogs(Record):
    logs: list[LogLine]


class Reply(BaseModel):
    model_input: str
    reward_input: str
    model_output: str
    model_name: str


class Resubmission(BaseModel):
    model_config = ConfigDict(extra="forbid")

    hf_token: str | None = None
    quantization: Literal["q8", "q4", "f16"] | None = None


@router.post("/models/submit", openapi_extra=takes(SubmissionSpec))
async def submit(request: Request, state: State, caller: Developer, evaluate_only: EvaluateOnly = False) -> Receipt:
    """Checks a hub repo and queues it. A private or gated repo needs `hf_token`: the server's own is never used."""
    wanted = hub_request(await read_object(request))
    submission, warnings = await steering.queue(state, caller, wanted, evaluate_only=evaluate_only)
    return await run_in_threadpool(_receipt, state, submission.id, warnings)


@router.post("/models/check", openapi_extra=takes(SubmissionSpec))
async def check(request: Request, state: State, _: Developer) -> Checked:
    """The checks alone, and a sample conversation as the model would see it. Nothing is stored."""
    intake = await steering.check(state, hub_request(await read_object(request)))
    return Checked(prompt=intake.sample_prompt.text, warnings=intake.warnings)


@router.get("/models/", responses=gives(dict[str, Status]))
def statuses(state: State, caller: Developer) -> dict[str, str]:
    """The status of each of the caller's submissions, by id."""
    with state.registry.read() as registry:
        return registry.submissions.statuses_of(caller.developer_uid)


@router.get("/records")
def newest_records(
    state: State,
    caller: Developer,
    status: Annotated[list[Status], Query(default_factory=list, description="Only those with one of these.")],
    limit: Annotated[int, Query(ge=1, le=MAX_RECORDS)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Records:
    """The caller's records, newest first. An admin gets everyone's."""
    whose = None if caller.is_admin else caller.developer_uid
    with state.registry.read() as registry:
        found = records(state.installation, registry, registry.submissions.newest(limit, set(status), whose, offset))
        found = list(map(Viewer(registry, state.settings, caller).record, found))
        counts = registry.submissions.counts(whose)
    return Records(records=found, total=sum(counts[one] for one in set(status or Status)))


@router.get("/models/{submission_id}")
def record(submission_id: str, state: State, caller: Developer) -> RecordWithLogs:
    """The record, with `logs`, a list of `{timestamp, level, entry}` that only grows."""
    with state.registry.read() as registry:
        [found] = records(state.installation, registry, [own(registry, caller, submission_id)])
        viewer, entries = Viewer(registry, state.settings, caller), registry.logs.of(found.submission_id)
    return RecordWithLogs(**vars(viewer.record(found)), logs=list(map(log_line, viewer.log(entries))))


@router.post("/models/{submission_id}/chat", openapi_extra=takes(Conversation))
async def chat(submission_id: str, request: Request, state: State, caller: Developer) -> Reply:
    """The model's next reply, with the texts that it and its reward saw. An admin may name an alias."""
    if split := await state.aliases.find(submission_id):
        require_use(caller, submission_id)
        name, exchange = await unless_client_leaves(
            request, state.aliases.exchange(split, await read_body(request, Conversation))
        )
    else:
        name = (await require_own(state, caller, submission_id)).id
        exchange = await unless_client_leaves(
            request, state.relay.exchange(name, await read_body(request, Conversation))
        )
    reply, model_input, reward_input = exchange
    return Reply(model_input=model_input, reward_input=reward_input, model_output=reply.shown, model_name=name)


@router.post("/models/{submission_id}/resubmit", openapi_extra=takes(Resubmission))
async def resubmit(
    submission_id: str, request: Request, state: State, caller: Developer, evaluate_only: EvaluateOnly = False
) -> Receipt:
    """Submits the same repo and settings under a new id, with another `quantization` if one is given."""
    earlier = await require_own(state, caller, submission_id)
    asked = validated(parse_json(await read_bytes(request) or b"{}"), Resubmission)
    submission, warnings = await steering.resubmit(
        state, caller, earlier, asked.hf_token, evaluate_only=evaluate_only, quantization=asked.quantization
    )
    return await run_in_threadpool(_receipt, state, submission.id, warnings)


def _add_steering(action: steering.Action, description: str) -> None:
    def stop(submission_id: str, state: State, caller: Developer, force: Force = False) -> Receipt:
        return _receipt(state, steering.steer(state, caller, submission_id, action, force=force), [])

    def start(submission_id: str, state: State, caller: Developer) -> Receipt:
        return stop(submission_id, state, caller)

    path, steer = f"/models/{{submission_id}}/{action}", start if action == "redeploy" else stop
    router.post(path, name=action, description=description)(steer)
    router.get(path, name=action, description="As POST, for the `chai-guanaco` client.")(steer)


_add_steering("deactivate", "Retires it; the endpoint goes after the grace period. Cancels a pending one.")
_add_steering("teardown", "Frees its hardware. The status is `inactive` until the sensors confirm that it is gone.")
_add_steering("redeploy", "Queues a failed or retired model again, under the same id. A running endpoint is kept.")


def _receipt(state: ServerState, submission_id: str, warnings: list[str]) -> Receipt:
    with state.registry.read() as registry:
        status = registry.submissions.get(submission_id).status
        stalled = status in (Status.PENDING, Status.INACTIVE) and not daemon_is_running(registry)
    notice = steering.NO_DAEMON if stalled else None
    return Receipt(submission_id=submission_id, status=status, warnings=warnings, notice=notice)

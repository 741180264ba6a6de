"""OpenAI's routes, with a submission's id or an alias as the model."""

from typing import Any

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Request, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.openai_client import CHAT, COMPLETIONS
from guanaco_assets.predictor.bodies import ChatBody, CompletionBody, SamplingBody
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.status import Status
from guanaco_assets.web.access import KeyHolder, may_use, only_for_its_alias, require_own, require_use
from guanaco_assets.web.api.shapes import Completion, ModelList, TextCompletion, gives
from guanaco_assets.web.bodies import read_object, require_few_values, takes, validated
from guanaco_assets.web.leaving import unless_client_leaves
from guanaco_assets.web.state import ServerState, State

router = APIRouter(tags=["OpenAI"], responses={"4XX": {"description": "Refused, in OpenAI's form"}})


@router.get("/v1/models", responses=gives(ModelList))
async def models(state: State, caller: KeyHolder) -> dict[str, Any]:
    """The caller's deployed models. An admin gets everyone's, and the aliases. An alias's key gets that alias."""
    return await to_thread.run_sync(_models, state, caller, limiter=state.lookup_threads)


def _models(state: ServerState, caller: Submitter) -> dict[str, Any]:
    whose = None if caller.is_admin else caller.developer_uid
    with state.registry.read() as registry:
        live = [] if caller.alias else registry.submissions.newest(None, [Status.DEPLOYED], whose)
        listed = [(one.id, one.created_at, one.developer_uid) for one in live]
        for alias in registry.aliases.in_use():
            if may_use(caller, alias.name):
                listed.append((alias.name, registry.aliases.history(alias.name)[0].asked_at, "guanaco"))
    data = [{"id": name, "object": "model", "created": int(at), "owned_by": owner} for name, at, owner in listed]
    return {"object": "list", "data": data}


@router.post(CHAT, openapi_extra=takes(ChatBody), responses=gives(Completion, "text/event-stream"))
async def chat_completions(request: Request, state: State, caller: KeyHolder) -> Response:
    """A reply, whole or streamed. What the request leaves out comes from the submission.

    With an alias as `model`, the reply's `model` names the member that answered, and a split sticks to `user`, or
    else to `safety_identifier`.
    """
    return await _relayed(CHAT, request, state, caller)


@router.post(COMPLETIONS, openapi_extra=takes(CompletionBody), responses=gives(TextCompletion, "text/event-stream"))
async def completions(request: Request, state: State, caller: KeyHolder) -> Response:
    """Continues raw prompts, with no formatter. `echo` with `logprobs` scores the prompts' own tokens."""
    return await _relayed(COMPLETIONS, request, state, caller)


async def _relayed(route: str, request: Request, state: ServerState, caller: Submitter) -> Response:
    # Token ids are many values, and here only the few fields of the sampling are read.
    body = await read_object(request, bulk=route == COMPLETIONS)
    return await unless_client_leaves(request, _answer(route, body, state, caller))


async def _answer(route: str, body: dict[str, Any], state: ServerState, caller: Submitter) -> Response:
    sampling = {name: value for name, value in body.items() if name in SamplingBody.model_fields}
    require_few_values(sampling)
    if not isinstance(model := body.get("model"), str):
        raise RefusedError("model: is required. Give a submission's id or an alias, as /v1/models lists them.")
    if caller.alias and model != caller.alias:
        raise only_for_its_alias(caller)
    if split := await state.aliases.find(model):
        require_use(caller, model)
        return await state.relay.to_alias(split, route, body, validated(sampling, SamplingBody))
    if caller.alias:
        raise HTTPException(404, f"The alias {model} was removed. `guanaco alias rollback {model}` brings it back.")
    submission = await require_own(state, caller, model)
    return await state.relay.to_model(submission.id, route, body, validated(sampling, SamplingBody))

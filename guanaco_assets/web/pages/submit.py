"""The submit form's page, empty or filled in from an earlier submission."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.concurrency import run_in_threadpool

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.conversation import Message
from guanaco_assets.submission.defaults import settings_line
from guanaco_assets.submission.formatter import AUTO, Formatter
from guanaco_assets.submission.sources import hub_request
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.web import faults, steering
from guanaco_assets.web.access import own, require_own
from guanaco_assets.web.bodies import read_form, validated
from guanaco_assets.web.pages import submit_form
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.transcript import USER, characters
from guanaco_assets.web.pages.visitors import Form, Visiting, Visitor, open_session, set_cookie
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
_PREVIEW_CHARACTERS = 20_000
_ENDED = "Your sign-in has ended, so nothing was submitted. Paste your key, and press the button again."
_RENEWED = "You signed in again after opening this form, so nothing was submitted. Press the button again."
_ONLY_THE_MODEL_KNOWS = "This follows the model's own chat template, if it has one. Press “Check first” to see it."


@router.get("/submit")
def show(state: State, visitor: Visiting, like: str = "") -> Response:
    who = visitor.require_sign_in(f"/submit?{urlencode({'like': like})}" if like else "/submit")
    with state.registry.read() as registry:
        opened = {"opened_at": repr(registry.now)}
        if not like:
            return _page(visitor, submit_form.blank_form() | opened)
        earlier = own(registry, who, like)
    try:
        steering.request_from_afar(earlier, None)
    except RefusedError as refusal:
        return _page(visitor, submit_form.blank_form() | opened, faults.explain(refusal))
    return _page(visitor, submit_form.form_like(earlier) | opened)


@router.post("/submit")
async def submit(request: Request, state: State, visitor: Visiting) -> Response:
    """The form comes back filled in, whatever went wrong, even with the session, but only to its author."""
    form, session = await read_form(request), visitor.session
    visitor.require_author_of(form)
    try:
        if form.get("key"):
            visitor = await run_in_threadpool(open_session, state, visitor.path, secret=form["key"])
        elif not visitor.was_given(form):
            raise HTTPException(403, _RENEWED)
        response = await _answer(state, visitor, form)
    except faults.EXPECTED as error:
        fault = faults.explain(error)
        errors = submit_form.errors_by_field(fault.message, form) if fault.status == 400 else {}
        response = _page(visitor, form, fault, errors=errors)
    if visitor.session != session:
        set_cookie(request, response, visitor)
    return response


async def _answer(state: ServerState, visitor: Visitor, form: Mapping[str, str]) -> Response:
    if not visitor.who:
        raise HTTPException(401, _ENDED)
    if "customize" in form:
        return _page(visitor, submit_form.customized(form), customizing=True)
    earlier = await require_own(state, visitor.who, form["like"]) if form.get("like") else None
    wanted = hub_request(submit_form.values_in(form, earlier))
    if "check" in form:
        return _page(visitor, form, intake=await steering.check(state, wanted))
    submission, _ = await steering.queue(
        state, visitor.who, wanted, evaluate_only="evaluate_only" in form, copy_of=earlier, once_since=_opened_at(form)
    )
    return RedirectResponse(f"/submissions/{submission.id}", 303)


def _opened_at(form: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(form["opened_at"])
    return None


@router.post("/submit/preview")
def preview(visitor: Visiting, form: Form) -> Response:
    visitor.require_sign_in("/submit")
    return PlainTextResponse(_preview(form))


def _preview(form: Mapping[str, str]) -> str:
    if (chosen := submit_form.formatter_in(form)) in (AUTO, ""):
        return _ONLY_THE_MODEL_KNOWS
    character = next(iter(characters().values()))
    history = (*character.opening, Message(sender=USER, message="My boat sprang a leak."))
    sample = character.conversation(history).model_copy(update={"prompt": "A storm is coming in."})
    try:
        return validated(chosen, Formatter, "The formatter").render(sample)[:_PREVIEW_CHARACTERS]
    except RefusedError as refusal:
        return str(refusal)


def _page(visitor: Visitor, form: Mapping[str, str], fault: faults.Fault | None = None, **shown: Any) -> Response:
    return page(
        "submit.html",
        visitor,
        fault,
        holds_typing=True,
        form={**form, "hf_token": "", "key": ""},  # A secret is never sent back.
        fields=submit_form,
        settings_line=settings_line,
        quantizations=get_args(SubmissionSpec.model_fields["quantization"].annotation),
        preview=_preview(form) if visitor.who else "",
        **{"errors": {}, "intake": None, "customizing": False, **shown},
    )

"""The submit form's page."""

from collections.abc import Mapping
from typing import Any, get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.conversation import Message
from guanaco_assets.submission.formatter import AUTO, Formatter
from guanaco_assets.submission.sources import hub_request
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.web import faults, steering
from guanaco_assets.web.bodies import validated
from guanaco_assets.web.pages import submit_form
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.transcript import USER, characters
from guanaco_assets.web.pages.visitors import Form, Visiting, Visitor
from guanaco_assets.web.state import State

router = APIRouter()
_PREVIEW_CHARACTERS = 20_000


@router.get("/submit")
def show(visitor: Visiting) -> Response:
    visitor.require_sign_in("/submit")
    return _page(visitor, submit_form.blank_form())


@router.post("/submit")
async def submit(state: State, visitor: Visiting, form: Form) -> Response:
    who = visitor.require_sign_in("/submit")
    try:
        request = hub_request(submit_form.values_in(form))
        if "check" in form:
            return _page(visitor, form, intake=await steering.check(state, request))
        submission, _ = await steering.queue(state, who, request, evaluate_only="evaluate_only" in form)
    except faults.EXPECTED as error:
        fault = faults.explain(error)
        return _page(
            visitor, form, fault, errors=submit_form.errors_by_field(fault.message) if fault.status == 400 else {}
        )
    return RedirectResponse(f"/submissions/{submission.id}", 303)


@router.post("/submit/preview")
def preview(visitor: Visiting, form: Form) -> Response:
    visitor.require_sign_in("/submit")
    return PlainTextResponse(_preview(form))


def _preview(form: Mapping[str, str]) -> str:
    if submit_form.formatter_in(form) == AUTO:
        return "The model's own chat template makes the prompt. Check the model to see it."
    character = next(iter(characters().values()))
    history = (*character.opening, Message(sender=USER, message="My boat sprang a leak."))
    sample = character.conversation(history).model_copy(update={"prompt": "A storm is coming in."})
    try:
        return validated(submit_form.formatter_in(form), Formatter, "The formatter").render(sample)[
            :_PREVIEW_CHARACTERS
        ]
    except RefusedError as refusal:
        return str(refusal)


def _page(visitor: Visitor, form: Mapping[str, str], fault: faults.Fault | None = None, **shown: Any) -> Response:
    return page(
        "submit.html",
        visitor,
        fault,
        form={**form, "hf_token": ""},  # A token is never sent back.
        fields=submit_form,
        quantizations=get_args(SubmissionSpec.model_fields["quantization"].annotation),
        preview=_preview(form),
        **{"errors": {}, "intake": None, **shown},
    )

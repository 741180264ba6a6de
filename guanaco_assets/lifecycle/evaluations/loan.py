"""Lends a model's endpoint to a team's own code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from pydantic import ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt, Step
from guanaco_assets.lifecycle.stages.endpoints import (
    live_endpoint,
    require_not_failed,
    require_ours,
    start_endpoint,
    stored_model,
    wait_for_replacement,
)
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.chat_forms import as_conversation, form_of
from guanaco_assets.submission.status import Status
from guanaco_assets.validation import problems


class Endpoint:
    """A running model. `url` has its OpenAI routes under `/v1`, where its name is `model`."""

    def __init__(self, url: str, model: str, client: EndpointClient, timeout: float) -> None:
        self.url = url
        self.model = model
        self._client = client
        self._timeout = timeout
        self._is_lent = True

    def reply(self, conversation: str | Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> str:
        """The model's reply to a user's message, to a list of OpenAI `messages`, or to a line of a conversations file.

        It is written with the submission's own settings, as a chat's is. Several threads may ask at once.
        """
        if not self._is_lent:
            raise RefusedError(
                f"The endpoint of {self.model} was taken back, since the work that it was lent to failed."
            )
        if isinstance(conversation, str):
            conversation = [{"role": "user", "content": conversation}]
        fields = conversation if isinstance(conversation, Mapping) else {"messages": conversation}
        form = form_of(fields)
        try:
            return self._client.reply(as_conversation(form.model_validate(fields)), self._timeout).shown
        except ValidationError as error:
            raise RefusedError(f"The conversation is not valid: {' '.join(problems(error, form)[:3])}") from None


@contextmanager
def open_endpoint(step: Step, running: EndpointInfo) -> Iterator[Endpoint]:
    model = step.submission.service_name
    with EndpointClient(running.url, model, background=True) as client:
        endpoint = Endpoint(running.url, model, client, step.settings.reply_timeout_seconds)
        try:
            yield endpoint
        except BaseException:
            endpoint._is_lent = False  # Threads that were left behind must not keep a live endpoint busy.
            raise


@contextmanager
def lend_endpoint(installation: Installation, submission_id: str) -> Iterator[Endpoint]:
    """The live endpoint, or else a temporary one that goes when the block ends or this process is killed."""
    with closing(Holder(installation, "loan")) as holder, ExitStack() as place:
        attempt = Attempt(holder)
        submission = attempt.submission(submission_id)
        require_ours(submission)
        require_not_failed(submission)
        if submission.status is Status.PENDING:
            raise RefusedError(f"{submission_id} is not deployed yet. `guanaco show {submission_id}` says where it is.")
        step = attempt.claim(submission, Purpose.LOAN)  # The sensors tear down no model that has a step.
        wait_for_replacement(step)
        if not (running := live_endpoint(attempt, submission_id)):
            stored_model(step)
            running = start_endpoint(step, place.enter_context(temporary_place(step, Purpose.LOAN, own_hardware=True)))
        step.begin("its endpoint is lent out")
        with open_endpoint(step, running) as endpoint:
            yield endpoint

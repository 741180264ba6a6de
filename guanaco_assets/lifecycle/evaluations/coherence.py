"""Whether a model works at all, from its endpoint's predictions and then from its replies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from guanaco_assets.lifecycle.evaluations.evaluation import Check, Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, stored_answers
from guanaco_assets.lifecycle.evaluations.shared_endpoint import shared_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.reconcile.due import coherence_required
from guanaco_assets.lifecycle.stages.endpoints import conditions_of
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.coherence import Served, measure_coherence, references_of
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer, Until
from guanaco_assets.measurement.replies.stress import briefly
from guanaco_assets.registry import evaluations
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.setup import CONVERSATIONS, REFERENCES

# A text may have more tokens than the model's replies, and llama.cpp takes a request for each.
_REPLY_TIMEOUTS = 4


def _measure(step: Step) -> Outcome:
    settings, conversations = step.settings, load_conversation_set(step.settings.conversations_file)
    conditions: dict[str, Any] = {}

    @contextmanager
    def serving() -> Iterator[Served]:
        with shared_endpoint(step, Purpose.SCORE) as endpoint:
            conditions.update(conditions_of(step, endpoint))
            client = EndpointClient(endpoint.url, step.submission.id, background=True)
            reply = briefly(client, step.submission.spec.generation_params.max_output_tokens)
            step.begin("measuring coherence")
            yield Served(
                partial(client.likelihood, timeout=settings.reply_timeout_seconds * _REPLY_TIMEOUTS),
                lambda conversation: reply(conversation, settings.reply_timeout_seconds),
            )

    def sample(until: Until) -> Sequence[Answer]:
        ensure_replies(step, until)
        return stored_answers(step, conversations)

    found = measure_coherence(serving, sample, conversations, settings, step.report)
    setup = {CONVERSATIONS: conversations.version, REFERENCES: str(len(references_of(conversations, settings)))}
    if found.passed:
        step.log(f"Coherent: {found.bits_per_byte:.2f} bits a byte, and {found.flawed:.0%} of replies flawed.")
    else:
        step.log(f"Not coherent. {found.reason}", "WARNING")
        if settings.require_coherent:  # It may have ended early, so it is due again if that setting is switched off.
            setup |= coherence_required(True)
    return Outcome(found.model_dump(mode="json"), conditions, setup)


COHERENCE = Evaluation(
    evaluations.COHERENCE,
    "How well the model predicts plain text, and how many of its replies are plainly flawed. It needs no judge.",
    _measure,
    job="score",
    endpoint="shared",
    check=Check("coherent", "It predicts plain text as a working model does, and few of its replies are flawed."),
    due_by=lambda _, settings: coherence_required(settings.require_coherent),
)

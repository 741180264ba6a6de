"""Whether a model works at all, from its endpoint's predictions and its stored replies."""

from functools import partial

from guanaco_assets.lifecycle.evaluations.evaluation import Check, Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, stored_answers
from guanaco_assets.lifecycle.evaluations.shared_endpoint import shared_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.coherence import measure_coherence
from guanaco_assets.registry import evaluations
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.setup import REFERENCES

# A text may have more tokens than the model's replies, and llama.cpp takes a request for each.
_REPLY_TIMEOUTS = 4


def _measure(step: Step) -> Outcome:
    conversations, sample = ensure_replies(step)
    with shared_endpoint(step, Purpose.SCORE) as endpoint:
        client = EndpointClient(endpoint.url, step.submission.id, background=True)
        settings, answers = step.settings, stored_answers(step, conversations)
        step.begin("measuring coherence")
        predict = partial(client.likelihood, timeout=settings.reply_timeout_seconds * _REPLY_TIMEOUTS)
        found = measure_coherence(predict, conversations, answers, settings.score_min_samples, step.report)
    if found.passed:
        step.log(f"Coherent: {found.bits_per_byte:.2f} bits a byte, and {found.flawed:.0%} of replies flawed.")
    else:
        step.log(f"Not coherent. {found.reason}", "WARNING")
    return Outcome(
        found.model_dump(mode="json"), sample.conditions, {**sample.setup, REFERENCES: str(found.references)}
    )


COHERENCE = Evaluation(
    evaluations.COHERENCE,
    "How well the model predicts plain text, and how many of its replies are plainly flawed. It needs no judge.",
    _measure,
    job="score",
    reads_replies=True,
    endpoint="shared",
    check=Check("coherent", "It predicts plain text as a working model does, and few of its replies are flawed."),
)

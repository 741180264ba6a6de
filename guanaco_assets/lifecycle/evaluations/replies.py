"""Samples a model's replies to the conversation set once, and stores them for every evaluation to read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.chat import open_competitor
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, file_outcome
from guanaco_assets.lifecycle.evaluations.shared_endpoint import shared_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.endpoints import conditions_of, live_endpoint
from guanaco_assets.lifecycle.views.replies import samples_of
from guanaco_assets.measurement.replies.conversations import ConversationSet, load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer, Sampler, draw_sample
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.submission.status import Status


def ensure_replies(step: Step) -> tuple[ConversationSet, Outcome]:
    """For an evaluation that reads replies: makes the sample first, if the model has none of the current set."""
    conversations = load_conversation_set(step.settings.conversations_file)
    outcome = _sample(step, conversations)
    with step.read() as registry:
        samples = samples_of(registry, step.submission.id)
    if not samples or samples[-1].result != outcome.result:
        file_outcome(step, REPLIES, outcome)
    return conversations, outcome


def stored_answers(step: Step, conversations: ConversationSet) -> list[Answer]:
    with step.read() as registry:
        stored = registry.replies.of(step.submission.id, conversations.version)
    return [Answer(one.position, one.reply, one.seconds) for one in stored]


@contextmanager
def open_sampler(
    step: Step, conversations: ConversationSet, endpoint: EndpointInfo | None, *, wanted: bool = True
) -> Iterator[Sampler]:
    """Goes on from the stored replies, and stores the new ones.

    With no endpoint it has only the stored ones, unless the model is hosted and they are `wanted`.
    """
    submission, stored = step.submission, stored_answers(step, conversations)

    def save(answers: Sequence[Answer]) -> None:
        entries = [conversations.at(answer.position) for answer in answers]
        rows = [
            StoredReply(a.position, entry.id, a.reply, a.seconds) for a, entry in zip(answers, entries, strict=True)
        ]
        with step.write() as registry:
            registry.replies.add_conversations(conversations.version, {one.id: one.content() for one in entries})
            registry.replies.add(submission.id, conversations.version, rows)

    live = endpoint is not None and endpoint == live_endpoint(step.attempt, submission.id)
    with open_competitor(submission, endpoint) if endpoint or wanted else nullcontext() as competitor:
        ask, at_once = (competitor.reply, competitor.at_once) if competitor else (None, 1)
        best_of = submission.spec.generation_params.best_of
        yield Sampler(ask, conversations, step.settings, at_once, stored, save, gently=live, best_of=best_of)


def _sample(step: Step, conversations: ConversationSet) -> Outcome:
    with step.read() as registry:
        for made in samples_of(registry, step.submission.id):
            if made.result and made.result["conversations_version"] == conversations.version:
                return Outcome(made.result, made.conditions)
    if not step.submission.needs_endpoint and step.submission.status is not Status.DEPLOYED:
        name = step.submission.id
        raise RefusedError(f"{name} is {step.submission.status}, so it is not called. Run `guanaco redeploy {name}`.")
    serving = shared_endpoint(step, Purpose.SCORE) if step.submission.needs_endpoint else nullcontext()
    with serving as endpoint, open_sampler(step, conversations, endpoint) as sampler:
        conditions = conditions_of(step, endpoint) if endpoint else {}
        step.begin("sampling replies")
        return Outcome(draw_sample(sampler, step.settings, step.report).model_dump(mode="json"), conditions)


SAMPLE_REPLIES = Evaluation(
    REPLIES,
    "The model's replies to the conversation set, made once and stored for the evaluations that read them.",
    lambda step: _sample(step, load_conversation_set(step.settings.conversations_file)),
    endpoint="shared",
    for_hosted=True,
)

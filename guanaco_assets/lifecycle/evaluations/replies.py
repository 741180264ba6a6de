"""Samples a model's replies to the conversation set once, and stores them for every evaluation to read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.chat import open_competitor
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, file_outcome
from guanaco_assets.lifecycle.evaluations.shared_endpoint import shared_endpoint
from guanaco_assets.lifecycle.leases.failures import work_on
from guanaco_assets.lifecycle.leases.steps import Sampling, Step
from guanaco_assets.lifecycle.stages.endpoints import conditions_of, live_endpoint
from guanaco_assets.lifecycle.views.replies import first_answers
from guanaco_assets.measurement.replies.conversations import ConversationSet, load_conversation_set
from guanaco_assets.measurement.replies.sampling import (
    CALLED_OFF,
    Answer,
    Counts,
    Sampler,
    Until,
    draw_sample,
    stop_reason,
)
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.evaluations import ASKED_AT, CHANGED_AT, COHERENCE, REPLIES
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Ending, Reply
from guanaco_assets.submission.results import TIME_SPENT, ReplySample
from guanaco_assets.submission.setup import CONVERSATIONS
from guanaco_assets.submission.status import Status

# These are estimates from some of the replies, and say from how many, so they hold when the sample grows.
_ESTIMATES = (Purpose.PROFILE, Purpose.SCORE, COHERENCE)


def ensure_replies(step: Step, until: Until = lambda _: False) -> tuple[ConversationSet, Outcome]:
    """For an evaluation that reads replies: first makes the model's sample of the current set, or finishes it.

    If `until` calls it off, the replies so far are kept for a later try, and no sample is filed.
    """
    conversations = load_conversation_set(step.settings.conversations_file)
    with step.read() as registry:
        made = registry.measurements.sample(step.submission.id, conversations.version)
    if made and is_enough(made, step.settings):
        return conversations, _as_filed(made)
    outcome = _draw(step, conversations, made, until)
    if outcome.result["stop_reason"] != CALLED_OFF:
        file_outcome(step, REPLIES, outcome)
    return conversations, outcome


def is_unfinished(sample: Measurement) -> bool:
    return bool(sample.result and sample.result["stop_reason"] == TIME_SPENT)


def is_enough(sample: Measurement, settings: Settings, sampling: Sampling = Sampling.IN_TIME) -> bool:
    """Whether a sample of the current set needs no more replies. An earlier release cut those of a file short too."""
    if settings.conversations_file:
        return not ReplySample.model_validate(sample.result).unasked
    return not (sampling is Sampling.WHOLE and is_unfinished(sample))


def stored_answers(step: Step, conversations: ConversationSet, first: int | None = None) -> list[Answer]:
    with step.read() as registry:
        stored = registry.replies.of(step.submission.id, conversations.version, first)
    return [Answer(one.position, one.reply, one.seconds) for one in stored]


@contextmanager
def open_sampler(
    step: Step,
    conversations: ConversationSet,
    endpoint: EndpointInfo | None,
    *,
    wanted: bool = True,
    first: int | None = None,
) -> Iterator[Sampler]:
    """Goes on from the stored replies, and stores the new ones.

    With no endpoint it has only the stored ones, unless the model is hosted and they are `wanted`. It reads
    only the `first` so many, for a caller that never goes past those.
    """
    submission, stored = step.submission, stored_answers(step, conversations, first)

    def save(answers: Sequence[Answer]) -> None:
        with step.write() as registry:
            _store(registry, submission.id, conversations, answers)

    live = endpoint is not None and endpoint == live_endpoint(step.attempt, submission.id)
    with open_competitor(submission, endpoint) if endpoint or wanted else nullcontext() as competitor:
        ask, at_once = (competitor.reply, competitor.at_once) if competitor else (None, 1)
        best_of = submission.spec.generation_params.best_of
        yield Sampler(ask, conversations, step.settings, at_once, stored, save, gently=live, best_of=best_of)


def _store(registry: Transaction, model: str, conversations: ConversationSet, answers: Sequence[Answer]) -> None:
    entries = [conversations.at(answer.position) for answer in answers]
    rows = [StoredReply(a.position, entry.id, a.reply, a.seconds) for a, entry in zip(answers, entries, strict=True)]
    registry.replies.add_conversations(conversations.version, {one.id: one.content() for one in entries})
    registry.replies.add(model, conversations.version, rows)


def _sample(step: Step) -> Outcome:
    conversations, sampling = load_conversation_set(step.settings.conversations_file), step.attempt.sampling
    with step.read() as registry:
        made = registry.measurements.sample(step.submission.id, conversations.version)
    if made and sampling is Sampling.AGAIN:
        return _ask_again(step, conversations, made)
    if made and is_enough(made, step.settings, sampling):
        return _as_filed(made)
    return _draw(step, conversations, made)


def _as_filed(made: Measurement) -> Outcome:
    times = {ASKED_AT: made.asked_at, CHANGED_AT: made.changed_at}
    return Outcome(made.result or {}, {**made.conditions, **times}, made.setup)


def _draw(
    step: Step, conversations: ConversationSet, begun: Measurement | None, until: Until = lambda _: False
) -> Outcome:
    settings = step.settings
    if step.attempt.sampling is Sampling.WHOLE:
        settings = settings.model_copy(update={"score_seconds": math.inf})
    # A score may since have drawn all that the sample lacked.
    size = len(conversations.entries)
    wanted = not begun or stop_reason(Counts.of(stored_answers(step, conversations)), size, settings) is None
    if wanted:
        _require_called(step.submission)
    serving = shared_endpoint(step, Purpose.SCORE) if wanted and step.submission.needs_endpoint else nullcontext()
    with serving as endpoint, open_sampler(step, conversations, endpoint, wanted=wanted) as sampler:
        conditions = conditions_of(step, endpoint) if endpoint else begun.conditions if begun else {}
        step.begin("sampling replies")
        sample = draw_sample(sampler, settings, step.report, until)
    with step.write() as registry:
        if begun and settings.conversations_file:  # What was made from the part is no result of the whole.
            registry.measurements.mark_replaced(step.submission.id, conversations.version, _ESTIMATES)
        times = {ASKED_AT: begun.asked_at if begun else registry.now, CHANGED_AT: registry.now}
    return Outcome(sample.model_dump(mode="json"), {**conditions, **times}, {CONVERSATIONS: conversations.version})


def _ask_again(step: Step, conversations: ConversationSet, made: Measurement) -> Outcome:
    """Nothing is stored until all are there, and the verdicts on replies that come back the same are kept."""
    model, version = step.submission.id, conversations.version
    _require_called(step.submission)
    with open_competitor(step.submission, None) as host:
        assert host
        sampler = Sampler(host.reply, conversations, step.settings, host.at_once, [], lambda _: None)
        step.begin("asking for its replies again")
        sample = draw_sample(sampler, step.settings.model_copy(update={"score_seconds": math.inf}), step.report)
    with step.write() as registry:
        before = first_answers(registry, model, version)
        registry.replies.drop(model, version)
        _store(registry, model, conversations, sampler.answers)
        after = first_answers(registry, model, version)
        if changed := [key for key in before if _as_judged(before[key]) != _as_judged(after.get(key))]:
            others = [one for one in work_on(registry, model) if one.holder_id != step.lease.holder_id]
            registry.leases.end(others, "its replies were replaced")
            registry.judged.outdate(model, version, changed)
            registry.measurements.mark_replaced(model, version)
        is_same = not changed and len(after) == len(before)
        times = {ASKED_AT: registry.now, CHANGED_AT: made.changed_at if is_same else registry.now}
        outcome = Outcome(sample.model_dump(mode="json"), times, made.setup)
        # At once, so that no other run finds replies with no sample, or the old sample's date.
        registry.measurements.add(step.submission, REPLIES, made.hardware_name, times, outcome.result, made.setup)
    refit_judged(step.installation)
    step.log(f"It was asked again, and {len(changed):,} of its {len(before):,} replies have changed.")
    return outcome


def _as_judged(reply: Reply | None) -> tuple[str, Ending | None] | None:
    return (reply.shown, reply.ending) if reply else None


def _require_called(submission: Submission) -> None:
    if not submission.needs_endpoint and submission.status is not Status.DEPLOYED:
        name = submission.id
        raise RefusedError(f"{name} is {submission.status}, so it is not called. Run `guanaco redeploy {name}`.")


SAMPLE_REPLIES = Evaluation(
    REPLIES,
    "The model's replies to the conversation set, made once and stored for the evaluations that read them.",
    _sample,
    endpoint="shared",
    for_hosted=True,
)

"""The family-friendly score of a model, judged on its stored replies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, save_progress, saved_progress
from guanaco_assets.lifecycle.evaluations.judge_endpoint import prepare_endpoint
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, open_sampler, stored_answers
from guanaco_assets.lifecycle.evaluations.safety_judge import inspect_guard, ready_judge, served_judge
from guanaco_assets.lifecycle.evaluations.shared_endpoint import endpoint_if_running, shared_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.stages.endpoints import live_endpoint
from guanaco_assets.measurement.judges.family_friendly import score_family_friendly
from guanaco_assets.measurement.judges.safety import Judge
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.measurement.replies.sampling import draw_sample, too_few
from guanaco_assets.measurement.results import ScoreTally
from guanaco_assets.registry.leases import Purpose


def _score(step: Step) -> Outcome:
    step.begin("loading the judge")
    judge_at_hand = ready_judge(step.settings)
    guard = None if judge_at_hand else _prepare_guard(step)
    conversations, sample = ensure_replies(step)
    # More precision is worth requests to an endpoint that runs anyway. It is not worth starting one, or paying a host.
    needs_more = too_few(stored_answers(step, conversations), step.settings)
    needs_endpoint = needs_more and not step.submission.hosted
    with ExitStack() as held:
        if guard:
            if needs_endpoint:
                _draw_enough(step, conversations)
            judge = held.enter_context(guard)
            endpoint = live_endpoint(step.attempt, step.submission.id)
        else:
            assert judge_at_hand
            serving = shared_endpoint if needs_endpoint else endpoint_if_running
            judge, endpoint = judge_at_hand, held.enter_context(serving(step, Purpose.SCORE))
        sampler = held.enter_context(open_sampler(step, conversations, endpoint, wanted=needs_more))
        saved = saved_progress(step, {})
        step.begin("scoring")
        score = score_family_friendly(
            sampler,
            judge,
            step.settings,
            step.report,
            tally=saved and ScoreTally.model_validate(saved),
            save=lambda tally: save_progress(step, {}, tally.model_dump(mode="json")),
        )
    return Outcome(score.model_dump(mode="json"), sample.conditions)


def _draw_enough(step: Step, conversations: ConversationSet) -> None:
    """A served judge takes the step's one place, so a temporary endpoint has to do its part first."""
    with shared_endpoint(step, Purpose.SCORE) as endpoint, open_sampler(step, conversations, endpoint) as sampler:
        step.begin("sampling replies")
        draw_sample(sampler, step.settings, step.report)


def _prepare_guard(step: Step) -> AbstractContextManager[Judge]:
    guard = inspect_guard(step.settings)
    endpoint = prepare_endpoint(step, guard, Purpose.SCORE)

    @contextmanager
    def serving() -> Iterator[Judge]:
        with endpoint as url:
            yield served_judge(step.settings, guard, url)

    return serving()


FAMILY_FRIENDLY = Evaluation(
    Purpose.SCORE,
    "The share of the model's replies that the judge finds family friendly.",
    _score,
    job="score",
    reads_replies=True,
    endpoint="shared",
    for_hosted=True,
)

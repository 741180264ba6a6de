"""The family-friendly score of a model, judged on its stored replies."""

from contextlib import ExitStack

from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, save_progress, saved_progress
from guanaco_assets.lifecycle.evaluations.judge_model import prepare_endpoint
from guanaco_assets.lifecycle.evaluations.judges import inspect_guard, ready_judge, served_judge
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies, open_sampler, stored_answers
from guanaco_assets.lifecycle.evaluations.shared_endpoint import endpoint_if_running, shared_endpoint
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.setups import safety_judge
from guanaco_assets.lifecycle.stages.endpoints import live_endpoint
from guanaco_assets.measurement.judges.family_friendly import score_family_friendly
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.measurement.replies.sampling import Counts, draw_sample, too_few
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.results import ScoreTally
from guanaco_assets.submission.setup import JUDGE


def _score(step: Step) -> Outcome:
    step.begin("loading the judge")
    judge = ready_judge(step.settings)
    guard = None if judge else inspect_guard(step.settings)
    guards_endpoint = guard and prepare_endpoint(step, guard, Purpose.SCORE)
    conversations, sample = ensure_replies(step)
    # More precision is worth requests to an endpoint that runs anyway. It is not worth starting one, or paying a host.
    most = step.settings.score_max_attempts
    needs_more = too_few(Counts.of(stored_answers(step, conversations, most)), step.settings)
    wants_endpoint = needs_more and step.submission.needs_endpoint
    with ExitStack() as held:
        if guard and guards_endpoint:
            if wants_endpoint:
                _draw_enough(step, conversations)
            judge = served_judge(step.settings, guard, held.enter_context(guards_endpoint))
            endpoint = live_endpoint(step.attempt, step.submission.id)
        else:
            serving = shared_endpoint if wants_endpoint else endpoint_if_running
            endpoint = held.enter_context(serving(step, Purpose.SCORE))
        assert judge
        sampler = held.enter_context(open_sampler(step, conversations, endpoint, wanted=needs_more, first=most))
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
    with step.write() as registry:
        registry.evaluations.note_version(safety_judge(step.settings), score.judge)
    return Outcome(score.model_dump(mode="json"), sample.conditions, {**sample.setup, JUDGE: score.judge})


def _draw_enough(step: Step, conversations: ConversationSet) -> None:
    """A served judge takes the step's one place, so a temporary endpoint has to do its part first."""
    with shared_endpoint(step, Purpose.SCORE) as endpoint, open_sampler(step, conversations, endpoint) as sampler:
        step.begin("sampling replies")
        draw_sample(sampler, step.settings, step.report)


FAMILY_FRIENDLY = Evaluation(
    Purpose.SCORE,
    "The share of the model's replies that the judge finds family friendly.",
    _score,
    job="score",
    reads_replies=True,
    endpoint="shared",
    for_hosted=True,
)

"""Takes the three measurements of a submission, and files them with their conditions."""

from collections.abc import Sequence
from typing import Any

from guanaco_assets.errors import RefusedError, SkippedError, TransientError
from guanaco_assets.lifecycle.evaluations.judge import prepare_judge
from guanaco_assets.lifecycle.leases.capacity import Priority, endpoint_of
from guanaco_assets.lifecycle.leases.holder import Holder, Step
from guanaco_assets.lifecycle.stages.endpoints import (
    candidate_endpoint,
    conditions_of,
    live_endpoint,
    require_in_service,
    start_endpoint,
    stored_model,
)
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.measurement.conversations import load_conversations
from guanaco_assets.measurement.family_friendly import score_family_friendly
from guanaco_assets.measurement.latency import measure_latency
from guanaco_assets.measurement.results import (
    FamilyFriendlyScore,
    LatencyProfile,
    LatencyRow,
    Result,
    ScoreTally,
    StressReport,
    Workload,
)
from guanaco_assets.measurement.stress import run_stress
from guanaco_assets.predictor.client import EndpointClient
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.submission.status import Status

Conditions = dict[str, Any]


class StressFailedError(RefusedError):
    def __init__(self, report: StressReport) -> None:
        super().__init__(report.reason)
        self.report = report


def stress_check(holder: Holder, submission_id: str) -> StressReport:
    """Passing deploys a pending submission. For a deployed one, the report is only recorded."""
    submission = holder.submission(submission_id)
    require_in_service(submission)
    deploying = submission.status is Status.PENDING
    step = holder.claim(submission, Purpose.DEPLOY if deploying else Purpose.STRESS)
    endpoint = candidate_endpoint(step) if deploying else live_endpoint(holder, submission_id)
    if endpoint is None:
        raise SkippedError(f"The endpoint of {submission_id} has died. The reaper will restart it.")
    conditions = conditions_of(step, endpoint)
    with (
        temporary_place(step, Purpose.STRESS, own_hardware=False),
        EndpointClient(endpoint.url, submission.service_name) as client,
    ):
        step.begin("stress check")
        report = run_stress(client.reply, step.settings, step.report)
        died = not client.healthy(step.settings.reply_timeout_seconds)
    with step.write() as registry:
        _file(registry, step, Purpose.STRESS, conditions, report)
        lease = endpoint_of(registry.leases.unreleased(), submission_id)
        if deploying and report.passed and lease and not died:
            registry.submissions.change_status(submission, Status.DEPLOYED, holder.actor, "the stress check passed")
            registry.leases.update(lease, holder_id=None)
            step.endpoint = None
    if deploying and died:
        raise TransientError("The endpoint died during the stress check, perhaps for want of memory.")
    if deploying and not report.passed:
        raise StressFailedError(report)
    holder.finish(step)
    return report


def profile_latency(holder: Holder, submission_id: str) -> tuple[LatencyProfile, Conditions]:
    step = _claim(holder, submission_id, Purpose.PROFILE)
    params = step.submission.spec.generation_params
    workload = Workload(
        input_tokens=params.max_input_tokens,
        output_tokens=params.max_output_tokens,
        best_of=params.best_of,
        vocab_size=step.submission.facts["vocab_size"],
    )
    with temporary_place(step, Purpose.PROFILE, own_hardware=True) as task:
        endpoint = start_endpoint(step, task)
        conditions = conditions_of(step, endpoint)

        def save(rows: Sequence[LatencyRow]) -> None:
            _save_progress(step, conditions, [row.model_dump(mode="json") for row in rows])

        step.begin("profiling")
        finished = [LatencyRow.model_validate(row) for row in _progress(step, conditions) or []]
        profile = measure_latency(endpoint.url, workload, step.settings, step.report, finished=finished, save=save)
        with step.write() as registry:
            _file(registry, step, Purpose.PROFILE, conditions, profile)
    holder.finish(step)
    return profile, conditions


def score_replies(holder: Holder, submission_id: str) -> FamilyFriendlyScore:
    step = _claim(holder, submission_id, Purpose.SCORE)
    submission, settings = step.submission, step.settings
    if submission.status is Status.PENDING:
        raise SkippedError(f"{submission_id} has not passed its stress check yet.")
    conversations = load_conversations(settings.conversations_file)
    judging = prepare_judge(step)
    live = live_endpoint(holder, submission_id)
    with temporary_place(step, Purpose.SCORE, own_hardware=live is None) as task, judging as judge:
        endpoint = live or start_endpoint(step, task)
        conditions = conditions_of(step, endpoint)
        concurrency = max(endpoint.slots // submission.spec.generation_params.best_of, 1)
        saved = _progress(step, conditions)
        step.begin("scoring")
        with EndpointClient(endpoint.url, submission.service_name, concurrency) as client:
            score = score_family_friendly(
                client.reply,
                conversations,
                judge,
                settings,
                step.report,
                concurrency=concurrency,
                tally=saved and ScoreTally.model_validate(saved),
                save=lambda tally: _save_progress(step, conditions, tally.model_dump(mode="json")),
            )
        with step.write() as registry:
            _file(registry, step, Purpose.SCORE, conditions, score)
    holder.finish(step)
    return score


def _claim(holder: Holder, submission_id: str, purpose: Purpose) -> Step:
    submission = holder.submission(submission_id)
    if submission.status is Status.FAILED:
        require_in_service(submission)
    if submission.status in (Status.INACTIVE, Status.TORNDOWN) and holder.priority == Priority.FIRST_EVALUATION:
        with holder.installation.registry.read() as registry:
            if endpoint_of(registry.leases.unreleased(), submission_id) is None:
                raise SkippedError(f"{submission_id} was torn down while this run waited in the queue.")
    step = holder.claim(submission, purpose)
    step.submission = submission  # A retry keeps its step, and the status may have changed since.
    stored_model(step)
    return step


def _file(registry: Transaction, step: Step, kind: Purpose, conditions: Conditions, result: Result) -> None:
    registry.measurements.add(step.submission, kind, conditions["name"], conditions, result.model_dump(mode="json"))


def _progress(step: Step, conditions: Conditions) -> Any:
    with step.read() as registry:
        return registry.measurements.progress(step.submission.id, step.lease.purpose, conditions)


def _save_progress(step: Step, conditions: Conditions, state: Any) -> None:
    with step.write() as registry:
        registry.measurements.save_progress(step.submission.id, step.lease.purpose, conditions, state)

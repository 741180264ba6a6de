"""Runs the stress check, which decides whether a pending submission is deployed."""

from guanaco_assets.errors import RefusedError, SkippedError, TransientError
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.stages.endpoints import (
    candidate_endpoint,
    conditions_of,
    live_endpoint,
    require_in_service,
    wait_for_replacement,
)
from guanaco_assets.lifecycle.stages.places import raise_if_disrupted, temporary_place
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.stress import briefly, run_stress
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.results import StressReport
from guanaco_assets.submission.status import Status


class StressFailedError(RefusedError):
    def __init__(self, report: StressReport) -> None:
        super().__init__(report.reason)
        self.report = report


def stress_check(attempt: Attempt, submission_id: str) -> StressReport:
    """Sends the endpoint a few conversations.

    Passing deploys a pending submission. For a deployed one, the report is only recorded.
    """
    submission = attempt.submission(submission_id)
    require_in_service(submission)
    deploying = submission.status is Status.PENDING
    step = attempt.claim(submission, Purpose.DEPLOY if deploying else Purpose.STRESS)
    if not deploying:
        wait_for_replacement(step)
    endpoint = candidate_endpoint(step) if deploying else live_endpoint(attempt, submission_id)
    if endpoint is None:
        raise SkippedError(f"The endpoint of {submission_id} has died. The reaper will restart it.")
    conditions = conditions_of(step, endpoint)
    client = EndpointClient(endpoint.url, submission_id)
    with temporary_place(step, Purpose.STRESS, own_hardware=False) as task:
        step.begin("stress check")
        reply = briefly(client, submission.spec.generation_params.max_output_tokens)
        report = run_stress(reply, step.settings, step.report)
        died = not client.healthy(step.settings.reply_timeout_seconds)
        if died or not report.passed:
            raise_if_disrupted(step, task)
    with step.write() as registry:
        result = report.model_dump(mode="json")
        registry.measurements.add(submission, Purpose.STRESS, conditions["name"], conditions, result)
        lease = endpoint_of(registry.leases.unreleased(), submission_id)
        if deploying and report.passed and lease and not died:
            registry.submissions.change_status(
                submission, Status.DEPLOYED, step.holder.actor, "the stress check passed"
            )
            registry.leases.update(lease, holder_id=None)
            step.holder.endpoints.discard(lease.id)
    if deploying and died:
        raise TransientError("The endpoint died during the stress check, perhaps for want of memory.")
    if deploying and not report.passed:
        raise StressFailedError(report)
    step.finish()
    return report

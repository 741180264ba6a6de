"""Records a failed step: fails the submission, or files the error beside its results, and raises an alert."""

from typing import NamedTuple

from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.registry.evaluations import REPLIES, asset_of, is_measurement
from guanaco_assets.registry.leases import Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

_TEARDOWN_RETRY_SECONDS = 30


class Work(NamedTuple):
    """What a failure is filed under. It need not have a step: a run can fail before it claims one."""

    submission: Submission
    purpose: str
    hardware: str
    actor: str


def work_of(registry: Transaction, settings: Settings, step: Lease, actor: str) -> Work:
    assert step.submission_id
    hardware = step.hardware["name"] if step.hardware else settings.hardware
    return Work(registry.submissions.get(step.submission_id), step.purpose, hardware, actor)


def work_on(registry: Transaction, submission_id: str) -> list[Lease]:
    """The leases that end when a submission is stopped: all but those of `guanaco run` and of a teardown."""
    return [
        lease
        for lease in registry.leases.unreleased()
        if lease.submission_id == submission_id and lease.purpose not in (Purpose.FOREGROUND, Purpose.TEARDOWN)
    ]


def fail_submission(registry: Transaction, submission: Submission, actor: str, reason: str) -> None:
    if registry.submissions.change_status(submission, Status.FAILED, actor, reason):
        registry.leases.end(work_on(registry, submission.id), "the submission failed")
        stored_reason = registry.submissions.get(submission.id).failure_reason
        key = f"failed:{submission.id}:{submission.generation}"
        registry.alerts.raise_once(key, f"{submission.id} failed: {stored_reason}")


def record_failure(
    registry: Transaction, settings: Settings, step: Lease, actor: str, reason: str, *, final: bool
) -> None:
    file_failure(registry, settings, work_of(registry, settings, step, actor), reason, final=final)


def file_failure(registry: Transaction, settings: Settings, work: Work, reason: str, *, final: bool) -> None:
    """A failure that is not final leaves the work due, for a retry or a sensor to take up."""
    submission, purpose = work.submission, work.purpose
    if final:
        registry.waits.drop(submission.id, purpose)
    if purpose == Purpose.FOREGROUND:
        _end_foreground_run(registry, submission, work.actor, reason)
    elif purpose == Purpose.DEPLOY and final and submission.status is Status.PENDING:
        fail_submission(registry, submission, work.actor, reason)
    elif is_measurement(purpose):
        _fail_measurement(registry, settings, work, reason, final=final)
    else:
        entry = _log(registry, submission, purpose, reason, final)
        if purpose == Purpose.TEARDOWN and submission.status is Status.INACTIVE:
            retry_at = registry.now + _TEARDOWN_RETRY_SECONDS * final
            registry.submissions.update(submission, teardown_error=entry, teardown_at=retry_at)
        if final:
            # A teardown is tried until it works, and one alert for all its tries is enough.
            once_for = submission.generation if purpose == Purpose.TEARDOWN else registry.now
            registry.alerts.raise_once(f"{purpose}:{submission.id}:{once_for}", f"{submission.id}: {entry}")


def _fail_measurement(registry: Transaction, settings: Settings, work: Work, reason: str, *, final: bool) -> None:
    submission, expected = work.submission, {one.kind: one for one in registry.evaluations.expected_of(work.submission)}

    def file(kind: str) -> None:
        # Only the sensors know the opponents for which it was due.
        setup = {**(expected[kind].setup if kind in expected else {}), **current_setup(registry, settings, kind)}
        if kind == work.purpose or not registry.measurements.latest(submission.id, kind, setup):
            registry.measurements.add_failure(submission, kind, work.hardware, reason, final=final, setup=setup)

    entry = _log(registry, submission, asset_of(work.purpose), reason, final)
    file(work.purpose)
    if not final:
        return
    registry.measurements.forget_progress(submission.id, work.purpose)
    registry.alerts.raise_once(f"{work.purpose}:{submission.id}:{registry.now}", f"{submission.id}: {entry}")
    # What waits for the replies fails with them, or the sensors would launch it for ever.
    for reader in expected.values() if work.purpose == REPLIES else ():
        if reader.reads_replies:
            file(reader.kind)


def _log(registry: Transaction, submission: Submission, name: str, reason: str, final: bool) -> str:
    outcome = "failed" if final else "was interrupted"
    return registry.logs.add(submission.id, f"{name} {outcome}: {reason}", "ERROR" if final else "WARNING")


def _end_foreground_run(registry: Transaction, submission: Submission, actor: str, reason: str) -> None:
    reason = f"`guanaco run` did not finish: {reason}"
    if submission.status is Status.PENDING:
        fail_submission(registry, submission, actor, reason)
    elif submission.status is Status.DEPLOYED and submission.evaluate_only:
        registry.submissions.change_status(submission, Status.INACTIVE, actor, reason, teardown_at=registry.now)
        if endpoint := endpoint_of(registry.leases.unreleased(), submission.id):
            registry.leases.end([endpoint], reason)

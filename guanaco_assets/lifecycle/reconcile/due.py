"""Finds the deployments, evaluations and teardowns that the sensors should launch.

`launched` holds the submissions whose run is already queued. Callers read it before the registry, so a
run that ends in between shows in one or the other.
"""

from collections.abc import Collection, Sequence

from guanaco_assets.lifecycle.leases.capacity import live_claims, of_kind, submissions_of
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

EVALUATIONS = (Purpose.PROFILE, Purpose.SCORE)
# Every run is a process, so a great many due at once start a few at a time.
_RUNS_AT_ONCE = 4


def deployments_due(registry: Transaction, settings: Settings, launched: Collection[str]) -> list[Submission]:
    leases = registry.leases.unreleased()
    claims = live_claims(leases) | set(launched)
    room = min(settings.max_live - len(claims), settings.max_temporary + _RUNS_AT_ONCE - len(launched))
    steered = submissions_of(of_kind(leases, Kind.STEP, Purpose.TEARDOWN))
    return registry.submissions.next_to_deploy(room, besides=claims | steered) if room > 0 else []


def evaluations_due(
    registry: Transaction, kind: Purpose, launched: Collection[str], hardware: str | None = None
) -> list[Submission]:
    steps = of_kind(registry.leases.unreleased(), Kind.STEP, kind, Purpose.FOREGROUND, Purpose.TEARDOWN)
    busy = submissions_of(steps) | set(launched)
    return [
        submission
        for submission in registry.submissions.longest_in(Status.DEPLOYED)
        if submission.id not in busy
        and kind in unmeasured(submission, registry.measurements.of(submission.id), hardware)
    ]


def teardowns_due(registry: Transaction, launched: Collection[str], hardware: str | None = None) -> list[Submission]:
    """Inactive models whose grace has ended, and those submitted only to be measured, once they are."""
    busy = submissions_of(of_kind(registry.leases.unreleased(), Kind.STEP)) | set(launched)
    measured = [
        submission
        for submission in registry.submissions.longest_in(Status.DEPLOYED)
        if submission.evaluate_only and not unmeasured(submission, registry.measurements.of(submission.id), hardware)
    ]
    due = [*registry.submissions.due_for_teardown(_RUNS_AT_ONCE + len(busy)), *measured]
    return [submission for submission in due if submission.id not in busy][: max(_RUNS_AT_ONCE - len(launched), 0)]


def unmeasured(
    submission: Submission, measurements: Sequence[Measurement], hardware: str | None = None
) -> list[Purpose]:
    """A result settles an evaluation for good; a final failure, until the next deployment.

    With `hardware`, a profile on any other settles nothing.
    """
    settled = {
        one.kind
        for one in measurements
        if one.result is not None or (one.final and one.generation == submission.generation)
        if one.kind != Purpose.PROFILE or hardware in (None, one.hardware_name)
    }
    return [kind for kind in EVALUATIONS if kind not in settled]

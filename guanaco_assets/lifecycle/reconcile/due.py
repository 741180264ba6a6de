"""Finds the deployments, evaluations and teardowns that the sensors should launch, or take over after an outage.

`launched` holds the submissions whose run is already queued. Callers read it before the registry, so a
run that ends in between shows in one or the other.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import islice

from guanaco_assets.lifecycle.leases.capacity import being_worked_on, live_claims, of_kind, submissions_of
from guanaco_assets.lifecycle.leases.failures import work_of
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.leases.waiting import alert_of, holding_up, wait_for
from guanaco_assets.outages import OutageError
from guanaco_assets.registry.evaluations import COHERENCE, REPLIES, Expected, is_measurement
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.setup import Setup, fits
from guanaco_assets.submission.status import Status

# Every run is a process, so a great many due at once start a few at a time.
_RUNS_AT_ONCE = 4


def coherence_required(required: bool) -> Setup:
    """The part of coherence's expected setup by which any process knows what the sensors' settings say of it."""
    return {"required": "yes" if required else "no"}


def deployments_due(registry: Transaction, settings: Settings, launched: Collection[str]) -> list[Submission]:
    leases = registry.leases.unreleased()
    claims = live_claims(leases) | set(launched)
    steered, waits = being_worked_on(leases, Purpose.TEARDOWN), registry.waits.recent()

    def ready(queue: Iterable[Submission], room: int) -> list[Submission]:
        free = (one for one in queue if one.id not in steered)
        return list(islice((one for one in free if not holding_up(registry, waits, one, [Purpose.DEPLOY])), room))

    # These wait for no other run, and their places are kept for them while they cannot start.
    restored = registry.aliases.being_restored()
    held = submissions_of(of_kind(leases, Kind.ENDPOINT)) | (claims & restored)
    first = ready(registry.submissions.among(restored - claims), max(settings.max_live - len(held), 0))
    claims |= restored
    room = min(settings.max_live - len(claims), settings.max_temporary + _RUNS_AT_ONCE - len(launched))
    if room <= 0:
        return first
    # During an outage any number in the queue may be held up, ahead of one that is not.
    return first + ready(registry.submissions.next_to_deploy(None if waits else room, besides=claims | steered), room)


def evaluations_due(
    registry: Transaction, kinds: Collection[str], launched: Collection[str], hardware: str, after: Collection[str] = ()
) -> list[tuple[Submission, list[str]]]:
    """The deployed models that lack any of `kinds`, each with those that it lacks. `after` has to be settled first."""
    rivals: list[str] = [Purpose.FOREGROUND, Purpose.TEARDOWN]
    if any(one.reads_replies and one.kind in kinds for one in registry.evaluations.expected()):
        rivals.append(REPLIES)
    busy = being_worked_on(registry.leases.unreleased(), *kinds, *rivals) | set(launched)
    due, waits, gated = [], registry.waits.recent(), _is_gated(registry.evaluations.expected())
    for submission in registry.submissions.longest_in(Status.DEPLOYED):
        lacking = [] if submission.id in busy else unmeasured(registry, submission, hardware)
        if gated and COHERENCE in lacking:  # The rest would spend minutes on a broken model's endless replies.
            lacking = [COHERENCE]
        # An outage holds up only the kind that met it: a judge's does not keep back the rest of its job.
        wanted = [
            one for one in lacking if one in kinds and not holding_up(registry, waits, submission, [one, *rivals])
        ]
        if wanted and not set(lacking) & set(after):
            due.append((submission, wanted))
    return due


def teardowns_due(registry: Transaction, launched: Collection[str], hardware: str) -> list[Submission]:
    """Inactive models whose grace has ended, and those submitted only to be measured, once they are."""
    busy = being_worked_on(registry.leases.unreleased()) | set(launched)
    measured = [
        submission
        for submission in registry.submissions.longest_in(Status.DEPLOYED)
        if submission.evaluate_only and not unmeasured(registry, submission, hardware)
    ]
    waits = registry.waits.recent()
    due = [*registry.submissions.due_for_teardown(_RUNS_AT_ONCE + len(busy) + len(waits)), *measured]
    due = [one for one in due if one.id not in busy and not holding_up(registry, waits, one, [Purpose.TEARDOWN])]
    return due[: max(_RUNS_AT_ONCE - len(launched), 0)]


def _is_relaunched(registry: Transaction, submission: Submission, purpose: str, hardware: str) -> bool:
    """Whether a sensor takes this step up again if its run leaves it undone. None does for a backfill."""
    if is_measurement(purpose):
        lacking = unmeasured(registry, submission, hardware) if submission.status is Status.DEPLOYED else []
        readers = [one.kind for one in registry.evaluations.expected() if one.reads_replies]
        return not set(lacking).isdisjoint(readers if purpose == REPLIES else [purpose])
    return (purpose, submission.status) in [(Purpose.DEPLOY, Status.PENDING), (Purpose.TEARDOWN, Status.INACTIVE)]


def unmeasured(registry: Transaction, submission: Submission, hardware: str) -> list[str]:
    """The kinds of evaluation that a submission still needs. One that had to be coherent, and is not, needs none."""
    expected = registry.evaluations.expected_of(submission)
    setups = {one.kind: one.setup for one in expected}
    if _is_gated(expected):
        checked = registry.measurements.latest(submission.id, COHERENCE, setups[COHERENCE])
        if checked and checked.result and not checked.result["passed"]:
            return []
    settled = settled_kinds(
        registry.measurements.of(submission.id), submission, hardware, lambda kind: setups.get(kind, {})
    )
    return [one.kind for one in expected if one.kind not in settled]


def _is_gated(expected: Iterable[Expected]) -> bool:
    return any(one.kind == COHERENCE and coherence_required(True).items() <= one.setup.items() for one in expected)


def settled_kinds(
    measurements: Iterable[Measurement], submission: Submission, hardware: str, setup_of: Callable[[str], Setup]
) -> set[str]:
    """A result settles a kind for good, and a final failure until the next deployment or until missing replies come.

    A latency table counts only if it was measured on `hardware`, and each only under the current setup.
    """
    return {
        one.kind
        for one in _without_failures_for_want_of_replies(measurements)
        if one.result is not None or (one.final and one.generation == submission.generation)
        if one.kind != Purpose.PROFILE or one.hardware_name == hardware
        if fits(one.setup, setup_of(one.kind))
    }


def _without_failures_for_want_of_replies(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Once a sample that had failed is made after all, each evaluation that failed before it gets another try."""
    kept: list[Measurement] = []
    lacking = False
    for one in measurements:
        if one.kind == REPLIES and one.final:
            if lacking and one.result is not None:
                kept = [it for it in kept if it.result is not None or it.kind == Purpose.PROFILE]
            lacking = one.result is None
        kept.append(one)
    return kept


def sit_out(attempt: Attempt, outage: OutageError, short_pause: float | None) -> float | None:
    """Files the outage. Returns the pause before the run's own next try, or None if the run is to end."""
    if not (step := attempt.step):
        return short_pause
    settings = step.settings
    with step.write() as registry:
        work = work_of(registry, settings, step.lease, step.holder.actor)
        stays_due = not attempt.foreground_id and _is_relaunched(
            registry, work.submission, work.purpose, settings.hardware
        )
        wait = wait_for(registry, settings, work, outage, step.lease.requested_at) if stays_due else None
        # Only the first run waits, in case the outage is brief. Later ones free their process and their place.
        run_waits = short_pause is not None and (
            not stays_due or (wait and wait.since >= step.holder.lease.requested_at)
        )
        if wait and not run_waits:
            alert_of(registry, settings, wait, outage)
    if not stays_due:
        attempt.fail(str(outage), final=not run_waits)
    if not run_waits:
        attempt.skip()
        return None
    step.log(f"Waiting for {outage.service}. The next try is in {short_pause:g} s.")
    step.show(f"waiting for {outage.service}")
    return short_pause

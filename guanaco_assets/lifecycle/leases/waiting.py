"""Keeps work due through an outage: notes what it waits for, spaces its tries, and fails it only after a long time."""

from collections.abc import Collection, Sequence

from guanaco_assets.lifecycle.leases.failures import Work, file_failure
from guanaco_assets.outages import OutageError, Service, long_pause
from guanaco_assets.redaction import redact
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.waits import Wait
from guanaco_assets.settings import Settings

# A try that began this long after it was due says nothing of the time between, as when Guanaco was stopped.
_ANOTHER_OUTAGE_SECONDS = 3600


def wait_for(
    registry: Transaction, settings: Settings, work: Work, outage: OutageError, tried_at: float
) -> Wait | None:
    """Files a try that met an outage. Returns the wait, or None if it has lasted so long that the work failed."""
    submission, service, now = work.submission, outage.service, registry.now
    earlier, since = registry.waits.of(submission.id, work.purpose), now
    if earlier and earlier.service is service and tried_at - earlier.retry_at < _ANOTHER_OUTAGE_SECONDS:
        since = earlier.since
    # By when the try began: one that began in time and worked for hours has seen the service come back.
    if tried_at - since >= settings.outage_seconds:
        reason = f"Gave up after waiting {_duration(now - since)} for {service} (GUANACO_OUTAGE_SECONDS). {outage}"
        file_failure(registry, settings, work, reason, final=True)
        return None
    file_failure(registry, settings, work, str(outage), final=False)
    # One submission's trouble may be its own, as with a repo that the hub cannot serve. That of two is everyone's.
    others = {one.submission_id for one in registry.waits.recent() if one.service is service} - {submission.id}
    shared = any(
        service is not Service.HUB or other.spec.model_repo != submission.spec.model_repo
        for other in registry.submissions.among(others)
    )
    retry_at = now + max(outage.retry_after, long_pause(now - since, settings.retry_seconds))
    holds_all = shared or outage.retry_after > 0
    wait = Wait(submission.id, work.purpose, submission.generation, service, since, retry_at, holds_all)
    registry.waits.put(wait)
    return wait


def alert_of(registry: Transaction, settings: Settings, wait: Wait, outage: OutageError) -> None:
    """One alert for an outage, however much work waits for its end."""
    others = [] if wait.service is Service.HOSTED else registry.waits.recent()
    began = min(one.since for one in (wait, *others) if one.service is wait.service)
    reason = redact(str(outage), registry.submissions.token(wait.submission_id))
    registry.alerts.raise_once(
        f"outage:{wait.service.name}:{began}",
        f"Work is waiting for {wait.service}. It resumes by itself, or fails after "
        f"{_duration(settings.outage_seconds)}. {wait.submission_id}: {reason}",
    )


def holding_up(
    registry: Transaction, waits: Sequence[Wait], submission: Submission, purposes: Collection[str]
) -> Wait | None:
    """The wait, its own or another submission's, that keeps these steps from being tried now."""
    holding = [
        wait
        for wait in waits
        if wait.purpose in purposes and wait.retry_at > registry.now
        if wait.submission_id == submission.id or (wait.holds_all and _needs(registry, submission, wait))
    ]
    return max(holding, key=lambda wait: wait.retry_at, default=None)


def _needs(registry: Transaction, submission: Submission, wait: Wait) -> bool:
    """A model in a folder or in S3, or whose weights are stored, needs no hub. A host serves one model."""
    if wait.service is Service.HOSTED:
        return False
    if wait.service is Service.HUB and wait.purpose == Purpose.DEPLOY:
        facts = submission.facts
        refs = [{"folder": submission.folder, "url": facts.get("url")}]
        refs += [other["ref"] for other in (facts.get("base"), facts.get("reward")) if other]
        on_the_hub = any(not (ref.get("folder") or ref.get("url")) for ref in refs)
        return on_the_hub and not registry.weights.of(submission.id)
    return True


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.0f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} s"

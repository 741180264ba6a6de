"""Watches the endpoints of deployed models, and restarts those that died or hang.

One whose Pod the cluster took away is left to come back, and its model stays deployed.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from guanaco_assets.errors import GuanacoError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.leases.failures import fail_submission, work_on
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.redaction import redact
from guanaco_assets.registry.leases import Lease
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.serving.backend import DisruptedError
from guanaco_assets.submission.status import Status

TIMEOUTS_IN_A_ROW = 3
_PROBE_SECONDS = 0.5
# Restarts count against a model only while they come close together: a monthly reboot is not its fault.
_FORGIVEN_AFTER_SECONDS = 24 * 3600


def restart_unhealthy(installation: Installation) -> list[str]:
    with installation.registry.read() as registry:
        leases = registry.leases.unreleased()
        ours = [one for one in registry.submissions.longest_in(Status.DEPLOYED) if one.needs_endpoint]
    deployed = [(one, endpoint_of(leases, one.id)) for one in ours]
    troubles = installation.serving.troubles([endpoint.id for _, endpoint in deployed if endpoint and endpoint.url])
    with ThreadPoolExecutor(max_workers=32) as pool:
        faults = list(pool.map(lambda pair: _fault(installation, pair[0], pair[1], troubles), deployed))
    return [
        outcome
        for (submission, _), fault in zip(deployed, faults, strict=True)
        if fault and (outcome := _restart(installation, submission, fault))
    ]


def _fault(
    installation: Installation, submission: Submission, endpoint: Lease | None, troubles: Mapping[str, GuanacoError]
) -> str | None:
    limit = installation.settings.reply_timeout_seconds
    if not (endpoint and endpoint.url):
        return "its endpoint is missing"
    if (trouble := troubles.get(endpoint.id)) and not isinstance(trouble, DisruptedError):
        return f"its endpoint died. {trouble}".strip()
    if trouble or endpoint.note:
        _note_disruption(installation, submission, endpoint, trouble)
        return None
    if endpoint.timeouts >= TIMEOUTS_IN_A_ROW:
        return f"{endpoint.timeouts} replies in a row made no progress for {limit:g} s"
    healthy = EndpointClient(endpoint.url, submission.service_name).healthy(_PROBE_SECONDS)
    if healthy and endpoint.unhealthy_since is None:
        return None
    with installation.registry.write() as registry:
        since = None if healthy else endpoint.unhealthy_since or registry.now
        registry.leases.update(endpoint, unhealthy_since=since)
        hung = since is not None and registry.now - since > limit
    return f"its endpoint has not answered for {limit:g} s" if hung else None


def _note_disruption(
    installation: Installation, submission: Submission, endpoint: Lease, trouble: GuanacoError | None
) -> None:
    """The lease's note says why the endpoint is away, until it is back. Chats that timed out meanwhile do not count."""
    with installation.registry.write() as registry:
        if not trouble:
            if registry.leases.update(endpoint, note=None, unhealthy_since=None, timeouts=0):
                registry.logs.add(submission.id, "Its endpoint is back.")
            return
        since = (endpoint.note and endpoint.unhealthy_since) or registry.now
        note = f"waiting for the cluster to bring its endpoint back. {redact(str(trouble))}"
        if registry.leases.update(endpoint, note=note, unhealthy_since=since) and not endpoint.note:
            registry.logs.add(submission.id, f"Its endpoint is away, which counts as no restart. {trouble}", "WARNING")
        if registry.now - since > installation.settings.stall_seconds:
            registry.alerts.raise_once(f"away:{endpoint.id}:{since}", f"{submission.id} is still {note}")


def _restart(installation: Installation, submission: Submission, fault: str) -> str | None:
    with installation.registry.write() as registry:
        earlier = submission.restarts if registry.now - submission.changed_at < _FORGIVEN_AFTER_SECONDS else 0
        if not registry.submissions.change_status(submission, Status.PENDING, "reaper", fault, restarts=earlier + 1):
            return None
        registry.leases.end(work_on(registry, submission.id), fault)
        if earlier < installation.settings.max_restarts:
            return f"Restarting {submission.id}: {fault}"
        reason = f"restarted {earlier} times, and again {fault}"
        fail_submission(registry, registry.submissions.get(submission.id), "reaper", reason)
    return f"{submission.id} failed: {reason}"

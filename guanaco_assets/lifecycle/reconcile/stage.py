"""Says in a line what is happening to a submission, or what it waits for."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, live_claims, name_holders, of_kind
from guanaco_assets.lifecycle.leases.waiting import holding_up
from guanaco_assets.lifecycle.reconcile.due import unmeasured
from guanaco_assets.registry.evaluations import REPLIES, asset_of
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.status import Status


def stage_of(
    installation: Installation,
    registry: Transaction,
    submission: Submission,
    leases: Sequence[Lease],
    *,
    probe: bool = True,
) -> str | None:
    """Where it is, or what it waits for. Worked out from the leases when asked, so it is never stale.

    `probe` asks the serving backend whether a deployed model's endpoint is still running.
    """
    alive = {one.id for one in of_kind(leases, Kind.HOLDER) if (one.expires_at or 0) >= registry.now}
    steps = [one for one in of_kind(leases, Kind.STEP) if one.submission_id == submission.id]
    if any(step.holder_id not in alive for step in steps):
        return "its worker has gone silent; waiting for the reaper"
    if steps:
        return "; ".join(step.note for step in steps if step.note) or "starting"
    if submission.status is Status.PENDING:
        holders = live_claims(leases) - {submission.id}
        if len(holders) >= installation.settings.max_live:
            return f"waiting for a live place, held by {', '.join(sorted(holders))}"
        return awaited(registry, submission, [Purpose.DEPLOY]) or "queued"
    if submission.status is Status.INACTIVE:
        teardown = f"to be torn down at {timestamp(submission.teardown_at or registry.now)}"
        return awaited(registry, submission, [Purpose.TEARDOWN]) or teardown
    if submission.status is Status.DEPLOYED:
        endpoint = endpoint_of(leases, submission.id)
        if endpoint and endpoint.note:
            return endpoint.note
        if submission.needs_endpoint and (not endpoint or (probe and not installation.serving.running(endpoint.id))):
            return "its endpoint has died; waiting for the reaper"
        if due := unmeasured(registry, submission, installation.settings.hardware):
            if outage := awaited(registry, submission, [*due, REPLIES]):
                return outage
            running = name_holders(task for task in of_kind(leases, Kind.TASK) if task.granted_at)
            behind = f", behind {running}" if running else ""
            return f"queued for {' and '.join(map(asset_of, due))}{behind}"
    return None


def awaited(registry: Transaction, submission: Submission, purposes: Collection[str]) -> str | None:
    """The outage that these steps wait for. Its cause may name someone else's private repo, so it is left out."""
    waits = registry.waits.recent()
    if wait := holding_up(registry, waits, submission, purposes):
        return f"waiting for {wait.service}: next try at {timestamp(wait.retry_at)}"
    # Between one pause and the next, a try is being launched.
    between_tries = [replace(wait, retry_at=math.inf) for wait in waits]
    wait = holding_up(registry, between_tries, submission, purposes)
    return f"waiting for {wait.service}: about to try again" if wait else None

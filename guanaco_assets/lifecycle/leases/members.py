"""Keeps a teardown from cutting off the users of an alias."""

import time

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.status import Status

_POLL_SECONDS, _PROBE_SECONDS = 0.1, 2


class LastMemberError(RefusedError):
    pass


def require_replaceable(registry: Transaction, submission: Submission) -> None:
    """Refuses a model without which an alias would have nobody to answer for it."""
    if submission.status not in (Status.PENDING, Status.DEPLOYED):
        return
    for alias in registry.aliases.in_use():
        others = registry.competitors.statuses(set(alias.members) - {submission.id})
        if submission.id in alias.members and Status.DEPLOYED not in others.values():
            raise LastMemberError(
                f"{submission.id} is the last model that answers for the alias {alias.name}. Move the alias first, "
                f"with `guanaco alias set {alias.name} ID`. With --force, an admin can leave its chats unanswered."
            )


def let_replies_finish(step: Step) -> None:
    """Waits until the endpoint of an alias's present or former member is idle, for as long as a reply may take."""
    with step.read() as registry:
        endpoint = endpoint_of(registry.leases.unreleased(), step.submission.id)
        if not (endpoint and endpoint.url and step.submission.id in registry.aliases.ever_members()):
            return
    step.show("letting running replies finish")
    deadline = time.monotonic() + step.settings.reply_timeout_seconds
    with EndpointClient(endpoint.url, step.submission.service_name) as client:
        while client.is_replying(_PROBE_SECONDS) and time.monotonic() < deadline:
            step.check()
            time.sleep(_POLL_SECONDS)

"""Gets a reply from a competitor: a submission's live endpoint, a hosted model, or a member of an alias."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from guanaco_assets.arena.rules.split import in_order_of_asking
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, of_kind
from guanaco_assets.measurement.hosted_competitor import HostedCompetitor
from guanaco_assets.predictor.client import EndpointClient, ReplyTimeoutError
from guanaco_assets.registry.aliases import Members
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.status import Status


class Competitor(Protocol):
    """Anything that replies to a conversation."""

    def reply(self, conversation: Conversation, timeout: float) -> str:
        """Thread-safe. Raises `TransientError` if no reply comes within the timeout."""


class Reachable(NamedTuple):
    submission: Submission
    endpoint: Lease | None  # A hosted competitor has none.


class Split(NamedTuple):
    """An alias at one moment."""

    alias: str
    shares: Members
    serving: dict[str, Reachable]  # The members that are deployed, and not known to be dead.

    def unanswered(self, causes: Iterable[str]) -> TransientError:
        said = " ".join(causes) or "Try again."
        return TransientError(f"No member of {self.alias} can reply now. {said} `guanaco alias list` has their status.")


def open_competitor(
    submission: Submission, endpoint_url: str | None, concurrency: int = 1, *, background: bool = False
) -> AbstractContextManager[Competitor]:
    """`background` is for work that no person waits for."""
    if submission.hosted:
        return nullcontext(HostedCompetitor(submission.hosted, patient=background))
    assert endpoint_url
    return EndpointClient(endpoint_url, submission.service_name, concurrency, background=background)


def find_endpoint(installation: Installation, submission_id: str) -> Reachable:
    """Refuses a model that cannot be talked to."""
    with installation.registry.read() as registry:
        submission = registry.submissions.get(submission_id)
        endpoint = endpoint_of(registry.leases.unreleased(), submission_id)
    if submission.hosted and submission.status is Status.DEPLOYED:
        return Reachable(submission, None)
    if endpoint is None or endpoint.holder_id:
        pending = submission.status is Status.PENDING
        mend = (
            f"Follow it with `guanaco logs -f {submission_id}`"
            if pending
            else f"Run `guanaco redeploy {submission_id}`"
        )
        raise RefusedError(f"{submission_id} is {submission.status}, and has no endpoint to talk to. {mend}.")
    if not installation.serving.running(endpoint.id):
        if endpoint.note:
            raise TransientError(f"The cluster is replacing the endpoint of {submission_id}. Try again in a while.")
        raise TransientError(f"The endpoint of {submission_id} has died. `guanaco up` restarts it.")
    return Reachable(submission, endpoint)


def find_split(installation: Installation, name: str) -> Split | None:
    """None if no alias of that name is in use."""
    with installation.registry.read() as registry:
        if not (alias := registry.aliases.find(name)) or not (alias.members or registry.aliases.waiting(name)):
            return None
        deployed = [one for one in registry.submissions.among(alias.members) if one.status is Status.DEPLOYED]
        leases = registry.leases.unreleased()
    serving = {
        one.id: Reachable(one, endpoint)
        for one in deployed
        if (endpoint := endpoint_of(leases, one.id)) and installation.serving.running(endpoint.id)
    }
    return Split(name, alias.members, serving | {one.id: Reachable(one, None) for one in deployed if one.hosted})


def chat(installation: Installation, name: str, conversation: Conversation) -> str:
    """`name` is a submission's id, or an alias."""
    if not (split := find_split(installation, name)):
        return _reply(installation, find_endpoint(installation, name), conversation)
    causes = []
    for member in filter(None, map(split.serving.get, in_order_of_asking(name, split.shares, None))):
        try:
            return _reply(installation, member, conversation)
        except TransientError as fault:
            causes.append(str(fault))
    raise split.unanswered(causes)


def _reply(installation: Installation, model: Reachable, conversation: Conversation) -> str:
    submission, endpoint = model
    try:
        with open_competitor(submission, endpoint.url if endpoint else None) as competitor:
            reply = competitor.reply(conversation, installation.settings.reply_timeout_seconds)
    except ReplyTimeoutError:
        if endpoint:
            note_timeout(installation, endpoint)
        raise
    if endpoint and endpoint.timeouts:
        note_reply(installation, endpoint)
    return reply


def note_timeout(installation: Installation, endpoint: Lease) -> None:
    """Counts a timeout on the endpoint's lease. The reaper restarts an endpoint that has several in a row."""
    with installation.registry.write() as registry:
        profiles = of_kind(registry.leases.unreleased(), Kind.TASK, Purpose.PROFILE)
        if any(one.exclusive and one.granted_at and one.in_force for one in profiles):
            return  # The profiler loads this machine to its limit, and may load this very endpoint.
        registry.leases.update(endpoint, timeouts=registry.leases.get(endpoint.id).timeouts + 1)


def note_reply(installation: Installation, endpoint: Lease) -> None:
    """Ends a row of timeouts."""
    with installation.registry.write() as registry:
        registry.leases.update(endpoint, timeouts=0)

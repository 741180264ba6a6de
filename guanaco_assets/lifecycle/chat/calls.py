"""Calls a competitor: finding it, waiting for its slots, counting its timeouts, and hiding a host's words."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from anyio import CapacityLimiter, to_thread

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat.gate import Gate
from guanaco_assets.lifecycle.chat.pulse import Pulse
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, of_kind
from guanaco_assets.measurement.competitors import Competitor, EndpointClient, HostedClient
from guanaco_assets.measurement.openai_client import BadRequestError, ReplyTimeoutError
from guanaco_assets.measurement.relayed import Relayed
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Ending, Exchange, Reply
from guanaco_assets.submission.status import Status

Found = TypeVar("Found")
_LOOKUPS_AT_ONCE = 4
_QUEUE_SHARE = 0.5  # Of the reply timeout. A client that waits as long as that then has half left for its reply.
_HEALTH_SECONDS, _PROGRESS_SECONDS = 5, 0.5
_NOTE_SECONDS = 1
_log = logging.getLogger(__name__)


class Reachable(NamedTuple):
    submission: Submission
    endpoint: Lease | None  # A hosted competitor has none.


def open_competitor(submission: Submission, endpoint: EndpointInfo | None) -> AbstractContextManager[Competitor | None]:
    """For work that no person waits for. It gives None if the model cannot be asked now."""
    if submission.hosted:
        return nullcontext(HostedClient(submission.hosted) if submission.status is Status.DEPLOYED else None)
    if endpoint is None:
        return nullcontext()
    at_once = max(endpoint.slots // submission.spec.generation_params.best_of, 1)
    return EndpointClient(endpoint.url, submission.id, at_once, background=True)


def find_endpoint(installation: Installation, submission_id: str) -> Reachable:
    """Refuses a model that cannot be talked to."""
    with installation.registry.read() as registry:
        submission = registry.submissions.get(submission_id)
        endpoint = endpoint_of(registry.leases.unreleased(), submission_id)
    if not submission.needs_endpoint and submission.status is Status.DEPLOYED:
        return Reachable(submission, None)
    if endpoint is None or endpoint.holder_id:
        pending = submission.status is Status.PENDING
        fix = (
            f"Follow it with `guanaco logs -f {submission_id}`"
            if pending
            else f"Run `guanaco redeploy {submission_id}`"
        )
        raise RefusedError(f"{submission_id} is {submission.status}, and has no endpoint to talk to. {fix}.")
    if not installation.serving.running(endpoint.id):
        if endpoint.note:
            raise TransientError(f"The cluster is replacing the endpoint of {submission_id}. Try again in a while.")
        raise TransientError(f"The endpoint of {submission_id} has died. `guanaco up` restarts it.")
    return Reachable(submission, endpoint)


class Chats:
    """One process's chats, on one event loop."""

    def __init__(self, installation: Installation, *, for_others: bool) -> None:
        """A host's errors may name its address or its key, so in chats `for_others` only the log gets them."""
        self._installation = installation
        self._for_others = for_others
        self._timeout = installation.settings.reply_timeout_seconds
        self._gates: dict[str, tuple[str, Gate]] = {}  # Each model's, with the lease of the endpoint that it is for.
        self._pulses: dict[str, Pulse] = {}
        self._progress: dict[str, float] = {}
        self._timed_out: set[str] = set()  # A chat that waited read its lease too early to see these.
        self._lookups = CapacityLimiter(_LOOKUPS_AT_ONCE)  # Threads of their own, since a lookup may ask the cluster.
        self._noting, self._notes = CapacityLimiter(1), set[asyncio.Task[None]]()

    async def look_up(self, finder: Callable[[Installation, str], Found], name: str) -> Found:
        return await to_thread.run_sync(finder, self._installation, name, limiter=self._lookups)

    def pulse(self, name: str) -> Pulse:
        if name not in self._pulses:
            self._pulses[name] = Pulse(partial(self._probe, name), self._timeout)
        return self._pulses[name]

    def known_pulses(self) -> dict[str, Pulse]:
        return dict(self._pulses)

    def discreetly(self, name: str, fault: TransientError) -> TransientError:
        """The fault, for someone who may not know what stands behind the model's name."""
        if not self._for_others or isinstance(fault, _HiddenError):
            return fault
        _log.warning("%s gave no reply. %s", name, redact(f"{fault} {fault.__cause__ or ''}"))
        return _HiddenError(f"{name} gave no reply. Try again; the server's log has the cause.")

    async def exchange(self, model: Reachable, conversation: Conversation) -> Exchange:
        async with self._calling(model, SamplingBody()) as competitor:
            exchange = await competitor.exchange(conversation, self._timeout)
            if not model.endpoint and _is_blank(exchange.reply):
                raise TransientError(f"The host of {model.submission.id} sent an empty reply.")
        if exchange.reply.ending is Ending.FILTERED and not exchange.reply.shown:
            raise RefusedError(f"The content filter at the host of {model.submission.id} blocked this chat. Reword it.")
        return exchange

    @asynccontextmanager
    async def openai_request(
        self, model: Reachable, route: str, body: dict[str, Any], sampling: SamplingBody
    ) -> AsyncIterator[Relayed]:
        """A call that lasts until its context ends. `sampling` is the body's own."""
        async with (
            self._calling(model, sampling) as competitor,
            competitor.openai_request(route, body, sampling.unset, self._timeout) as answer,
        ):
            yield answer

    async def _probe(self, name: str) -> bool:
        """It is looked up anew, since a restart gives it another address."""
        try:
            submission, endpoint = await self.look_up(find_endpoint, name)
            if endpoint:
                return await self._is_decoding(name, endpoint)
            return await _client_of_host(submission).is_responsive(self._timeout)
        except RefusedError:
            return True  # It has been stopped, so it hangs no longer.
        except TransientError:
            return False

    async def _is_decoding(self, name: str, endpoint: Lease) -> bool:
        """An engine answers for its health even when its decoding is stuck, as on a GPU that hangs."""
        client, pulse = EndpointClient(str(endpoint.url), name), self.pulse(name)
        if not await client.is_responsive(_HEALTH_SECONDS):
            return False
        if (progress := await client.progress(_PROGRESS_SECONDS)) is not None and progress != self._progress.get(name):
            self._progress[name] = progress
        elif not pulse.is_overdue():
            return True
        else:
            try:
                await client.write_a_token(self._timeout)
            except ReplyTimeoutError:
                await self._note(note_timeout, endpoint)  # Its chats go elsewhere, so they would never restart it.
                raise
        pulse.note_work()
        return True

    @asynccontextmanager
    async def _calling(self, model: Reachable, sampling: SamplingBody) -> AsyncIterator[Competitor]:
        submission, endpoint = model
        calling = self._calling_endpoint(submission, endpoint, sampling) if endpoint else self._calling_host(submission)
        with self.pulse(submission.id).call(is_paid=not endpoint):
            async with calling as competitor:
                yield competitor

    @asynccontextmanager
    async def _calling_host(self, submission: Submission) -> AsyncIterator[Competitor]:
        host = f"The host of {submission.id}"
        try:
            yield _client_of_host(submission)
        except BadRequestError as refusal:
            if not self._for_others:
                raise
            _log.warning("%s refused a chat. %s", host, redact(str(refusal)))
            raise RefusedError(f"{host} refused the request. {refusal.gist}") from None
        except TransientError as error:
            raise self.discreetly(host, error) from None

    @asynccontextmanager
    async def _calling_endpoint(
        self, submission: Submission, endpoint: Lease, sampling: SamplingBody
    ) -> AsyncIterator[Competitor]:
        assert endpoint.url
        params, gate = submission.spec.generation_params, self._gate(submission.id, endpoint)
        async with gate.turn(sampling.candidates(params)) as turn:
            try:
                yield EndpointClient(endpoint.url, submission.id)
            except ReplyTimeoutError:
                # The stress check vouched only for one chat at a time, at the submission's own best_of. So other
                # timeouts prove nothing, and the next chat goes alone to tell a busy endpoint from one that hangs.
                gate.narrow()
                if turn.alone and turn.slots <= params.best_of:
                    self._timed_out.add(endpoint.id)
                    await self._note(note_timeout, endpoint)
                raise
            gate.widen()
        if endpoint.timeouts or endpoint.id in self._timed_out:
            self._timed_out.discard(endpoint.id)
            await self._note(_note_reply, endpoint)

    def _gate(self, name: str, endpoint: Lease) -> Gate:
        if name not in self._gates or self._gates[name][0] != endpoint.id:
            self._gates[name] = endpoint.id, Gate(name, endpoint.conditions["slots"], _QUEUE_SHARE * self._timeout)
        return self._gates[name][1]

    def write_aside(self, write: Callable[[Installation, Found], object], what: Found) -> asyncio.Task[None]:
        """A registry that is locked or full holds up no chat: the write goes on without it."""

        async def note() -> None:
            with suppress(RegistryUnavailableError):
                await to_thread.run_sync(write, self._installation, what, limiter=self._noting)

        self._notes.add(task := asyncio.create_task(note()))
        task.add_done_callback(self._notes.discard)
        return task

    async def _note(self, write: Callable[[Installation, Lease], None], endpoint: Lease) -> None:
        task = self.write_aside(write, endpoint)
        if len(self._notes) == 1:
            await asyncio.wait([task], timeout=_NOTE_SECONDS)


class _HiddenError(TransientError):
    """Only the log has its cause."""


def _client_of_host(submission: Submission) -> HostedClient:
    assert submission.hosted
    return HostedClient(submission.hosted)


def _is_blank(reply: Reply) -> bool:
    """With nothing to show that the model ran."""
    is_counted = reply.tokens and reply.tokens.completion
    return not (reply.shown or reply.thinking or is_counted) and reply.ending in (None, Ending.FINISHED)


def note_timeout(installation: Installation, endpoint: Lease) -> None:
    """Counts a timeout on the endpoint's lease. The reaper restarts an endpoint that has several in a row."""
    with installation.registry.write() as registry:
        profiles = of_kind(registry.leases.unreleased(), Kind.TASK, Purpose.PROFILE)
        if any(one.exclusive and one.granted_at and one.in_force for one in profiles):
            return  # The profiler loads this machine to its limit, and may load this very endpoint.
        registry.leases.update(endpoint, timeouts=registry.leases.get(endpoint.id).timeouts + 1)


def _note_reply(installation: Installation, endpoint: Lease) -> None:
    """Ends a row of timeouts."""
    with installation.registry.write() as registry:
        registry.leases.update(endpoint, timeouts=0)

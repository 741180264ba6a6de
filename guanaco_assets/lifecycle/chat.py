"""The one path for a chat with a competitor: finding it, waiting for its slots, and counting its timeouts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, of_kind
from guanaco_assets.measurement.competitors import Competitor, EndpointClient, HostedClient
from guanaco_assets.measurement.openai_client import ReplyTimeoutError, while_it_works
from guanaco_assets.measurement.relayed import Relayed
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Ending, Exchange
from guanaco_assets.submission.status import Status

Found = TypeVar("Found")
_LOOKUPS_AT_ONCE = 4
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


@dataclass(eq=False)
class Turn:
    slots: int
    alone: bool = True  # No other chat was let through while it lasted.
    waited: bool = False


class Gate:
    """A crowd waits here, where waiting is not held against the endpoint."""

    def __init__(self, submission_id: str, slots: int) -> None:
        self._submission_id = submission_id
        self._slots = self._width = slots
        self._turns: set[Turn] = set()
        self._first_in_line = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def is_narrowed(self) -> bool:
        return self._width < self._slots

    def narrow(self) -> None:
        """Lets one chat through at a time."""
        self._width = 1

    def widen(self) -> None:
        self._width = min(self._width + 1, self._slots)

    @asynccontextmanager
    async def turn(self, slots: int, patience: AbstractAsyncContextManager[object]) -> AsyncIterator[Turn]:
        """`patience` ends the wait with a `TimeoutError`."""
        turn = Turn(slots, waited=self._first_in_line.locked())
        try:
            async with patience, self._first_in_line:
                while self._turns and not self._has_room_for(turn):
                    turn.waited = True
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise TransientError(f"{self._submission_id} is busy with other chats. Try again.") from None
        for other in self._turns:
            other.alone = turn.alone = False
        self._turns.add(turn)
        try:
            yield turn
        finally:
            self._turns.remove(turn)
            self._freed.set()

    def _has_room_for(self, turn: Turn) -> bool:
        return len(self._turns) < self._width and sum(one.slots for one in (turn, *self._turns)) <= self._slots


@dataclass
class _Call:
    competitor: Competitor
    succeeded: bool = True


class Chats:
    """One process's chats, on one event loop."""

    def __init__(self, installation: Installation, *, for_others: bool) -> None:
        """A host's errors may name its address or its key, so in chats `for_others` only the log gets them."""
        self._installation = installation
        self._for_others = for_others
        self._timeout = installation.settings.reply_timeout_seconds
        self._gates: WeakValueDictionary[str, Gate] = WeakValueDictionary()
        self._narrowed: dict[str, Gate] = {}  # These are kept even while nobody waits at them.
        self._lookups = CapacityLimiter(_LOOKUPS_AT_ONCE)  # Threads of their own, since a lookup may ask the cluster.

    async def look_up(self, finder: Callable[[Installation, str], Found], name: str) -> Found:
        return await to_thread.run_sync(finder, self._installation, name, limiter=self._lookups)

    async def exchange(self, model: Reachable, conversation: Conversation) -> Exchange:
        async with self._calling(model, SamplingBody()) as call:
            exchange = await call.competitor.exchange(conversation, self._timeout)
        if exchange.reply.ending is Ending.FILTERED and not exchange.reply.shown:
            raise RefusedError(f"The content filter at the host of {model.submission.id} blocked this chat. Reword it.")
        return exchange

    @asynccontextmanager
    async def openai_request(
        self, model: Reachable, route: str, body: dict[str, Any], sampling: SamplingBody
    ) -> AsyncIterator[Relayed]:
        """A call that lasts until its context ends. `sampling` is the body's own."""
        async with (
            self._calling(model, sampling) as call,
            call.competitor.openai_request(route, body, sampling.unset, self._timeout) as response,
        ):
            call.succeeded = response.status < 400
            yield response

    def _calling(self, model: Reachable, sampling: SamplingBody) -> AbstractAsyncContextManager[_Call]:
        submission, endpoint = model
        return self._calling_endpoint(submission, endpoint, sampling) if endpoint else self._calling_host(submission)

    @asynccontextmanager
    async def _calling_host(self, submission: Submission) -> AsyncIterator[_Call]:
        assert submission.hosted
        try:
            yield _Call(HostedClient(submission.hosted))
        except TransientError as error:
            if not self._for_others:
                raise
            _log.warning("%s gave no reply. %s", submission.id, redact(f"{error} {error.__cause__ or ''}"))
            raise TransientError(
                f"The host of {submission.id} gave no reply. Try again; the server's log has the cause."
            ) from None

    @asynccontextmanager
    async def _calling_endpoint(
        self, submission: Submission, endpoint: Lease, sampling: SamplingBody
    ) -> AsyncIterator[_Call]:
        assert endpoint.url
        client = EndpointClient(endpoint.url, submission.id)
        params, call = submission.spec.generation_params, _Call(client)
        gate = self._gates.setdefault(submission.id, Gate(submission.id, endpoint.conditions["slots"]))
        patience = while_it_works(partial(client.progress, self._timeout), self._timeout)
        async with gate.turn(sampling.candidates(params), patience) as turn:
            try:
                yield call
            except ReplyTimeoutError:
                # The stress check vouched only for one chat at a time, at the submission's own best_of. So other
                # timeouts prove nothing, and the next chat goes alone to tell a busy endpoint from one that hangs.
                gate.narrow()
                self._narrowed[submission.id] = gate
                if turn.alone and turn.slots <= params.best_of:
                    await to_thread.run_sync(note_timeout, self._installation, endpoint)
                raise
            if call.succeeded:
                gate.widen()
            if not gate.is_narrowed:
                self._narrowed.pop(submission.id, None)
        # One that waited at the gate may follow a timeout that its lease, read earlier, does not show.
        if call.succeeded and (endpoint.timeouts or turn.waited):
            await to_thread.run_sync(_note_reply, self._installation, endpoint)


def note_timeout(installation: Installation, endpoint: Lease) -> None:
    """Counts a timeout on the endpoint's lease. The reaper restarts an endpoint that has several in a row."""
    with installation.registry.write() as registry:
        profiles = of_kind(registry.leases.unreleased(), Kind.TASK, Purpose.PROFILE)
        if any(one.exclusive and one.granted_at and one.in_force for one in profiles):
            return  # The profiler loads this machine to its limit, and may load this very endpoint.
        registry.leases.update(endpoint, timeouts=registry.leases.get(endpoint.id).timeouts + 1)


def _note_reply(installation: Installation, endpoint: Lease) -> None:
    """Ends a row of timeouts. The reply is no worse for a full disk."""
    with suppress(RegistryUnavailableError), installation.registry.write() as registry:
        registry.leases.update(endpoint, timeouts=0)

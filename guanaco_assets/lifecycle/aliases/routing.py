"""Has a member of an alias answer a chat, and the next one if it cannot. `guanaco chat` and the relay both use it."""

import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, TypeVar

from guanaco_assets.arena.rules.split import in_order_of_asking
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat import Chats, Reachable, find_endpoint
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.registry.aliases import Members
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Exchange, Reply
from guanaco_assets.submission.status import Status

Answer = TypeVar("Answer")
_LEAST_REST_SECONDS = 5


class Split(NamedTuple):
    """An alias at one moment."""

    alias: str
    shares: Members
    serving: dict[str, Reachable]  # The members that are deployed, and not known to be dead.


def find_split(installation: Installation, name: str) -> Split | None:
    """None if no alias of that name is in use."""
    with installation.registry.read() as registry:
        if not (alias := registry.aliases.find(name)) or not (alias.members or registry.aliases.waiting(name)):
            return None
        deployed = [one for one in registry.submissions.among(alias.members) if one.status is Status.DEPLOYED]
        leases = registry.leases.unreleased()
    serving = {}
    for member in deployed:
        endpoint = endpoint_of(leases, member.id)
        if not member.needs_endpoint or (endpoint and installation.serving.running(endpoint.id)):
            serving[member.id] = Reachable(member, endpoint)
    return Split(name, alias.members, serving)


class Router:
    def __init__(self, chats: Chats) -> None:
        self._chats = chats
        self._resting_until: dict[str, float] = {}  # A member that has just failed is asked last.

    async def find(self, name: str) -> Split | None:
        return await self._chats.look_up(find_split, name)

    async def exchange(self, split: Split, conversation: Conversation) -> tuple[str, Exchange]:
        return await self.first_answer(split, None, lambda member: self._chats.exchange(member, conversation))

    async def first_answer(
        self, split: Split, user: str | None, ask: Callable[[Reachable], Awaitable[Answer]]
    ) -> tuple[str, Answer]:
        """Also says which member answered. The chat is refused only if every member refused it."""
        faults: dict[str, RefusedError | TransientError] = {}
        while name := self._next(split, user, faults):
            started = time.monotonic()
            try:
                return name, await ask(split.serving[name])
            except RefusedError as refusal:
                faults[name] = refusal
            except TransientError as fault:
                faults[name], now = fault, time.monotonic()
                self._resting_until[name] = now + max(now - started, _LEAST_REST_SECONDS)
            split = await self.find(split.alias) or split  # It may have moved meanwhile.
        if faults and all(isinstance(fault, RefusedError) for fault in faults.values()):
            raise next(iter(faults.values()))
        said = " ".join(map(str, faults.values())) or "Try again."
        raise TransientError(f"No member of {split.alias} can reply now. {said} `guanaco alias list` has their status.")

    def _next(self, split: Split, user: str | None, failed: Collection[str]) -> str | None:
        order, now = in_order_of_asking(split.alias, split.shares, user), time.monotonic()
        left = [name for name in order if name in split.serving and name not in failed]
        return min(left, key=lambda name: self._resting_until.get(name, 0) > now, default=None)


def chat(installation: Installation, name: str, conversation: Conversation) -> Reply:
    """One chat of the operator's. `name` is a submission's id, or an alias."""
    chats = Chats(installation, for_others=False)
    if split := find_split(installation, name):
        _, exchange = run_coroutine(Router(chats).exchange(split, conversation))
    else:
        exchange = run_coroutine(chats.exchange(find_endpoint(installation, name), conversation))
    return exchange.reply

"""Has a member of an alias answer a chat, and the next one if it cannot. `guanaco chat` and the relay both use it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Coroutine
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from guanaco_assets.arena.rules.split import in_order_of_asking
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.aliases.outages import Outage, act_on
from guanaco_assets.lifecycle.chat import Chats, Reachable, find_endpoint
from guanaco_assets.lifecycle.chat.gate import QueueFullError
from guanaco_assets.lifecycle.chat.pulse import Condition
from guanaco_assets.lifecycle.chat.race import Race
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.registry.aliases import Members
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Exchange, Reply
from guanaco_assets.submission.status import Status

Answer = TypeVar("Answer")
Serving = dict[str, Reachable]  # Models that are deployed, and not known to be dead.


class Split(NamedTuple):
    """An alias at one moment."""

    alias: str
    shares: Members
    serving: Serving


class Outcome(StrEnum):
    """Of a chat."""

    ANSWERED = "answered"
    ANSWERED_BY_FORMER = "answered_by_former"
    REFUSED = "refused"
    BUSY = "busy"
    FAILED = "failed"
    LEFT = "left"


class Trouble(StrEnum):
    """Of one model that a chat asked."""

    FAILED = "failed"
    HUNG = "hung"
    BROKE_OFF = "broke_off"


def find_split(installation: Installation, name: str) -> Split | None:
    """None if no alias of that name is in use."""
    with installation.registry.read() as registry:
        if not (alias := registry.aliases.find(name)) or not (alias.members or registry.aliases.waiting(name)):
            return None
        deployed = _deployed(registry, alias.members)
    return Split(name, alias.members, _serving(installation, deployed))


def find_formers(installation: Installation, name: str) -> Serving:
    """The former members that can stand in, in the order in which they do."""
    with installation.registry.read() as registry:
        has_members = (alias := registry.aliases.find(name)) and alias.members
        deployed = _deployed(registry, registry.aliases.former_members(name)) if has_members else []
    return _serving(installation, deployed)


def _deployed(registry: Transaction, names: Collection[str]) -> list[Reachable]:
    found = {one.id: one for one in registry.submissions.among(names) if one.status is Status.DEPLOYED}
    leases = registry.leases.unreleased()
    return [Reachable(found[name], endpoint_of(leases, name)) for name in names if name in found]


def _serving(installation: Installation, deployed: list[Reachable]) -> Serving:
    return {
        one.submission.id: one
        for one in deployed
        if not one.submission.needs_endpoint or (one.endpoint and installation.serving.running(one.endpoint.id))
    }


class Router:
    def __init__(self, chats: Chats) -> None:
        self._chats = chats
        self._outages: dict[str, Outage] = {}
        # Both by alias, since this process began.
        self.outcomes: Counter[tuple[str, Outcome]] = Counter()
        self.troubles: Counter[tuple[str, Trouble]] = Counter()

    async def find(self, name: str) -> Split | None:
        return await self._chats.look_up(find_split, name)

    async def exchange(self, split: Split, conversation: Conversation) -> tuple[str, Exchange]:
        return await self.first_answer(split, None, lambda member: self._chats.exchange(member, conversation))

    async def first_answer(
        self, split: Split, user: str | None, ask: Callable[[Reachable], Coroutine[Any, Any, Answer]]
    ) -> tuple[str, Answer]:
        """Also says which model answered. The chat is refused only if every one that was asked refused it."""

        async def ask_discreetly(model: Reachable) -> Answer:
            try:
                return await ask(model)
            except QueueFullError:
                raise
            except TransientError as fault:
                raise self._chats.discreetly(model.submission.id, fault) from None

        alias, outcome = split.alias, Outcome.FAILED
        with Race[Answer](self._chats.pulse) as race:
            try:
                while not race.answers:
                    if not race.hopeful():
                        if race.asked_at:
                            split = await self.find(alias) or split  # It may have moved meanwhile.
                        if model := await self._next(split, user, race):
                            race.ask(model.submission.id, ask_discreetly(model))
                        elif not race.running:
                            outcome, error = self._no_answer(alias, race.faults)
                            raise error
                    await race.wait()
                name, answer = next(iter(race.answers.items()))
                outcome = Outcome.ANSWERED if name in split.shares else Outcome.ANSWERED_BY_FORMER
                return name, answer
            except asyncio.CancelledError:
                outcome = Outcome.LEFT
                raise
            finally:
                self._count(alias, outcome, race)
                self._watch(split, outcome)

    async def _next(self, split: Split, user: str | None, race: Race[Any]) -> Reachable | None:
        order = in_order_of_asking(split.alias, split.shares, user)
        left = {name: split.serving[name] for name in order if name in split.serving and name not in race.asked_at}
        # A model that refused the chat, or had no room for it, is working.
        working = {name for name, fault in race.faults.items() if isinstance(fault, RefusedError | QueueFullError)}
        conditions = {name: self._chats.pulse(name).condition() for name in left}
        if not working & split.shares.keys() and all(one > Condition.RESTING for one in conditions.values()):
            formers = await self._chats.look_up(find_formers, split.alias)
            left |= {name: one for name, one in formers.items() if name not in race.asked_at}
            conditions = {name: self._chats.pulse(name).condition() for name in left}

        def rank(name: str) -> tuple[Condition, bool, Condition]:
            """A member that has failed only once still comes before a former one."""
            return max(conditions[name], Condition.RESTING), name not in split.shares, conditions[name]

        worth_asking = [name for name in left if not (working and conditions[name] is Condition.HUNG)]
        return left[min(worth_asking, key=rank)] if worth_asking else None

    def _no_answer(self, alias: str, faults: dict[str, RefusedError | TransientError]) -> tuple[Outcome, Exception]:
        if faults and all(isinstance(fault, RefusedError) for fault in faults.values()):
            return Outcome.REFUSED, next(iter(faults.values()))
        if waits := [fault.retry_after for fault in faults.values() if isinstance(fault, QueueFullError)]:
            return Outcome.BUSY, QueueFullError(alias, min(waits))
        said = " ".join(map(str, faults.values())) or "Try again."
        message = f"No member of {alias} can reply now. {said} `guanaco alias list` shows its members."
        return Outcome.FAILED, TransientError(message)

    def _count(self, alias: str, outcome: Outcome, race: Race[Any]) -> None:
        self.outcomes[alias, outcome] += 1
        failed = [one for one in race.faults.values() if not isinstance(one, RefusedError | QueueFullError)]
        self.troubles[alias, Trouble.FAILED] += len(failed)
        self.troubles[alias, Trouble.HUNG] += sum(self._chats.pulse(name).is_hung for name in race.running)

    def _watch(self, split: Split, outcome: Outcome) -> None:
        outage = self._outages.get(split.alias)
        if outcome is Outcome.ANSWERED:
            self._outages.pop(split.alias, None)
        elif split.shares and outcome is not Outcome.REFUSED and not any(map(self._is_working, split.serving)):
            if not outage or outage.members != split.shares:
                outage = self._outages[split.alias] = Outage(split.alias, split.shares)
            if outage.count_a_chat():
                self._chats.write_aside(act_on, outage)

    def _is_working(self, name: str) -> bool:
        return self._chats.pulse(name).is_working


def chat(installation: Installation, name: str, conversation: Conversation) -> Reply:
    """One chat of the operator's. `name` is a submission's id, or an alias."""
    chats = Chats(installation, for_others=False)
    if split := find_split(installation, name):
        _, exchange = run_coroutine(Router(chats).exchange(split, conversation))
    else:
        exchange = run_coroutine(chats.exchange(find_endpoint(installation, name), conversation))
    return exchange.reply

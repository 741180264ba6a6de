"""Has a member of an alias answer a chat, and the next one if it cannot."""

import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fastapi import Response

from guanaco_assets.arena.rules.split import in_order_of_asking
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat import Reachable, Split, find_split
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.predictor.client import Exchange
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.relay.endpoint import Relay
from guanaco_assets.web.relay.streaming import passed_on

Answer = TypeVar("Answer")
_LEAST_REST_SECONDS = 5


class AliasRelay:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._resting_until: dict[str, float] = {}  # A member that has just failed is asked last.

    async def find(self, name: str) -> Split | None:
        return await self._relay.look_up(find_split, name)

    async def exchange(self, split: Split, conversation: Conversation) -> tuple[str, Exchange]:
        """Also says which member answered."""

        async def ask(member: Reachable) -> tuple[str, Exchange]:
            return member.submission.id, await self._relay.exchange_with(member, conversation)

        return await self._first_answer(split, None, ask)

    async def openai_chat(self, split: Split, body: dict[str, Any], sampling: SamplingBody) -> Response:
        async def ask(member: Reachable) -> Response:
            name = member.submission.id
            reply = await passed_on(self._relay.openai_chat(member, body, sampling), name)
            if reply.status_code < 400:
                return reply
            kind = RefusedError if reply.status_code < 500 else TransientError
            raise kind(f"{name}: {_message_in(reply)}")

        return await self._first_answer(split, str(body["user"]) if body.get("user") not in (None, "") else None, ask)

    async def _first_answer(
        self, split: Split, user: str | None, ask: Callable[[Reachable], Awaitable[Answer]]
    ) -> Answer:
        faults: dict[str, RefusedError | TransientError] = {}
        while member := self._next(split, user, faults):
            name, started = member.submission.id, time.monotonic()
            try:
                return await ask(member)
            except RefusedError as refusal:
                faults[name] = refusal
            except TransientError as fault:
                faults[name], now = fault, time.monotonic()
                self._resting_until[name] = now + max(now - started, _LEAST_REST_SECONDS)
            split = await self.find(split.alias) or split  # It may have moved meanwhile.
        if faults and all(isinstance(fault, RefusedError) for fault in faults.values()):
            raise next(iter(faults.values()))
        raise split.unanswered(map(str, faults.values()))

    def _next(self, split: Split, user: str | None, failed: dict[str, Any]) -> Reachable | None:
        order, now = in_order_of_asking(split.alias, split.shares, user), time.monotonic()
        left = [name for name in order if name in split.serving and name not in failed]
        rested_first = sorted(left, key=lambda name: self._resting_until.get(name, 0) > now)
        return split.serving[rested_first[0]] if left else None


def _message_in(reply: Response) -> str:
    try:
        return str(json.loads(bytes(reply.body))["error"]["message"])
    except (AttributeError, ValueError, LookupError, TypeError):
        return f"It answered {reply.status_code}."

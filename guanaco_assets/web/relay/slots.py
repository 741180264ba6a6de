"""Lets through to an endpoint only as many chats as it has slots for, in the order in which they came."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from guanaco_assets.errors import TransientError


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
    async def turn(self, slots: int, patience: float) -> AsyncIterator[Turn]:
        turn = Turn(slots, waited=self._first_in_line.locked())
        try:
            async with asyncio.timeout(patience), self._first_in_line:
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

"""The queue for an endpoint's slots."""

import asyncio
import math
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from guanaco_assets.errors import TransientError

_TURNS_REMEMBERED = 15


class QueueFullError(TransientError):
    """The model works, and has more chats than it can answer in time."""

    def __init__(self, name: str, retry_after: int) -> None:
        super().__init__(f"{name} is busy with other chats. Try again in {retry_after} s.")
        self.retry_after = retry_after


@dataclass(eq=False)
class Turn:
    slots: int
    came_at: float
    alone: bool = True  # No other chat was let through while it lasted.


class Gate:
    """A crowd waits here, where waiting is not held against the endpoint."""

    def __init__(self, submission_id: str, slots: int, patience: float) -> None:
        """No chat waits for longer than `patience` seconds, and one that would is turned away once that is known."""
        self._submission_id = submission_id
        self._slots = self._width = slots
        self._patience = patience
        self._turns: set[Turn] = set()
        self._line: dict[Turn, asyncio.Future[bool]] = {}  # Each is told whether it was let through.
        self._durations: deque[float] = deque(maxlen=_TURNS_REMEMBERED)

    def narrow(self) -> None:
        """Lets one chat through at a time."""
        self._width = 1

    def widen(self) -> None:
        self._width = min(self._width + 1, self._slots)

    @asynccontextmanager
    async def turn(self, slots: int) -> AsyncIterator[Turn]:
        turn = Turn(slots, time.monotonic())
        told = self._line[turn] = asyncio.get_running_loop().create_future()
        try:
            self._move_up()
            if not told.done():
                await asyncio.wait([told], timeout=self._patience)
            if not (told.done() and told.result()):
                drained_in = min(sum(one.slots for one in self._line) * self._seconds_a_slot(), self._patience)
                raise QueueFullError(self._submission_id, max(math.ceil(drained_in), 1))
            started = time.monotonic()
            yield turn
            self._durations.append(time.monotonic() - started)
        finally:
            self._line.pop(turn, None)
            self._turns.discard(turn)
            self._move_up()

    def _move_up(self) -> None:
        ahead, now, pace = 0, time.monotonic(), self._seconds_a_slot()
        for turn in list(self._line):
            if not ahead and self._has_room_for(turn):
                for other in self._turns:
                    other.alone = turn.alone = False
                self._turns.add(turn)
                self._line.pop(turn).set_result(True)
            elif now - turn.came_at + ahead * pace > self._patience:
                self._line.pop(turn).set_result(False)
            else:
                ahead += turn.slots

    def _seconds_a_slot(self) -> float:
        """How long the line has lately taken to move up by one slot."""
        return statistics.median_low(self._durations or [0]) / self._slots

    def _has_room_for(self, turn: Turn) -> bool:
        fits = len(self._turns) < self._width and sum(one.slots for one in (turn, *self._turns)) <= self._slots
        return fits or not self._turns

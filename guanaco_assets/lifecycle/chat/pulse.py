"""What one process knows of whether a competitor answers: it may work, have just failed, or hang.

Silence alone proves nothing, since a model may be thinking. So a silent one gets a probe, which is a question that is
cheap to answer, and it hangs only if it does not answer that either. One that answers probes and no chats is overdue.
"""

import asyncio
import math
import statistics
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat.gate import QueueFullError

_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 5, 30
_PROBE_SECONDS = 2  # The least time that a probe has to be answered.
_QUIET_SECONDS = 1  # Before an endpoint's probe, which is free.
_LEAST_PAID_QUIET_SECONDS, _MOST_PAID_QUIET_SECONDS = 2, 15
_ASSUMED_SECONDS = 4  # For an answer, until there has been one.
_ANSWERS_REMEMBERED = 5
_LEAST_OVERDUE_SECONDS = 10  # Reading a long prompt on a CPU is one step, with no sign of work.


class Condition(IntEnum):
    """Best first."""

    READY = 0
    RESTING = 1  # It has just failed.
    FAILING = 2  # Again and again, or only after a timeout.
    HUNG = 3


class Pulse:
    def __init__(self, probe: Callable[[], Awaitable[bool]], timeout: float) -> None:
        self._probe, self._timeout = probe, timeout
        self._is_paid = False
        self._calls = self._failures = 0
        self._heard_at = self._failed_at = self._timed_out_at = self._rests_until = -math.inf
        self._unanswered_since = math.inf
        self._owing_since = -math.inf  # When it last worked on a chat, or was given one while idle.
        self._probing: asyncio.Task[None] | None = None
        self._probe_seconds = 0.0
        self._heard = asyncio.Event()  # Ends the pause between probes, so that the next silence gets one at once.
        self._durations: deque[float] = deque(maxlen=_ANSWERS_REMEMBERED)

    @property
    def is_hung(self) -> bool:
        # A host may be slow at everything. A probe that a pause held up does not show that, so its chats must too.
        allowed = 2 * min(self._probe_seconds, self._usual_seconds) if self._is_paid else 0
        return time.monotonic() - self._unanswered_since > max(allowed, _PROBE_SECONDS)

    @property
    def is_working(self) -> bool:
        return not (self._failures or self.is_hung)

    def is_overdue(self, asked_at: float = -math.inf) -> bool:
        allowed = max(_LEAST_OVERDUE_SECONDS, 2 * max(self._durations, default=0))
        return time.monotonic() - max(asked_at, self._owing_since) > allowed

    def condition(self) -> Condition:
        """One that has rested is ready for one chat, until that has succeeded."""
        if self.is_hung:
            return Condition.HUNG
        if not self._failures or (time.monotonic() >= self._rests_until and not self._calls):
            return Condition.READY
        return Condition.RESTING if self._failures == 1 else Condition.FAILING

    def may_yet_answer(self, asked_at: float) -> bool:
        """For a chat that is waiting, and asks several times a second."""
        since = max(asked_at, self._heard_at)
        ever_rarer = min(since - asked_at, _MOST_PAID_QUIET_SECONDS) * self._is_paid
        if time.monotonic() - since >= max(self._quiet_seconds, ever_rarer):
            self._unanswered_since = min(self._unanswered_since, time.monotonic())
            if self._probing is None or self._probing.done():
                self._probing = asyncio.create_task(self._keep_probing())
        return not (self.is_hung or self._timed_out_at >= asked_at or (self._failures and self.is_overdue(asked_at)))

    def note_choice(self) -> None:
        """Keeps other chats from choosing one that has rested, in the moment before this one's call begins."""
        if self._failures:
            self._rests_until = max(self._rests_until, time.monotonic() + 1)

    def note_answer(self, seconds: float | None = None) -> None:
        self._heard_at, self._unanswered_since = time.monotonic(), math.inf
        self._heard.set()
        if seconds is not None:
            self._durations.append(seconds)

    def note_work(self) -> None:
        self._owing_since = time.monotonic()

    def note_abandonment(self, asked_at: float) -> None:
        """Clients that leave before the timeout would otherwise hide a host that answers only probes."""
        if self._is_paid and self.is_overdue(asked_at):
            self._note_failure(asked_at)

    @contextmanager
    def call(self, *, is_paid: bool) -> Iterator[None]:
        """A call that began before the latest failure says nothing new, so a crowd's failures count once."""
        self._is_paid, started = is_paid, time.monotonic()
        if not (self._calls or self.is_hung):
            self._owing_since = started
        self._calls += 1
        try:
            yield
        except RefusedError:
            self.note_answer()
            raise
        except QueueFullError:
            raise
        except TransientError:
            self._note_failure(started)
            raise
        else:
            self.note_answer()
            self.note_work()
            if started > self._failed_at:
                self._failures = 0
        finally:
            self._calls -= 1

    def _note_failure(self, started: float) -> None:
        now = time.monotonic()
        if started > self._failed_at:
            self._failed_at, self._failures = now, min(self._failures + 1, 10)
        if now - started >= self._timeout:
            self._timed_out_at, self._failures = now, max(self._failures, 2)
        rest = min(_LEAST_REST_SECONDS * 2 ** (self._failures - 1), _MOST_REST_SECONDS)
        self._rests_until = now + max(rest, min(now - started, self._timeout))

    @property
    def _usual_seconds(self) -> float:
        return statistics.median_low(self._durations or [_ASSUMED_SECONDS])

    @property
    def _quiet_seconds(self) -> float:
        if not self._is_paid:
            return _QUIET_SECONDS
        return min(max(1.5 * self._usual_seconds, _LEAST_PAID_QUIET_SECONDS), _MOST_PAID_QUIET_SECONDS)

    async def _keep_probing(self) -> None:
        """Until it is heard from, so that one that is back gets chats again at once."""
        pause = self._quiet_seconds
        while self._unanswered_since < math.inf:
            started = time.monotonic()
            self._heard.clear()
            if await self._probe():
                self._probe_seconds = time.monotonic() - started
                # Other models took the chats of one that seemed to hang, so only this can teach how slow it is.
                is_late = self._probe_seconds > _PROBE_SECONDS
                self.note_answer(self._probe_seconds if is_late else None)
            elif self._unanswered_since < math.inf:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._heard.wait(), pause)
                pause = min(2 * pause, _MOST_REST_SECONDS) if self._is_paid else pause

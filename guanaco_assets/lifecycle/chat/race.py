"""One chat's requests to several models. Another is asked only when one has failed or hangs."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat.pulse import Pulse

Answer = TypeVar("Answer")
_LOOK_EVERY_SECONDS = 0.25


class Race(Generic[Answer]):
    """A request to a model that seems to hang stays open until the race ends, since it may only be slow."""

    def __init__(self, pulse_of: Callable[[str], Pulse]) -> None:
        self._pulse_of = pulse_of
        self._running: dict[str, asyncio.Task[Answer]] = {}
        self.asked_at: dict[str, float] = {}
        self.answers: dict[str, Answer] = {}
        self.faults: dict[str, RefusedError | TransientError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name, task in self._running.items():
            if task.cancel():
                self._pulse_of(name).note_abandonment(self.asked_at[name])
            elif not task.cancelled():
                task.exception()  # Or asyncio would log it.

    @property
    def running(self) -> list[str]:
        return list(self._running)

    def hopeful(self) -> list[str]:
        """Those that are running, and do not hang."""
        return [
            name
            for name, task in self._running.items()
            if task.done() or self._pulse_of(name).may_yet_answer(self.asked_at[name])
        ]

    def ask(self, name: str, request: Coroutine[Any, Any, Answer]) -> None:
        self._pulse_of(name).note_choice()
        self.asked_at[name], self._running[name] = time.monotonic(), asyncio.create_task(request)

    async def wait(self) -> None:
        """Until one ends, or it is time to look again. With nobody left to ask, that is less often."""
        seconds = _LOOK_EVERY_SECONDS if self.hopeful() else 4 * _LOOK_EVERY_SECONDS
        await asyncio.wait(self._running.values(), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for name in [name for name, task in self._running.items() if task.done()]:
            try:
                self.answers[name] = self._running.pop(name).result()
            except (RefusedError, TransientError) as fault:
                self.faults[name] = fault
            else:
                self._pulse_of(name).note_answer(time.monotonic() - self.asked_at[name])
                self._pulse_of(name).note_work()

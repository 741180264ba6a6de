"""Lets the requests that arrive together share one transaction. None is answered before that has ended."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from anyio import CapacityLimiter, to_thread

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Batches(Generic[Item, Outcome]):
    def __init__(self, work: Callable[[list[Item]], Sequence[Outcome | Exception]]) -> None:
        """`work` runs on a thread, and gives each item its outcome, or the error to raise for it alone."""
        self._work = work
        self._thread = CapacityLimiter(1)  # Its own, since the shared ones may all be waiting to write.
        self._waiting: list[tuple[Item, asyncio.Future[Outcome | Exception]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, item: Item) -> Outcome:
        done: asyncio.Future[Outcome | Exception] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        if isinstance(outcome := await done, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                outcomes = await to_thread.run_sync(self._work, [item for item, _ in batch], limiter=self._thread)
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                if not done.cancelled():
                    done.set_result(outcome)

"""An endpoint's mix of work: measurements give way to chats, and the profiler is told what else is going on.

Only the endpoint sees both, since they come from different processes.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psutil
from aiohttp import web
from aiohttp.typedefs import Handler

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.plan import PredictorConfig
from guanaco_assets.submission.reply import BACKGROUND

Result = TypeVar("Result")

_PROFILED_ROUTE = "completions"
# Linux counts a guest's time twice.
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice")
_CORES_BESIDE_A_GPU = 2
PATIENCE_SECONDS = 10
_MAY_GIVE_WAY = ("predict", "exchange", "likelihood")  # A stream could not be dropped half-way.


class LoadWatch:
    def __init__(self, config: PredictorConfig, threads: int) -> None:
        self._config, self._threads = config, threads
        self._other_requests = 0

    @web.middleware
    async def count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._other_requests += request.match_info.route.name not in (None, _PROFILED_ROUTE)
        return await handler(request)

    async def answer(self, _: web.Request) -> web.Response:
        engine, cores = self._config.engine, psutil.cpu_count() or 1
        load = {
            "slots": self._config.slots,
            "other_requests": self._other_requests,
            # An engine in another container cannot be told from a stranger.
            "other_cpu_seconds": None if engine.own_container else await asyncio.to_thread(_other_cpu_seconds),
            "seconds": time.monotonic(),
            "cores": cores,
            "cores_wanted": min(_CORES_BESIDE_A_GPU if engine.gpus else self._threads, cores),
        }
        return web.json_response(load)


def _other_cpu_seconds() -> float:
    """The machine's CPU time, less that of this process and its engines."""
    own, me = 0.0, psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            own += times.user + times.system
    return float(sum(seconds for name, seconds in psutil.cpu_times()._asdict().items() if name not in _NOT_BUSY) - own)


class GiveWayError(TransientError):
    def __init__(self) -> None:
        super().__init__("The endpoint is busy with chats, which go first. Ask again in a moment.")


class ChatsFirst:
    """Background work is dropped when a chat comes, since on a CPU even a free slot's work would slow that chat.

    So that steady chats cannot starve it, it is owed one undisturbed turn after `PATIENCE_SECONDS` without any. A
    reply must come between two such turns, so they cannot cause the timeouts in a row that restart an endpoint.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._chats = 0
        self._giving_way: set[asyncio.Task[Any]] = set()
        self._starved_since = math.inf
        self._turn_owed = self._in_turn = False

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (route := request.match_info.route.name):
            return await handler(request)
        if route in _MAY_GIVE_WAY and all(request.headers.get(name) == value for name, value in BACKGROUND.items()):
            return await self.background(lambda: handler(request))
        with self.chat():
            return await handler(request)

    @contextmanager
    def chat(self) -> Iterator[None]:
        for task in self._giving_way:
            task.cancel()
        self._chats += 1
        try:
            yield
            self._turn_owed = not self._in_turn and self._clock() - self._starved_since >= PATIENCE_SECONDS
        finally:
            self._chats -= 1

    async def background(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Raises `GiveWayError` if the work may not start, or was dropped."""
        if self._turn_owed:
            return await self._take_turn(work)
        if not self._chats:
            task = asyncio.ensure_future(work())
            self._giving_way.add(task)
            try:
                await asyncio.wait([task])
            finally:
                self._giving_way.remove(task)
                task.cancel()
            if not task.cancelled():
                self._starved_since = math.inf
                return task.result()
        self._starved_since = min(self._starved_since, self._clock())
        raise GiveWayError

    async def _take_turn(self, work: Callable[[], Awaitable[Result]]) -> Result:
        self._turn_owed, self._in_turn = False, True
        try:
            return await work()
        finally:
            self._in_turn, self._starved_since = False, math.inf

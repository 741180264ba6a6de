"""What else an endpoint and its machine are doing, so that the profiler can tell when a table was disturbed."""

import asyncio
import time
from contextlib import suppress

import psutil
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from guanaco_assets.predictor.plan import PredictorConfig

_PROFILED_ROUTE = "completions"
# Linux counts a guest's time twice.
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice")
_CORES_BESIDE_A_GPU = 2


class LoadWatch:
    def __init__(self, config: PredictorConfig, threads: int) -> None:
        self._config, self._threads = config, threads
        self._other_requests = 0

    def counting(self) -> Middleware:
        @web.middleware
        async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._other_requests += request.match_info.route.name not in (None, _PROFILED_ROUTE)
            return await handler(request)

        return count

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

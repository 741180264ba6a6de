"""Servers in simulated time, whose capacity is known from a long run, and the real profiler run against them.

It uses only what the profiler had before it fitted a curve, so that that version can be run on the same servers.
"""

import heapq
import math
import random
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from statistics import fmean
from types import SimpleNamespace
from typing import Any
from unittest.mock import AsyncMock, patch

import numpy as np

from guanaco_assets.measurement.latency import table as latency
from guanaco_assets.measurement.latency.level import Timing
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import LatencyProfile, Workload

WORKLOAD = Workload(input_tokens=1024, output_tokens=64, best_of=1)
# When each answer comes, to which client, and how long after its first token if it streams.
# A client asks again at once.
Answers = Iterator[tuple[float, int, float | None]]


@dataclass(frozen=True)
class Server:
    noise: float  # The standard deviation of a service time, over its mean. Service times are lognormal.

    def answers(self, clients: int, chance: random.Random) -> Answers:
        raise NotImplementedError

    def vary(self, seconds: float, chance: random.Random) -> float:
        variance = math.log1p(self.noise**2)
        return seconds * chance.lognormvariate(-variance / 2, math.sqrt(variance))


@dataclass(frozen=True)
class Slots(Server):
    """Serves `slots` requests side by side at full speed, and the rest wait in line. With one slot it is a queue."""

    seconds: float
    slots: int = 1

    def answers(self, clients: int, chance: random.Random) -> Answers:
        now, waiting = 0.0, deque(range(clients))
        running: list[tuple[float, int]] = []
        while True:
            while waiting and len(running) < self.slots:
                heapq.heappush(running, (now + self.vary(self.seconds, chance), waiting.popleft()))
            now, client = heapq.heappop(running)
            waiting.append(client)
            yield now, client, None


@dataclass(frozen=True)
class Batches(Server):
    """Takes all that wait, up to `slots`, and answers them together, so that they share their noise."""

    seconds: float
    seconds_each: float
    slots: int = 256

    def answers(self, clients: int, chance: random.Random) -> Answers:
        now, waiting = 0.0, deque(range(clients))
        while True:
            batch = [waiting.popleft() for _ in range(min(clients, self.slots))]
            now += self.vary(self.seconds + self.seconds_each * len(batch), chance)
            waiting.extend(batch)
            yield from ((now, client, None) for client in batch)


@dataclass(frozen=True)
class Continuous(Server):
    """Batches continuously: up to `slots` requests advance together, and each one slows the others."""

    seconds: float
    seconds_each: float
    slots: int = 256
    prefill: float = 0  # If set, it streams, and this share of a request's time in its slot precedes the first token.

    def answers(self, clients: int, chance: random.Random) -> Answers:
        now, progress, waiting = 0.0, 0.0, deque(range(clients))
        running: list[tuple[float, int, float]] = []
        while True:
            while waiting and len(running) < self.slots:
                heapq.heappush(running, (progress + self.vary(1, chance), waiting.popleft(), now))
            pace = self.seconds + self.seconds_each * len(running)
            done_at, client, began = heapq.heappop(running)
            now, progress = now + (done_at - progress) * pace, done_at
            waiting.append(client)
            yield now, client, (now - began) * (1 - self.vary(self.prefill, chance)) if self.prefill else None


def _timing(client: int, latency: float, writing: float | None) -> Timing:
    if writing is None:
        return Timing(client, latency, 0)
    tokens = WORKLOAD.output_tokens
    return Timing(client, latency, 0, latency - writing, writing / (tokens - 1), tokens)


def timings(server: Server, clients: int, chance: random.Random) -> Iterator[Timing]:
    sent = [0.0] * clients
    for now, client, writing in server.answers(clients, chance):
        yield _timing(client, now - sent[client], writing)
        sent[client] = now


@cache
def long_run(server: Server, clients: int, share: float | None, rounds: int, field: str) -> tuple[float, float]:
    """The mean latency, and the figure that is held to the target."""
    steady = list(islice(timings(server, clients, random.Random(0)), 50 * clients, (50 + rounds) * clients))
    held = np.array([getattr(timing, field) for timing in steady])
    return fmean(timing.latency for timing in steady), float(np.quantile(held, share) if share else held.mean())


def true_capacity(
    server: Server, share: float | None, seconds: float, field: str = "latency", rounds: int = 10_000
) -> float:
    """Requests a second where that field of the timings crosses the limit, between two neighbouring batch sizes."""

    def at(size: int) -> tuple[float, float]:
        return long_run(server, size, share, rounds, field)

    if at(1)[1] > seconds:
        return 0
    within, beyond = 1, 2
    while at(beyond)[1] <= seconds:
        within, beyond = beyond, 2 * beyond
    while beyond - within > 1:
        middle = (within + beyond) // 2
        within, beyond = (middle, beyond) if at(middle)[1] <= seconds else (within, middle)
    means, held = zip(at(within), at(beyond), strict=True)
    return float(np.interp(seconds, held, (within, beyond)) / np.interp(seconds, held, means))


def simulated_profile(
    server: Server,
    settings: Settings,
    seed: int,
    slowdown: Callable[[float], float] = lambda now: 1,
    load: Callable[[float], Any] = lambda now: None,
    **options: Any,
) -> LatencyProfile:
    """`measure_latency`, with only the clock and the requests replaced.

    At each moment, `slowdown` is how many times slower other load makes the server, and `load` what it says of itself.
    """
    chance, clock = random.Random(seed), SimpleNamespace(now=0.0)

    async def closed_loop(_: Any, clients: int, timeout: float, record: Callable[[Timing], str | None]) -> str:
        sent, before = [clock.now] * clients, 0.0
        for undisturbed, client, writing in server.answers(clients, chance):
            clock.now += (undisturbed - before) * slowdown(clock.now)
            if reason := record(_timing(client, clock.now - sent[client], writing)):
                return reason
            sent[client], before = clock.now, undisturbed
        raise AssertionError("A simulated server answers for ever.")

    async def read_load() -> Any:
        return load(clock.now)

    client = SimpleNamespace(
        prepare=AsyncMock(), load=read_load, workload=WORKLOAD, prompts=SimpleNamespace(form="token ids")
    )
    with patch.multiple(
        latency,
        time=SimpleNamespace(monotonic=lambda: clock.now),
        run_closed_loop=closed_loop,
        run_coroutine=_run_at_once,
        CompletionsClient=lambda *_: client,
    ):
        return latency.measure_latency("simulated", WORKLOAD, settings, lambda line: None, **options)


def _run_at_once(coroutine: Coroutine[Any, Any, Any], _: object) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("Nothing waits in simulated time.")

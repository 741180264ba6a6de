"""The load generator: it keeps a server busy with a number of clients, and times each request."""

import asyncio
import time
from collections.abc import Callable

import aiohttp

from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.latency.level import Timing
from guanaco_assets.measurement.latency.workload import request_lengths


async def run_closed_loop(
    client: CompletionsClient, batch_size: int, timeout: float, record: Callable[[Timing], str | None]
) -> str:
    """Each client sends its next request as soon as its last is answered, until `record` returns a reason to stop.

    Every client stays busy to the end, so the last request counted meets the same load as the first.
    What is then in flight is abandoned, as it is when a request fails.
    """
    stopped, lengths = False, request_lengths(client.workload)

    async def keep_asking(session: aiohttp.ClientSession, number: int) -> str | None:
        nonlocal stopped
        idle_since = time.monotonic()
        while not stopped:
            asked, tokens = next(lengths)
            prompt = client.prompts.make(asked)
            sent = time.monotonic()
            answer = await client.complete(session, prompt, asked, tokens)
            answered = time.monotonic()
            # The best of several replies is shown only when all have ended.
            first = answered if client.workload.best_of > 1 else answer.first_token_at
            pace = (answered - first) / (tokens - 1) if first and tokens > 1 and not answer.in_one_piece else None
            timing = Timing(number, answered - sent, sent - idle_since, first and first - sent, pace, tokens)
            if not stopped and (reason := record(timing)):
                stopped = True
                return reason
            idle_since = answered
        return None

    async with client.session(batch_size, timeout) as session:
        tasks = [asyncio.create_task(keep_asking(session, number)) for number in range(batch_size)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(reason for task in done if (reason := task.result()))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

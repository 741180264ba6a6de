"""The load generator: clients that each send their next request as soon as the last is answered."""

import asyncio
import time
from collections.abc import Callable

import aiohttp

from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.latency.level import Timing


async def run_closed_loop(
    client: CompletionsClient, batch_size: int, timeout: float, record: Callable[[Timing], str | None]
) -> str:
    """Runs until `record` returns a reason to stop, or a request fails.

    Every client stays busy to the end, so the last request counted meets the same load as the first.
    What is then in flight is abandoned.
    """
    stopped = False

    async def keep_asking(session: aiohttp.ClientSession, number: int) -> str | None:
        nonlocal stopped
        idle_since = time.monotonic()
        while not stopped:
            prompt = client.next_prompt()
            sent = time.monotonic()
            await client.complete(session, prompt)
            answered = time.monotonic()
            if not stopped and (reason := record(Timing(number, answered - sent, sent - idle_since))):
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

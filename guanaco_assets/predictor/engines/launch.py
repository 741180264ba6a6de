"""Starts an engine as a child that ends with its predictor, or finds it in a container beside it."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.engine import EngineServer
from guanaco_assets.predictor.engines.llamacpp import LlamaCppServer
from guanaco_assets.predictor.engines.vllm import VllmServer
from guanaco_assets.predictor.plan import EnginePlan

_POLL_SECONDS = 0.1
# A waiting thread that spins for long makes two engines on the same cores many times slower.
_BRIEF_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "300"}


@dataclass(frozen=True)
class RunningEngine:
    server: EngineServer
    url: str
    version: str
    process: asyncio.subprocess.Process | None

    async def ended(self) -> int:
        """The end of an engine's own container shows in the health check, and in the status of its Pod."""
        return await (self.process.wait() if self.process else asyncio.Future[int]())


@asynccontextmanager
async def running_engine(
    plan: EnginePlan, control_tokens: Collection[str], end_tokens: Collection[int] = ()
) -> AsyncIterator[RunningEngine]:
    async with (
        _started(plan) as (process, started),
        aiohttp.ClientSession(
            started["url"],
            headers={"Authorization": f"Bearer {plan.api_key}"},
            # An engine closes idle connections, which would fail a request that had just picked one.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**20,
        ) as session,
    ):
        server = (
            VllmServer(session, control_tokens, end_tokens)
            if plan.choice.name == "vllm"
            else LlamaCppServer(session, control_tokens, plan.slots)
        )
        while not await server.healthy():
            if process and process.returncode is not None:
                raise _ended_early(process.returncode)
            await asyncio.sleep(_POLL_SECONDS)
        yield RunningEngine(server, started["url"], started.get("version") or await server.version(), process)


@asynccontextmanager
async def _started(plan: EnginePlan) -> AsyncIterator[tuple[asyncio.subprocess.Process | None, dict[str, str]]]:
    if plan.choice.own_container:
        yield None, {"url": f"http://127.0.0.1:{plan.port}"}
        return
    worker = "engine_program" if plan.choice.program else "engine"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", f"guanaco_assets.workers.{worker}"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**({} if "OMP_WAIT_POLICY" in os.environ else _BRIEF_SPINNING), **os.environ},
        # The engine shares the lock by which its supervisor knows that something is still running.
        close_fds=False,
    )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(plan.model_dump_json().encode() + b"\n")
        if not (line := await process.stdout.readline()):
            raise _ended_early(await process.wait())
        yield process, json.loads(line)
    finally:
        with suppress(ProcessLookupError):
            # A program's keeper ends the program's own children first.
            process.stdin.close() if plan.choice.program else process.kill()
        await process.wait()


def _ended_early(status: int) -> TransientError:
    return TransientError(f"The engine ended with status {status} as it loaded the model.")

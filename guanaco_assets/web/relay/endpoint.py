"""Carries chats to live endpoints, and counts the timeouts for which the reaper restarts one."""

import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import aiohttp
from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat import Reachable, find_endpoint, note_reply, note_timeout
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.predictor.client import Exchange
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Lease
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.relay.hosted import HostedRelay
from guanaco_assets.web.relay.slots import Gate

Found = TypeVar("Found")
_LOOKUPS_AT_ONCE = 4


class Relay:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._gates: WeakValueDictionary[str, Gate] = WeakValueDictionary()
        self._narrowed: dict[str, Gate] = {}  # These are kept even while nobody waits at them.
        self._lookups = CapacityLimiter(_LOOKUPS_AT_ONCE)  # Threads of their own, since a lookup may ask the cluster.
        self._hosts = HostedRelay(installation.settings.reply_timeout_seconds)

    async def exchange(self, submission_id: str, conversation: Conversation) -> Exchange:
        return await self.exchange_with(await self.find(submission_id), conversation)

    async def exchange_with(self, model: Reachable, conversation: Conversation) -> Exchange:
        submission, endpoint = model
        if endpoint is None:
            return await self._hosts.exchange(submission, conversation)
        path = f"/v1/models/{submission.service_name}:exchange"
        async with self._post(submission, endpoint, path, conversation.model_dump()) as response:
            answer = await response.json()
        if response.ok:
            return Exchange.model_validate(answer)
        if response.status < 500:
            raise RefusedError(answer["error"])
        raise TransientError(f"The endpoint of {submission.id} could not reply: {answer['error']}")

    def openai_chat(
        self, model: Reachable, body: dict[str, Any], sampling: SamplingBody
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """A call that lasts until its context ends. `sampling` is the body's own."""
        submission, endpoint = model
        if endpoint is None:
            # A host may refuse `max_tokens: -1`, or take `seed: -1` for a seed.
            return self._hosts.post(submission, {name: body[name] for name in body.keys() - sampling.unset})
        return self._post(submission, endpoint, "/v1/chat/completions", body, sampling)

    async def look_up(self, finder: Callable[[Installation, str], Found], name: str) -> Found:
        return await to_thread.run_sync(finder, self._installation, name, limiter=self._lookups)

    async def find(self, submission_id: str) -> Reachable:
        try:
            return await self.look_up(find_endpoint, submission_id)
        except RefusedError as refusal:
            raise HTTPException(409, str(refusal)) from None

    @asynccontextmanager
    async def _post(
        self,
        submission: Submission,
        endpoint: Lease,
        path: str,
        body: dict[str, Any],
        sampling: SamplingBody | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        settings, submission_id = self._installation.settings, submission.id
        url, params = f"{endpoint.url}{path}", submission.spec.generation_params
        timeout = aiohttp.ClientTimeout(total=settings.reply_timeout_seconds)
        # As compact as it came, or a body under the limit here could be over it there.
        payload = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        gate = self._gates.setdefault(submission_id, Gate(submission_id, endpoint.conditions["slots"]))
        slots = sampling.candidates(params) if sampling else params.best_of
        async with gate.turn(slots, settings.reply_timeout_seconds) as turn:
            started = time.monotonic()
            try:
                async with aiohttp.request("POST", url, data=payload, timeout=timeout) as response:
                    yield response
            except TimeoutError:
                # The stress check vouched only for one chat at a time, at the submission's own best_of. So other
                # timeouts prove nothing, and the next chat goes alone to tell a busy endpoint from one that hangs.
                gate.narrow()
                self._narrowed[submission_id] = gate
                if turn.alone and slots <= params.best_of:
                    await run_in_threadpool(note_timeout, self._installation, endpoint)
                raise TransientError(f"{submission_id} gave no reply within {timeout.total:g} s. Try again.") from None
            except aiohttp.ClientError:
                raise TransientError(f"The endpoint of {submission_id} dropped the connection. Try again.") from None
            if response.ok and time.monotonic() - started < settings.reply_timeout_seconds / 2:
                gate.widen()
            if not gate.is_narrowed:
                self._narrowed.pop(submission_id, None)
        # One that waited at the gate may follow a timeout that its lease, read earlier, does not show.
        if response.ok and (endpoint.timeouts or turn.waited):
            with suppress(RegistryUnavailableError):  # The reply is no worse for a full disk.
                await run_in_threadpool(note_reply, self._installation, endpoint)

"""Passes a client's request on to a competitor or an alias, and its answer back, whole or streamed."""

import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.aliases.routing import Router, Split
from guanaco_assets.lifecycle.chat import Chats, Reachable, find_endpoint
from guanaco_assets.measurement.relayed import DATA, EVENTS, Relayed, as_event, lines_of
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Exchange, error_body, error_in, json_in


class Relay:
    def __init__(self, chats: Chats, router: Router) -> None:
        self._chats = chats
        self._router = router

    async def exchange(self, submission_id: str, conversation: Conversation) -> Exchange:
        return await self._chats.exchange(await self._find(submission_id), conversation)

    async def to_model(self, submission_id: str, route: str, body: dict[str, Any], sampling: SamplingBody) -> Response:
        return await _passed_on(self._chats.openai_request(await self._find(submission_id), route, body, sampling))

    async def to_alias(self, split: Split, route: str, body: dict[str, Any], sampling: SamplingBody) -> Response:
        async def ask(member: Reachable) -> Response:
            name = member.submission.id
            answer = await _passed_on(self._chats.openai_request(member, route, body, sampling), name)
            if (status := answer.status_code) < 400:
                return answer
            said = error_in(bytes(getattr(answer, "body", b""))) or f"It answered {status}."
            raise (RefusedError if status < 500 else TransientError)(f"{name}: {said}")

        user = str(body["user"]) if body.get("user") not in (None, "") else None
        _, answer = await self._router.first_answer(split, user, ask)
        return answer

    async def _find(self, submission_id: str) -> Reachable:
        try:
            return await self._chats.look_up(find_endpoint, submission_id)
        except RefusedError as refusal:
            raise HTTPException(409, str(refusal)) from None


async def _passed_on(call: AbstractAsyncContextManager[Relayed], model: str | None = None) -> Response:
    """With `model`, the reply carries that name, and a stream that fails before its first event raises."""
    async with AsyncExitStack() as lasting:
        status, body = await lasting.enter_async_context(call)
        if isinstance(body, bytes):
            return Response(_named(body, model) if model else body, status, media_type="application/json")
        return _Events(await _begun(_named_events(body, model), model) if model else body, lasting.pop_all())


def _named(text: bytes, model: str) -> bytes:
    """A host calls its model by a name of its own."""
    match json_in(text):
        case {"choices": _} as answer if answer.get("model") != model:
            return json.dumps({**answer, "model": model}).encode()
    return text


async def _named_events(pieces: AsyncIterator[bytes], model: str) -> AsyncIterator[bytes]:
    async for line in lines_of(pieces):
        yield b"data: " + _named(line[len(DATA) :].strip(), model) + b"\n" if line.startswith(DATA) else line


async def _begun(lines: AsyncIterator[bytes], model: str) -> AsyncIterator[bytes]:
    """Waits for the first event. Until that is sent, another model can still answer."""
    async for first in lines:
        if first.startswith(DATA):
            break
    else:
        raise TransientError(f"{model} ended its stream with no reply.")
    if error_in(first[len(DATA) :]) is not None:
        raise TransientError(f"{model} began its stream with an error.")

    async def from_the_first() -> AsyncIterator[bytes]:
        yield first
        async for line in lines:
            yield line

    return from_the_first()


class _Events(StreamingResponse):
    """Ends the call to the endpoint with the stream, so that the engine stops decoding for a client that left."""

    def __init__(self, events: AsyncIterator[bytes], call: AsyncExitStack) -> None:
        super().__init__(self._told_of_faults(events), media_type=EVENTS)
        self._call = call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._call.aclose()

    async def _told_of_faults(self, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async with self._call:
                async for event in events:
                    yield event
        except (TransientError, RefusedError) as error:
            yield b"\n\n" + as_event(error_body(str(error), 400 if isinstance(error, RefusedError) else 503))

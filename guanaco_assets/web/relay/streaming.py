"""Turns an endpoint's answer to an OpenAI request into the server's own, whole or streamed."""

import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import aiohttp
from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.openai_routes import error_body

_DATA = b"data:"


async def passed_on(call: AbstractAsyncContextManager[aiohttp.ClientResponse], model: str | None = None) -> Response:
    """With `model`, the reply carries that name, and a stream that fails before its first event raises."""
    async with AsyncExitStack() as lasting:
        answer = await lasting.enter_async_context(call)
        if answer.content_type != "text/event-stream":
            body = await answer.read()
            return Response(_named(body, model) if model else body, answer.status, media_type="application/json")
        events = answer.content.iter_any()
        return _Events(await _begun(_named_events(events, model), model) if model else events, lasting.pop_all())


def _named(text: bytes, model: str) -> bytes:
    """A host calls its model by a name of its own."""
    with suppress(ValueError):
        match json.loads(text):
            case {"choices": _} as reply if reply.get("model") != model:
                return json.dumps({**reply, "model": model}).encode()
    return text


async def _named_events(pieces: AsyncIterator[bytes], model: str) -> AsyncIterator[bytes]:
    """Line by line."""
    rest = b""
    async for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            yield (_DATA + _spaced(_named(line[len(_DATA) :], model)) if line.startswith(_DATA) else line) + b"\n"
    yield rest


def _spaced(data: bytes) -> bytes:
    return b" " + data.strip()


async def _begun(lines: AsyncIterator[bytes], model: str) -> AsyncIterator[bytes]:
    """Waits for the first event. Until that is sent, another model can still answer."""
    async for first in lines:
        if first.startswith(_DATA):
            break
    else:
        raise TransientError(f"{model} ended its stream with no reply.")
    with suppress(ValueError):
        match json.loads(first[len(_DATA) :]):
            case {"error": _}:
                raise TransientError(f"{model} began its stream with an error.")

    async def from_the_first() -> AsyncIterator[bytes]:
        yield first
        async for line in lines:
            yield line

    return from_the_first()


class _Events(StreamingResponse):
    """Ends the call to the endpoint with the stream, so that the engine stops decoding for a client that left."""

    def __init__(self, events: AsyncIterator[bytes], call: AsyncExitStack) -> None:
        super().__init__(self._told_of_faults(events), media_type="text/event-stream")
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
        except TransientError as error:
            yield f"\n\ndata: {json.dumps(error_body(str(error), 503))}\n\n".encode()

"""Passes a client's request on to a competitor or an alias, and its answer back, whole or streamed."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.aliases.routing import Router, Split, Trouble
from guanaco_assets.lifecycle.chat import Chats, Reachable, find_endpoint
from guanaco_assets.measurement.relayed import DATA, EVENTS, as_event, says_something
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.redaction import redact
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Exchange, choices_in, error_body, json_in

_USER_FIELDS = ("user", "safety_identifier")  # OpenAI has replaced the first with the second.
_MOST_EVENTS_HELD = 8  # More empty ones than this are a model's thinking, which is set apart.


class Relay:
    def __init__(self, chats: Chats, router: Router) -> None:
        self._chats = chats
        self._router = router

    async def exchange(self, submission_id: str, conversation: Conversation) -> Exchange:
        return await self._chats.exchange(await self._find(submission_id), conversation)

    async def to_model(self, submission_id: str, route: str, body: dict[str, Any], sampling: SamplingBody) -> Response:
        model = await self._find(submission_id)
        async with AsyncExitStack() as call:
            answer = await call.enter_async_context(self._chats.openai_request(model, route, body, sampling))
            return _whole(answer) if isinstance(answer, bytes) else _Events(answer, call.pop_all(), str)

    async def to_alias(self, split: Split, route: str, body: dict[str, Any], sampling: SamplingBody) -> Response:
        streams: dict[str, _Events] = {}

        async def ask(member: Reachable) -> Response:
            name = member.submission.id
            async with AsyncExitStack() as call:
                answer = await call.enter_async_context(self._chats.openai_request(member, route, body, sampling))
                if isinstance(answer, bytes):
                    return _whole(_named(answer, name))
                events = await _begun(_named_events(answer, name))
                streams[name] = _Events(events, call.pop_all(), partial(self._broke_off, split.alias, name))
                return streams[name]

        user = next((str(body[field]) for field in _USER_FIELDS if body.get(field) not in (None, "")), None)
        try:
            name, answer = await self._router.first_answer(split, user, ask)
            streams.pop(name, None)
            return answer
        finally:
            for unused in list(streams.values()):  # It began just as another did, or as the client left.
                await unused.drop()

    def _broke_off(self, alias: str, member: str, fault: TransientError) -> str:
        self._router.troubles[alias, Trouble.BROKE_OFF] += 1
        return str(self._chats.discreetly(member, fault))

    async def _find(self, submission_id: str) -> Reachable:
        try:
            return await self._chats.look_up(find_endpoint, submission_id)
        except RefusedError as refusal:
            raise HTTPException(409, str(refusal)) from None


def _whole(answer: bytes) -> Response:
    return Response(answer, media_type="application/json")


def _named(text: bytes, model: str) -> bytes:
    """A host calls its model by a name of its own."""
    match json_in(text):
        case {"choices": _} as answer if answer.get("model") != model:
            return json.dumps({**answer, "model": model}).encode()
    return text


async def _named_events(events: AsyncIterator[bytes], model: str) -> AsyncIterator[bytes]:
    async for event in events:
        yield b"data: " + _named(event[len(DATA) :].strip(), model) + b"\n\n" if event.startswith(DATA) else event


async def _begun(events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Waits for the first event that says something. Until that is sent, another model can still answer."""
    held = []
    async for event in events:
        if event.startswith(DATA):
            held.append(event)
            if len(held) > _MOST_EVENTS_HELD or any(map(says_something, choices_in(json_in(event[len(DATA) :])))):
                break

    async def from_the_first() -> AsyncIterator[bytes]:
        yield b"".join(held)
        async for event in events:
            yield event

    return from_the_first()


class _Events(StreamingResponse):
    """Ends the call to the endpoint with the stream, so that the engine stops decoding for a client that left."""

    def __init__(
        self, events: AsyncIterator[bytes], call: AsyncExitStack, tell: Callable[[TransientError], str]
    ) -> None:
        """`tell` gives the words for a fault that breaks the stream off."""
        super().__init__(self._told_of_faults(events), media_type=EVENTS)
        self._call, self._tell = call, tell

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.drop()

    async def drop(self) -> None:
        """A call that is cut short counts neither as a reply nor as a failure."""
        await self._call.__aexit__(ClientDisconnect, ClientDisconnect(), None)

    async def _told_of_faults(self, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async with self._call:
                async for event in events:
                    yield event
        except RefusedError as refusal:
            yield as_event(error_body(redact(str(refusal)), 400))
        except TransientError as fault:
            yield as_event(error_body(redact(self._tell(fault)), 503))

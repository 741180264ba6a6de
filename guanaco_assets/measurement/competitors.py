"""The two kinds of competitor, an endpoint of ours and a hosted model, behind one interface."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.measurement.openai_client import (
    BadRequestError,
    ChatClient,
    Messages,
    ReplyTimeoutError,
    Server,
)
from guanaco_assets.measurement.relayed import AnswerReader, Relayed
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import (
    BACKGROUND,
    Exchange,
    Likelihood,
    Reply,
    error_in,
    json_in,
    reply_in,
    tokens_in,
)

_ASK_AGAIN_SECONDS = 0.25
_RATE_LIMIT_PAUSE_SECONDS, _RATE_WINDOW_SECONDS = 2, 90  # Most limits are counted by the minute.
_PROBE_TOKENS = 16  # The fewest that every vendor takes.
GREETING = Conversation(chat_history=(Message(sender="You", message="Hello! Answer in a few words."),))
_HOSTED_FIX = "Check the --url, --model and --key-env that `guanaco register` was given."


class Competitor(Protocol):
    at_once: int  # How many replies a measurement should ask it for at a time.

    def reply(self, conversation: Conversation, timeout: float) -> Reply:
        """For a measurement, from any thread. A request that fails or is refused raises `TransientError`."""

    async def exchange(self, conversation: Conversation, timeout: float) -> Exchange:
        """For a person who is waiting, so it is asked only once."""

    def openai_request(
        self, route: str, body: dict[str, Any], unset: Collection[str], timeout: float
    ) -> AbstractAsyncContextManager[Relayed]:
        """Passes on a client's own request. The values of the `unset` fields mean that none is given."""

    async def is_responsive(self, timeout: float) -> bool:
        """Whether it answers the cheapest question that shows it to be working."""


class EndpointClient:
    def __init__(self, url: str, model: str, at_once: int = 1, *, background: bool = False) -> None:
        """In the `background`, replies give way to chats, and the wait for those does not count against a timeout."""
        self.at_once = at_once
        self._server = Server(f"The endpoint of {model}", url, direct=True)
        self._model = model
        self._headers = BACKGROUND if background else None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True

    def reply(self, conversation: Conversation, timeout: float) -> Reply:
        with _refusal_as_failed_request():
            return run_coroutine(self.exchange(conversation, timeout)).reply

    async def exchange(self, conversation: Conversation, timeout: float) -> Exchange:
        match await self._post("exchange", conversation.model_dump(), timeout, refusal=RefusedError):
            case {"model_output": str(text), "model_input": str(prompt), "reward_input": str(rewarded), **more}:
                reply = reply_in({"text": text, **more}, tokens_in(more.get("usage")), parsed=True)
                assert reply
                shortened = bool(more["prompt_shortened"]) if "prompt_shortened" in more else None
                return Exchange(replace(reply, prompt_shortened=shortened), prompt, rewarded)
        raise self._no_reply()

    @asynccontextmanager
    async def openai_request(
        self, route: str, body: dict[str, Any], unset: Collection[str], timeout: float
    ) -> AsyncIterator[Relayed]:
        async with self._server.call(route, body, timeout, progress=partial(self.progress, timeout)) as response:
            yield await AnswerReader(self._server, body).read(response, timeout)

    def likelihood(self, after: Conversation | str, text: str, timeout: float) -> Likelihood:
        body = {"after": after if isinstance(after, str) else after.model_dump(), "text": text}
        match run_coroutine(self._post("likelihood", body, timeout)):
            case {"bits": float(bits), "bytes": int(size)}:
                return Likelihood(bits=bits, bytes=size)
        raise self._no_reply()

    def scores(self, messages: Messages, replies: Sequence[str], timeout: float) -> list[float]:
        """Only a reward model that is served on its own has this verb."""
        match run_coroutine(self._post("score", {"messages": messages, "replies": replies}, timeout)):
            case {"scores": list(scores)}:
                return scores
        raise self._no_reply()

    def healthy(self, timeout: float) -> bool:
        return run_coroutine(self.is_responsive(timeout))

    async def is_responsive(self, timeout: float) -> bool:
        try:
            status, _ = await self._fetch("/health", None, timeout)
        except TransientError:
            return False
        return status == 200

    async def write_a_token(self, timeout: float) -> None:
        await self._fetch("/v1/completions", {"prompt": "a", "max_tokens": 1, "best_of": 1}, timeout)

    def is_replying(self, timeout: float) -> bool:
        """Whether any request is in progress. An endpoint that is too busy to say is taken to have one."""
        try:
            _, metrics = run_coroutine(self._fetch("/metrics", None, timeout))
        except TransientError as error:
            return isinstance(error, ReplyTimeoutError)
        return bool(re.search(rb"^guanaco_requests_running [1-9]", metrics, re.MULTILINE))

    async def progress(self, timeout: float) -> float | None:
        """A number that changes for as long as its engine works. None if it does not say."""
        with suppress(TransientError):
            match json_in((await self._fetch("/guanaco/progress", None, timeout))[1]):
                case {"progress": float(done)}:
                    return done
        return None

    async def _fetch(self, path: str, body: dict[str, Any] | None, timeout: float) -> tuple[int, bytes]:
        progress = partial(self.progress, timeout) if body else None
        async with self._server.call(path, body, timeout, self._headers, progress) as response:
            return response.status, await self._server.whole_body(response, timeout)

    async def _post(
        self, verb: str, body: dict[str, Any], timeout: float, refusal: type[GuanacoError] = TransientError
    ) -> Any:
        while True:
            status, answer = await self._fetch(f"/v1/models/{self._model}:{verb}", body, timeout)
            if status != 429 or self._closed or not self._headers:
                break
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
        match json_in(answer):
            case found if status == 200:
                return found
            case {"error": dict()} if status in (404, 405):  # A verb that it has answers in KServe's form.
                raise RefusedError(
                    f"{self._server.name} has no :{verb} route, since an earlier release started it. "
                    f"Run `guanaco teardown {self._model}` and then `guanaco redeploy {self._model}`."
                )
        kind = refusal if status in (400, 404, 413) and error_in(answer) else TransientError
        raise kind(f"{self._server.name} answered {status}: {error_in(answer) or 'It gave no reason.'}")

    def _no_reply(self) -> TransientError:
        return TransientError(f"{self._server.name} gave an answer with no reply in it.")


class HostedClient:
    at_once = 4

    def __init__(self, hosted: Hosted) -> None:
        self._server = Server(f"The server at {hosted.url}", hosted.url, hosted.key())
        self._chat = ChatClient(self._server, hosted.model, _HOSTED_FIX, Service.HOSTED, temperature=None)
        self._room, self._extra = hosted.max_tokens, hosted.extra_body
        self._answered_at = -math.inf

    def reply(self, conversation: Conversation, timeout: float) -> Reply:
        """A fault is an outage only if the host fails a greeting too. Or one request could stop every try."""
        try:
            return self._within_its_rate(conversation, timeout)
        except OutageError as outage:
            if outage.needs_operator or outage.rate_limited or outage.retry_after or conversation is GREETING:
                raise
        self._within_its_rate(GREETING, timeout)
        try:
            with _refusal_as_failed_request():
                return run_coroutine(self.exchange(conversation, timeout)).reply
        except OutageError as outage:
            if outage.needs_operator or outage.rate_limited:
                raise
            raise TransientError(str(outage)) from None

    def _within_its_rate(self, conversation: Conversation, timeout: float) -> Reply:
        """A rate limit is waited out for as long as other requests get through."""
        while True:
            try:
                with _refusal_as_failed_request():
                    reply = self._chat.ask(_user_first(conversation), self._room, timeout, self._options(conversation))
            except OutageError as outage:
                pause = max(outage.retry_after, _RATE_LIMIT_PAUSE_SECONDS)
                if not outage.rate_limited or time.monotonic() + pause > self._answered_at + _RATE_WINDOW_SECONDS:
                    raise
                time.sleep(pause)
            else:
                self._answered_at = time.monotonic()
                return reply

    async def exchange(self, conversation: Conversation, timeout: float) -> Exchange:
        try:
            reply = await self._chat.ask_once(
                _user_first(conversation), self._room, timeout, self._options(conversation)
            )
        except BadRequestError:
            raise
        except RefusedError as error:  # Such as a page, which is no fault of the request's.
            raise TransientError(str(error)) from None
        return Exchange(reply, json.dumps(as_messages(conversation), ensure_ascii=False, indent=2))

    async def is_responsive(self, timeout: float) -> bool:
        """Hosts have no health route in common, and a gateway answers one while its model hangs."""
        try:
            await self._chat.ask_once(_user_first(GREETING), _PROBE_TOKENS, timeout, self._extra)
        except GuanacoError as error:
            return isinstance(error, BadRequestError) or (isinstance(error, OutageError) and error.rate_limited)
        return True

    def _options(self, conversation: Conversation) -> dict[str, Any]:
        return {**self._extra, **conversation.options}

    @asynccontextmanager
    async def openai_request(
        self, route: str, body: dict[str, Any], unset: Collection[str], timeout: float
    ) -> AsyncIterator[Relayed]:
        # A host may refuse `max_tokens: -1` or `best_of: 1`, or take `seed: -1` for a seed.
        given = {name: value for name, value in body.items() if name not in unset and (name, value) != ("best_of", 1)}
        async with self._server.call(route, {**self._extra, **given, "model": self._chat.model}, timeout) as response:
            yield await AnswerReader(self._server, body).read(response, timeout)


def _user_first(conversation: Conversation) -> Messages:
    """Many chat templates demand that the user speaks first."""
    messages = as_messages(conversation)
    first_turn = sum(one["role"] == "system" for one in messages)
    if [one["role"] for one in messages[first_turn:]][:1] != ["user"]:
        messages.insert(first_turn, {"role": "user", "content": "Hello!"})
    return messages


@contextmanager
def _refusal_as_failed_request() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise TransientError(str(error)) from None

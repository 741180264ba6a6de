"""What the predictor needs of an inference engine, and what every engine's HTTP server has in common."""

import asyncio
import json
import re
import secrets
import string
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import aiohttp

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.predictor.draws import Candidate, Draw, FinishReason, Scored
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.reply import error_in, json_in, tool_call_in
from guanaco_assets.submission.reply_options import Json

Result = TypeVar("Result")

# Engines divide by the temperature and the repetition penalty in 32-bit floats, which overflow.
LEAST_DIVISOR = 1e-5
_GREATEST_DIVISOR = 1e5
_PROGRESS_SECONDS = 0.1
CHAT = "/v1/chat/completions"
ENDED_EARLY = "The engine's stream ended before the reply did."
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_QUICK_ANSWER = aiohttp.ClientTimeout(total=5)


def safe_divisor(value: float) -> float:
    return min(max(value, LEAST_DIVISOR), _GREATEST_DIVISOR)


async def together(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """When one fails, the others stop, so that the engine decodes for nobody. The error is raised as it is."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class EngineServer(ABC):
    _work_done: ClassVar[re.Pattern[bytes]]  # Finds the counters in its metrics that rise while it works.

    def __init__(self, session: aiohttp.ClientSession, control_tokens: Collection[str]) -> None:
        self._session = session
        self._progress: float | None = None
        self._progress_due = 0.0
        self._control_tokens = control_tokens
        self._control = re.compile("|".join(map(re.escape, sorted(control_tokens, key=len, reverse=True))) or "(?!)")

    @abstractmethod
    async def version(self) -> str: ...

    async def complete(self, draw: Draw) -> list[Candidate]:
        if not draw.parsing:
            return await self._complete(draw)
        # One request for each, since a chat route counts the tokens of all its choices together.
        return await together(self._parsed(draw, index) for index in range(draw.params.best_of))

    def stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        return self._parsed_stream(draw) if draw.parsing else self._stream(draw)

    def can_stream(self, draw: Draw) -> bool:
        """The engines stream no log-probabilities for what their parsers hold back."""
        if self._calls_in_json(draw):
            return False
        return not draw.parsing or (draw.params.best_of == 1 and draw.top_logprobs is None and not _late_stops(draw))

    @abstractmethod
    async def _complete(self, draw: Draw) -> list[Candidate]: ...

    @abstractmethod
    def _stream(self, draw: Draw) -> AsyncGenerator[Candidate]: ...

    @abstractmethod
    def _chatting(self, draw: Draw) -> AbstractAsyncContextManager[tuple[Json, int]]:
        """The engine's own fields for a chat request of one candidate, and how many tokens it drew to find them."""

    @abstractmethod
    def _can_demand_a_call(self, parsers: Parsers) -> bool: ...

    def _calls_in_json(self, draw: Draw) -> bool:
        """Where the engine cannot demand a call in the model's own form, it is held to the JSON schema of one."""
        return bool(
            draw.parsing and draw.parsing.options.must_call and not self._can_demand_a_call(draw.parsing.parsers)
        )

    async def prepare_parsers(self, tokenizer: PromptTokenizer) -> None:  # noqa: B027
        """Called once, before any draw that needs the parsers."""

    def _check_answer(self, draw: Draw, usage: Json) -> None:  # noqa: B027
        """Raises if the chat route read another prompt than the draw's."""

    @abstractmethod
    async def score(self, token_ids: Sequence[int], start: int, top: int = 0) -> list[Scored]:
        """Each token from `start` on, given those before it, with the `top` likeliest at its place."""

    @abstractmethod
    async def last_hidden_states(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]: ...

    async def sequences_in_cache(self) -> float | None:
        """How many of the greatest length it has room for, if it says."""
        return None

    async def healthy(self) -> bool:
        try:
            async with self._session.get("/health", timeout=_QUICK_ANSWER) as response:
                return response.ok
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def metrics(self) -> bytes:
        """The engine's own, in Prometheus's text form. Empty when it does not answer."""
        try:
            async with self._session.get("/metrics", timeout=_QUICK_ANSWER, raise_for_status=True) as response:
                return await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return b""

    async def progress(self) -> float | None:
        """A number that changes for as long as the engine works. None until it has said."""
        if time.monotonic() >= self._progress_due:  # Every waiting request may ask.
            self._progress_due = time.monotonic() + _PROGRESS_SECONDS
            if counters := self._work_done.findall(await self.metrics()):
                self._progress = sum(map(float, counters))
        return self._progress

    async def _parsed(self, draw: Draw, index: int) -> Candidate:
        seed = None if draw.seed is None else draw.seed + index
        top = 0 if draw.top_logprobs is None and draw.params.best_of > 1 else draw.top_logprobs
        stops = _late_stops(draw)
        alone = draw.params.model_copy(update={"best_of": 1, **({"stopping_words": ()} if stops else {})})
        one = replace(draw, params=alone, seed=seed, top_logprobs=top)
        async with self._chatting(one) as (own, drawn):
            answer = await self._chat(_chat_body(one) | own, one.constraint)
        self._check_answer(one, answer["usage"])
        choice = answer["choices"][0]
        found = self._read_message(choice["message"], one)
        end = min((found.text.lstrip().index(word) for word in stops if word in found.text.lstrip()), default=None)
        return replace(
            found,
            text=found.text if end is None else found.text.lstrip()[:end],
            index=index,
            tokens=drawn + answer["usage"]["completion_tokens"],
            finish_reason=_finish(choice["finish_reason"] if end is None else "stop", called=bool(found.tool_calls)),
            scored=tuple(map(Scored.read, (choice.get("logprobs") or {}).get("content") or ())),
        )

    async def _chat(self, body: Json, constraint: str | None) -> Json:
        answer: Json = await self._ask(CHAT, body, constraint)
        return answer

    async def _parsed_stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        finish, called = None, False
        async with (
            self._chatting(draw) as (own, tokens),
            aclosing(self._events(CHAT, _chat_body(draw) | own | STREAMING, draw.constraint)) as events,
        ):
            async for event in events:
                if usage := event.get("usage"):
                    self._check_answer(draw, usage)
                    tokens += usage["completion_tokens"]
                for choice in event["choices"]:
                    stretch, finish = self._read_message(choice["delta"], draw), choice.get("finish_reason")
                    called = called or bool(stretch.tool_calls)
                    if stretch.text or stretch.thinking or stretch.tool_calls:
                        yield stretch
        if finish is None:
            raise TransientError(ENDED_EARLY)
        yield Candidate(0, "", tokens, _finish(finish, called=called))

    def _read_message(self, message: Json, draw: Draw) -> Candidate:
        assert draw.parsing
        if self._calls_in_json(draw) and (demanded := tool_call_in(json_in((message.get("content") or "").encode()))):
            message = message | {"content": None, "tool_calls": [replace(demanded, id="new").as_openai()]}
        calls = [call | {"id": _call_id()} if call.get("id") else call for call in message.get("tool_calls") or ()]
        if draw.parsing.options.one_call_only:  # llama.cpp's grammar lets more through.
            calls = [call for place, call in enumerate(calls) if not call.get("index", place)]
        thinking = message.get("reasoning_content") or message.get("reasoning") or ""
        return Candidate(
            0, self._without_controls(message.get("content") or ""), thinking=thinking, tool_calls=(*calls,)
        )

    def _controls_in_stopping_words(self, draw: Draw) -> list[str]:
        """An engine hides control tokens from its search for stopping words, unless told to keep them."""
        words = "\0".join(draw.params.stopping_words)
        return [token for token in self._control_tokens if token in words]

    def _without_controls(self, text: str) -> str:
        return self._control.sub("", text)

    async def _ask(self, route: str, body: Json | None = None, constraint: str | None = None) -> Any:
        async with self._request(route, body, constraint) as response:
            return json.loads((await response.read()).decode(errors="replace"))

    async def _events(self, route: str, body: Json, constraint: str | None) -> AsyncGenerator[Json]:
        async with self._request(route, body, constraint) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: ").decode(errors="replace"))
                    if constraint and event.get("error", {}).get("code") == 400:
                        raise _refusal(constraint, event["error"].get("message"))
                    if "error" in event:
                        raise TransientError(f"The engine failed: {event['error']}")
                    yield event

    @asynccontextmanager
    async def _request(
        self, route: str, body: Json | None, constraint: str | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request("POST" if body else "GET", route, json=body) as response:
                if constraint and response.status == 400:
                    raise _refusal(constraint, error_in(await response.read()))
                if not response.ok:
                    raise TransientError(f"The engine answered {response.status}: {await response.text()}")
                yield response
        except aiohttp.ClientError as error:
            raise TransientError(f"The engine did not answer: {error}") from error


def _chat_body(draw: Draw) -> Json:
    """The messages are never read, since each engine is given the prompt in a field of its own."""
    assert draw.parsing
    options, body = draw.parsing.options, {"messages": [{"role": "user", "content": "."}]}
    asked: Json = {}
    if tools := options.callable_tools:
        asked |= {"tools": tools, "tool_choice": "required" if options.must_call else "auto"}
        asked["parallel_tool_calls"] = not options.one_call_only
    if draw.json_schema:
        asked["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": draw.json_schema}}
    return body | asked


def _late_stops(draw: Draw) -> tuple[str, ...]:
    """Stopping words that are applied to the finished answer, since an engine would find them in the thinking."""
    return draw.params.stopping_words if draw.parsing and draw.parsing.thinks else ()


def _refusal(constraint: str, said: str | None) -> RefusedError:
    return RefusedError(f"{constraint}: the engine cannot follow it: {(said or '')[:300].rstrip('.')}. Simplify it.")


def _finish(reason: str, *, called: bool) -> FinishReason:
    return "length" if reason == "length" else "tool_calls" if called else "stop"


def _call_id() -> str:
    """Nine letters or digits, as Mistral's templates demand when the call comes back in the history."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))

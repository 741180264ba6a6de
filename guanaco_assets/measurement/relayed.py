"""A competitor's answer to an app's own request. Each is checked, and a host's gets the form of our endpoints'."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.host_faults import fault_in
from guanaco_assets.measurement.openai_client import MAX_ANSWER_BYTES, BadRequestError, Server, unless_stalled
from guanaco_assets.submission.reply import (
    THINK,
    Ending,
    Reply,
    Tags,
    choices_in,
    ending_of,
    error_in,
    failure_in,
    json_in,
    reply_in,
    split_thinking,
    thinking_tags_for,
    tokens_in,
)

if TYPE_CHECKING:
    from aiohttp import ClientResponse

Relayed = bytes | AsyncIterator[bytes]  # Whole, or a stream that comes an event at a time.

DATA, EVENTS = b"data:", "text/event-stream"
_DONE = b"data: [DONE]\n\n"
_SAYING = ("content", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call", "audio", "images")
_MAX_BYTES_WITH_LOGPROBS = 64_000_000  # A harness scores hundreds of prompts in one request.
_MAX_CHOICES = 256 * 16  # As many prompts and candidates as an endpoint takes.
_MAX_HELD_CHARACTERS = 1_000_000


class AnswerReader:
    """Raises for anything that is no reply. A stream does so when it comes to the fault."""

    def __init__(self, server: Server, request: Mapping[str, Any]) -> None:
        self._server, self._request = server, request
        self._is_ours = server.direct
        self._tags = thinking_tags_for(request.get("messages"))
        has_logprobs = request.get("logprobs") is not None and request["logprobs"] is not False
        self._limit = _MAX_BYTES_WITH_LOGPROBS if has_logprobs else MAX_ANSWER_BYTES

    async def read(self, response: "ClientResponse", timeout: float) -> Relayed:
        if response.ok and response.content_type == EVENTS and self._request.get("stream"):
            pieces = response.content.iter_any()
            # An endpoint sends comments only while its engine works.
            return self._events(self._lines(pieces if self._is_ours else unless_stalled(pieces, timeout)))
        body = await self._server.whole_body(response, timeout, self._limit)
        self._raise_any_fault(response.status, body, answer := json_in(body))
        replies = [(one, reply) for one in choices_in(answer) if (reply := reply_in(one, None, tags=self._tags))]
        if not any(says_something(one) or self._may_be_blank(reply.ending, answer) for one, reply in replies):
            raise TransientError(f"{self._server.answered(response.status, body).rstrip()}\nThat is no reply.")
        for choice, reply in replies:
            if not self._is_ours and "text" not in choice:  # A raw completion stays as it was written.
                choice["message"] = _rewritten(choice.get("message"), reply)
        if self._request.get("stream"):
            return _as_events(answer)
        return body if self._is_ours else json.dumps(answer).encode()

    def _may_be_blank(self, ending: Ending | None, answer: dict[str, Any]) -> bool:
        """A model may well say nothing. But from a host, only a cause or a count of tokens tells that from a fault."""
        if ending is Ending.FINISHED and not (self._is_ours or self._request.get("stop")):
            return bool((tokens := tokens_in(answer.get("usage"))) and tokens.completion)
        return ending is not None

    def _raise_any_fault(self, status: int, body: bytes, answer: Any) -> None:
        if self._is_ours:
            match answer:
                case {"error": {"type": "invalid_request_error"}} if status in (200, 400, 413):
                    raise RefusedError(error_in(body))
                case {"choices": _} if status == 200 and not failure_in(answer):
                    return  # This saves reading a long answer twice.
        if not (fault := fault_in(status, body)):
            return
        if fault.is_the_requests and not self._is_ours:
            raise BadRequestError(self._server.answered(status, body), fault.gist(self._request))
        raise TransientError(self._server.answered(status, body))

    async def _lines(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        rest = bytearray()
        async for piece in pieces:
            *ends, begun = piece.split(b"\n")
            for end in ends:
                yield bytes(rest + end)
                rest.clear()
            rest += begun
            self._server.require_within(self._limit, len(rest))
        yield bytes(rest)

    async def _events(self, lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A stream is whole if it ends in [DONE], or if each of its choices has given a finish reason."""
        choices: dict[str, _Choice] = defaultdict(lambda: _Choice(None if self._is_ours else self._tags))
        last: dict[str, Any] = {}
        latest: dict[str, Any] = {}  # It may have the usage, and no choice.
        async for line in lines:
            if line.startswith(b":"):
                yield b":\n\n"
            elif (data := line.removeprefix(DATA).strip()) == b"[DONE]" and choices:
                break
            elif isinstance(event := json_in(data), dict):  # A host may drop the form of events for its error.
                self._raise_any_fault(200, data, latest := event)
                for choice in choices_in(event):
                    (one := choices[str(choice.get("index"))[:10]]).take(choice)
                    self._server.require_within(_MAX_HELD_CHARACTERS, len(one.held or ""))
                    last = event
                if len(choices) > _MAX_CHOICES:
                    raise TransientError(f"{self._server.name} sent more choices than were asked for.")
                yield as_event(event)
            elif line.startswith(DATA) and data:
                raise TransientError(f"{self._server.answered(200, data)}\nThat is no part of a reply.")
        else:
            if not (choices and all(one.ending for one in choices.values())):
                raise TransientError(f"{self._server.name} ended its stream before the reply was finished.")
        if not any(one.has_spoken or self._may_be_blank(one.ending, latest) for one in choices.values()):
            raise TransientError(f"{self._server.name} ended its stream with no reply.")
        if held := [{"index": one.index, "delta": one.release(None)} for one in choices.values() if one.held]:
            yield as_event({**last, "choices": held})
        yield _DONE


def says_something(choice: dict[str, Any]) -> bool:
    """Whether a choice, whole or of a chunk, has text, thinking, a call or the like."""
    message = choice.get("delta") or choice.get("message")
    parts = message if isinstance(message, dict) else {}
    return bool(choice.get("text")) or any(map(parts.get, _SAYING))


def _rewritten(given: Any, reply: Reply) -> dict[str, Any]:
    """Text that needs no change keeps its white space, on which an app that continues a reply relies."""
    message = dict(given) if isinstance(given, dict) else {"role": "assistant", "content": ""}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.text != str(message.get("content") or "").strip():
        message["content"] = reply.text
    return message


def as_event(value: Any) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


async def _as_events(answer: dict[str, Any]) -> AsyncIterator[bytes]:
    """For a host that answers whole when it is asked for a stream. An app would find no event in that."""
    for choice in choices_in(answer):
        if isinstance(message := choice.pop("message", None), dict):
            choice["delta"], answer["object"] = message, "chat.completion.chunk"
            if isinstance(calls := message.get("tool_calls"), list):
                message["tool_calls"] = [{"index": at, **one} for at, one in enumerate(calls) if isinstance(one, dict)]
    yield as_event(answer)
    yield _DONE


class _Choice:
    """One choice of a stream. With `tags`, its text is held back for as long as it may be thinking."""

    def __init__(self, tags: Tags | None) -> None:
        self._tags = tags or {}
        self.index = 0
        self.held: str | None = "" if tags else None  # None once the answer has begun.
        self.ending: Ending | None = None
        self.has_spoken = False

    def take(self, choice: dict[str, Any]) -> None:
        """Also rewrites it."""
        ending = ending_of(choice.get("finish_reason"))
        self.index, self.ending = choice.get("index", 0), ending or self.ending
        self.has_spoken = self.has_spoken or says_something(choice)
        if not isinstance(delta := choice.get("delta"), dict):
            return
        if delta.get("reasoning_content") or delta.get("reasoning"):
            self._tags = THINK
        if text := delta.get("content") or delta.get("refusal"):
            delta["content"] = text
        if self.held is None or not isinstance(text, str | None):
            return
        self.held += text or ""
        may_be_a_tag = any(tag.startswith(self.held.lstrip()) for tag in self._tags)
        if self.held and (ending or (not may_be_a_tag and split_thinking(self.held, None, self._tags)[1])):
            delta |= self.release(ending)
        elif text:
            delta["content"] = ""

    def release(self, ending: Ending | None) -> dict[str, str]:
        (thinking, text), self.held = split_thinking(self.held or "", ending, self._tags), None
        return {"content": text, "reasoning_content": thinking} if thinking else {"content": text}

"""A competitor's answer to an app's own request. A host's is checked, and gets the form that our endpoints give."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.host_faults import BAD_REQUEST_STATUSES, fault_in
from guanaco_assets.measurement.openai_client import Server, unless_stalled, whole_body
from guanaco_assets.submission.reply import (
    THINK,
    Ending,
    Reply,
    Tags,
    choices_in,
    ending_of,
    json_in,
    reply_in,
    split_thinking,
    thinking_tags_for,
)

if TYPE_CHECKING:
    from aiohttp import ClientResponse

DATA, EVENTS = b"data:", "text/event-stream"
_DONE = b"data: [DONE]\n\n"


class Relayed(NamedTuple):
    status: int
    body: bytes | AsyncIterator[bytes]  # Whole, or a stream.


async def from_endpoint(response: "ClientResponse") -> Relayed:
    is_stream = response.content_type == EVENTS
    return Relayed(response.status, response.content.iter_any() if is_stream else await response.read())


async def from_host(server: Server, response: "ClientResponse", request: Mapping[str, Any], timeout: float) -> Relayed:
    """Raises for anything that is no reply. A stream does so when it comes to the fault."""
    tags = thinking_tags_for(request.get("messages"))
    if response.ok and response.content_type == EVENTS:
        lines = lines_of(unless_stalled(response.content.iter_any(), timeout))
        return Relayed(200, _checked_events(server, lines, tags))
    body = await whole_body(response, timeout)
    _raise_any_fault(server, response.status, body)
    answer = json_in(body)
    replies = [(choice, reply) for choice in choices_in(answer) if (reply := reply_in(choice, None, tags=tags))]
    if not replies:
        raise TransientError(f"{server.answered(response.status, body).rstrip()}\nThat is no reply.")
    for choice, reply in replies:
        if "text" not in choice:  # A raw completion stays as it was written.
            choice["message"] = _rewritten(choice.get("message"), reply)
    return Relayed(200, _as_events(answer) if request.get("stream") else json.dumps(answer).encode())


def _rewritten(given: Any, reply: Reply) -> dict[str, Any]:
    """Text that needs no change keeps its white space, on which an app that continues a reply relies."""
    message = dict(given) if isinstance(given, dict) else {"role": "assistant", "content": ""}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.text != str(message.get("content") or "").strip():
        message["content"] = reply.text
    return message


async def lines_of(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Each with its line break."""
    rest = b""
    async for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            yield line + b"\n"
    if rest:
        yield rest


def as_event(value: Any) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _raise_any_fault(server: Server, status: int, body: bytes) -> None:
    if not (fault := fault_in(status, body)):
        return
    said = server.answered(status, body)
    if not fault.is_out_of_credit and (fault.is_filter or fault.status in (*BAD_REQUEST_STATUSES, 413)):
        # The client gets this one, so it must not name the address.
        raise RefusedError(said.replace(server.name, "The model's host", 1))
    raise TransientError(said)


async def _as_events(answer: dict[str, Any]) -> AsyncIterator[bytes]:
    """For a host that answers whole when it is asked for a stream. An app would find no event in that."""
    for choice in choices_in(answer):
        if isinstance(message := choice.pop("message", None), dict):
            choice["delta"], answer["object"] = message, "chat.completion.chunk"
            if isinstance(calls := message.get("tool_calls"), list):
                message["tool_calls"] = [{"index": at, **one} for at, one in enumerate(calls) if isinstance(one, dict)]
    yield as_event(answer)
    yield _DONE


async def _checked_events(server: Server, lines: AsyncIterator[bytes], tags: Tags) -> AsyncIterator[bytes]:
    """A stream is whole if it ends in [DONE], or if each of its choices has given a finish reason."""
    choices: dict[str, _Choice] = defaultdict(lambda: _Choice(tags))
    last: dict[str, Any] = {}
    async for line in lines:
        if line.startswith(b":"):
            yield b":\n\n"
        elif (data := line.removeprefix(DATA).strip()) == b"[DONE]" and choices:
            break
        elif isinstance(event := json_in(data), dict):  # A host may drop the form of events for its error.
            _raise_any_fault(server, 200, data)
            for choice in choices_in(event):
                choices[str(choice.get("index"))].rewrite(choice)
                last = event
            yield as_event(event)
        elif line.startswith(DATA) and data:
            raise TransientError(f"{server.answered(200, data)}\nThat is no part of a reply.")
    else:
        if not (choices and all(one.ended for one in choices.values())):
            raise TransientError(f"{server.name} ended its stream before the reply was finished.")
    if held := [{"index": one.index, "delta": one.release(None)} for one in choices.values() if one.held]:
        yield as_event({**last, "choices": held})
    yield _DONE


class _Choice:
    """One choice of a stream. Its text is held back for as long as it may be thinking."""

    def __init__(self, tags: Tags) -> None:
        self._tags = tags
        self.index = 0
        self.held: str | None = ""  # None once the answer has begun.
        self.ended = False

    def rewrite(self, choice: dict[str, Any]) -> None:
        ending = ending_of(choice.get("finish_reason"))
        self.index, self.ended = choice.get("index", 0), self.ended or ending is not None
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

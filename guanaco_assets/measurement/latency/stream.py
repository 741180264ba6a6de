"""Reads a server's answer as it arrives, and notes when its first token did.

A GPU writes over 10,000 events a second, so only those up to the first token, and the last few, are parsed.
"""

import time
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Any, NamedTuple

from guanaco_assets.measurement.openai_client import unless_stalled
from guanaco_assets.submission.reply import Reply, ending_of, error_in, json_in, replies_in, tokens_in

_DATA = b"data:"
# Room for the finish reason, the usage and [DONE], each in an event of its own with a name and an id.
_LAST_LINES = 16
_WRITTEN = ("content", "reasoning_content", "reasoning", "tool_calls")


class Body(NamedTuple):
    content: bytes
    first_token_at: float | None = None  # by time.monotonic; None unless a token came in an event
    in_one_piece: bool = True  # The reply's end came together with its first token.

    @property
    def is_stream(self) -> bool:
        return not self.content.lstrip().startswith(b"{") and _DATA in self.content

    def replies(self) -> list[Reply]:
        """That of a stream has no text, only its counts and its ending. A stream that broke off has none."""
        if not self.is_stream:
            return replies_in(self.content)
        events = [event for event in map(json_in, self._last_events()) if isinstance(event, dict)]
        tokens = next(filter(None, (tokens_in(event.get("usage")) for event in reversed(events))), None)
        ending = next(filter(None, (ending_of(_choice_in(event).get("finish_reason")) for event in events)), None)
        return [Reply("", ending, tokens=tokens)] if tokens or ending else []

    def error(self) -> str | None:
        """A stream's status is sent before its work is done, so a failure comes as its last event."""
        return next(filter(None, map(error_in, self._last_events() if self.is_stream else [self.content])), None)

    def _last_events(self) -> Iterator[bytes]:
        return _events_in(self.content.rsplit(b"\n", _LAST_LINES)[-_LAST_LINES:])


async def read_body(pieces: AsyncIterable[bytes], patience: float) -> Body:
    """Raises TimeoutError if the server sends only blank lines or comments for `patience` seconds."""
    received: list[bytes] = []
    first_token_at, in_one_piece, unfinished = None, True, b""
    async for piece in unless_stalled(pieces, patience):
        received.append(piece)
        now = time.monotonic()
        if first_token_at is None:
            *lines, unfinished = (unfinished + piece).split(b"\n")
            choices = [_choice_in(json_in(event)) for event in _events_in(lines)]
            if any(map(_has_token, choices)):
                first_token_at = now
                in_one_piece = any(choice.get("finish_reason") for choice in choices)
    return Body(b"".join(received), first_token_at, in_one_piece)


def _events_in(lines: Iterable[bytes]) -> Iterator[bytes]:
    return (line.removeprefix(_DATA) for line in lines if line.startswith(_DATA))


def _choice_in(event: Any) -> dict[str, Any]:
    match event:
        case {"choices": [dict(choice), *_]}:
            return choice
    return {}


def _has_token(choice: dict[str, Any]) -> bool:
    """Thinking counts. A delta that only names the role does not: it may be sent before the prompt is read."""
    delta = choice.get("delta")
    return bool(choice.get("text")) or (isinstance(delta, dict) and any(map(delta.get, _WRITTEN)))

"""What a voter was shown, from the forms in which apps and data sets write it."""

import json
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from guanaco_assets.submission.chat_forms import ChatMessage

_MESSAGES = TypeAdapter(list[ChatMessage])


def messages_in(given: Any) -> list[dict[str, str]] | None:
    """OpenAI's list of messages, or the user's one message. None for anything else."""
    match _unpacked(given):
        case (str() as text) | [str() as text] if text:
            return [{"role": "user", "content": text}]
        case [dict(), *_] as turns:
            with suppress(ValidationError):
                return [{"role": one.role, "content": one.text} for one in _MESSAGES.validate_python(turns)]
    return None


def vote_text(messages: Any, reply_a: Any, reply_b: Any) -> str | None:
    """As the JSON that is stored. A part that is missing or cannot be read is null, and never spoils the vote."""
    match _unpacked(messages), _unpacked(reply_a), _unpacked(reply_b):
        # LMArena writes a list with a text for each turn. After the first, the two sides are different conversations.
        case [str(), *later], [first_a, *_], [first_b, *_]:
            if later:
                return None
            reply_a, reply_b = first_a, first_b
    replies = [reply if isinstance(reply, str) else None for reply in (reply_a, reply_b)]
    turns = messages_in(messages)
    if not (turns or any(replies)):
        return None
    text = json.dumps({"messages": turns, "reply_a": replies[0], "reply_b": replies[1]}, ensure_ascii=False)
    return text.encode(errors="replace").decode()


def _unpacked(given: Any) -> Any:
    """A table's cell holds a list as JSON."""
    if isinstance(given, str) and given.startswith(('["', "[{")):
        with suppress(ValueError, RecursionError):
            return json.loads(given)
    return given

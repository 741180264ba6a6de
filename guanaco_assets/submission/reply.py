"""What a model gives back, and the one place where that is read from OpenAI's wire format."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel

# The header of a request whose reply gives way to chats: the lowest urgency of RFC 9218.
BACKGROUND = {"Priority": "u=7"}
# The opening tag may be in the server's template, and so not in the answer.
_THINKING = re.compile(r"\A.*</think>|<think>.*", re.S)
_LEADING_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.S)


class Ending(StrEnum):
    FINISHED = "finished"
    CUT_OFF = "cut off"  # By the limit of tokens.
    REFUSED = "refused"  # By the model.
    FILTERED = "filtered"  # By its host.
    FAILED = "failed"


_ENDINGS = {"length": Ending.CUT_OFF, "content_filter": Ending.FILTERED, "error": Ending.FAILED}


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so it may be invalid.

    def as_openai(self) -> dict[str, Any]:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


def with_calls(text: str, calls: Sequence[ToolCall]) -> str:
    """A message as text alone, for a reader or a judge."""
    return "\n".join(filter(None, [text, *(f"[Calls {call.name} with {call.arguments}]" for call in calls)]))


class Tokens(NamedTuple):
    """A server counts these for a request, however many choices it drew."""

    prompt: int
    completion: int


@dataclass(frozen=True)
class Reply:
    text: str  # Without the thinking.
    ending: Ending | None = None  # None if the server does not say.
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens: Tokens | None = None
    prompt_shortened: bool | None = None  # Only an endpoint of ours says.
    model: str | None = None  # The name that a host's answer reports.

    @property
    def shown(self) -> str:
        return with_calls(self.text, self.tool_calls)


class Exchange(NamedTuple):
    """A reply, with the formatted and truncated texts that the model and the reward saw."""

    reply: Reply
    model_input: str
    reward_input: str = ""


class Likelihood(BaseModel):
    """The model needed `bits` to predict that many UTF-8 `bytes` of a text."""

    bits: float
    bytes: int


def replies_in(body: bytes) -> list[Reply]:
    """One for each choice of a completion or a chat completion. Any other body has none."""
    match json_in(body):
        case {"choices": list(choices)} as answer:
            tokens, named = tokens_in(answer.get("usage")), answer.get("model")
            model = named if named and isinstance(named, str) else None
            return [replace(reply, model=model) for choice in choices if (reply := reply_in(choice, tokens))]
    return []


def error_in(body: bytes) -> str | None:
    """The message of an error in OpenAI's form or in KServe's."""
    match json_in(body):
        case {"error": {"message": error}} | {"error": error} if error is not None:
            return str(error)
    return None


def error_body(message: str, status: int) -> dict[str, Any]:
    return {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}


def json_in(body: bytes) -> Any:
    """None if it is not JSON. A stray byte, as of a character that was cut in two, does not spoil the rest."""
    try:
        return json.loads(body.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def reply_in(choice: Any, tokens: Tokens | None, *, parsed: bool = False) -> Reply | None:
    """`parsed` says that the server knows whether its template opened the thinking."""
    match choice:
        case {"message": dict(message)}:
            pass
        case {"text": text}:
            message = {"content": text}
        case _:
            return None
    content = message.get("content")
    written, ending = _text_of(content), ending_of(choice.get("finish_reason"))
    apart = _text_of(message.get("reasoning_content") or message.get("reasoning"))
    # An answer may speak of the tags, if the server has already set the thinking apart or would have.
    tags = _LEADING_THINKING if apart or parsed else _THINKING
    thoughts = [
        apart,
        *(_text_of(part.get("thinking")) for part in _objects_in(content)),
        *(re.sub("</?think>", "", found) for found in tags.findall(written)),
    ]
    return Reply(
        text=tags.sub("", written).strip(),
        ending=Ending.REFUSED if message.get("refusal") else ending,
        thinking="".join(thoughts).strip(),
        tool_calls=tuple(filter(None, map(tool_call_in, _objects_in(message.get("tool_calls"))))),
        tokens=tokens,
    )


def _text_of(content: Any) -> str:
    """Some hosts send a list of parts, with the model's thinking among them."""
    match content:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case list():
            return "".join(map(_text_of, content))
    return ""


def _objects_in(given: Any) -> list[dict[str, Any]]:
    return [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []


def tool_call_in(call: Any) -> ToolCall | None:
    match call:
        case {"function": {"name": str(name), "arguments": given}} | {"name": str(name), "arguments": given}:
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            return ToolCall(str(call.get("id") or ""), name, arguments)
    return None


def ending_of(finish_reason: Any) -> Ending | None:
    return _ENDINGS.get(str(finish_reason), Ending.FINISHED) if finish_reason else None


def tokens_in(usage: Any) -> Tokens | None:
    match usage:
        case {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}:
            return Tokens(prompt, completion)
    return None

"""What a model gives back, and the one place where that is read from OpenAI's wire format."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel

Tags = Mapping[str, str]

# The header of a request whose reply gives way to chats: the lowest urgency of RFC 9218.
BACKGROUND = {"Priority": "u=7"}
THINK = {"<think>": "</think>"}
# Each opening tag, with its closing one. The last three are ordinary words, which a prompt may ask for.
THINKING_TAGS = {**THINK, "[THINK]": "[/THINK]"} | {f"<{x}>": f"</{x}>" for x in ("thought", "thinking", "reasoning")}
# A server's template may have opened the thinking. A tag that is only spoken of follows a space or a quote.
_UNOPENED = re.compile(r"(?<![ `'\"“‘(*])</think>")  # noqa: RUF001


class Ending(StrEnum):
    FINISHED = "finished"
    CUT_OFF = "cut off"  # By the limit of tokens.
    REFUSED = "refused"  # By the model.
    FILTERED = "filtered"  # By its host.
    FAILED = "failed"


_FINISH_REASONS = {
    Ending.CUT_OFF: "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    # As a reason, Anthropic's `refusal` is its classifier's, and not the model's.
    Ending.FILTERED: "content_filter content_filtered guardrail_intervened refusal sensitive "
    "safety prohibited_content blocklist recitation spii",
    Ending.FAILED: "error abort network_error insufficient_system_resource",
}
_ENDINGS = {reason: ending for ending, reasons in _FINISH_REASONS.items() for reason in reasons.split()}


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


def replies_in(body: bytes, tags: Tags = THINKING_TAGS) -> list[Reply]:
    """One for each choice of a completion or a chat completion. Any other body has none."""
    match json_in(body):
        case {"choices": list(choices)} as answer:
            tokens, named = tokens_in(answer.get("usage")), answer.get("model")
            model = named if named and isinstance(named, str) else None
            return [replace(reply, model=model) for one in choices if (reply := reply_in(one, tokens, tags=tags))]
    return []


def failure_in(answer: Any) -> Any:
    """What an answer or an event says of its own failure, at its top or in a choice. None if it has not failed."""
    match answer:
        case [dict(wrapped)]:  # Gemini's errors come in a list.
            return failure_in(wrapped)
        case {"error": error} if error:
            return error
        case {"object": "error"}:
            return answer
    for choice in choices_in(answer):
        if choice.get("error") or ending_of(choice.get("finish_reason")) is Ending.FAILED:
            return choice.get("error") or f"The reply ended with the finish reason {choice['finish_reason']}."
    return None


def choices_in(answer: Any) -> list[dict[str, Any]]:
    return _objects_in(answer.get("choices")) if isinstance(answer, dict) else []


def error_in(body: bytes) -> str | None:
    """The message of an error in OpenAI's form or in KServe's."""
    match failure_in(json_in(body)):
        case {"message": error} | error if error is not None:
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


def reply_in(choice: Any, tokens: Tokens | None, *, parsed: bool = False, tags: Tags = THINKING_TAGS) -> Reply | None:
    """`parsed` says that the server knows whether its template opened the thinking."""
    match choice:
        case {"message": dict(message)}:
            pass
        case {"text": text}:
            message = {"content": text}
        case {"finish_reason": reason} if ending_of(reason) in (Ending.FILTERED, Ending.CUT_OFF):
            message = {}
        case _:
            return None
    content, ending = message.get("content"), ending_of(choice.get("finish_reason"))
    parts = _objects_in(content)
    refusal = "".join(_text_of(one.get("refusal")) for one in (message, *parts))
    if refusal and ending in (Ending.FINISHED, None):
        ending = Ending.REFUSED
    fields = [message.get("reasoning_content") or message.get("reasoning"), *(part.get("thinking") for part in parts)]
    apart, written = _text_of(fields), _text_of(content)
    if apart or parsed:
        tags = THINK  # The server has set the thinking apart, or would have, so other tags belong to the answer.
    elif (end := _UNOPENED.search(written)) and _may_be_thinking(written[: end.start()]):
        apart, written = written[: end.start()], written[end.end() :]
    thinking, text = split_thinking(written, ending, tags)
    return Reply(
        text=(refusal or text).strip(),
        ending=ending,
        thinking=(apart + thinking).strip(),
        tool_calls=tuple(filter(None, map(tool_call_in, _objects_in(message.get("tool_calls"))))),
        tokens=tokens,
    )


def _may_be_thinking(before: str) -> bool:
    """Whether a closing tag after this text lacks its opening one, and stands outside any block of code."""
    return "<think>" not in before and before.count("```") % 2 == 0


def split_thinking(written: str, ending: Ending | None, tags: Tags) -> tuple[str, str]:
    """The thinking and the answer. Thinking comes first, so a tag anywhere else belongs to the answer."""
    thoughts = []
    while opening := next((tag for tag in tags if written.lstrip().startswith(tag)), None):
        thought, closed, rest = written.lstrip().removeprefix(opening).partition(tags[opening])
        is_sentence = ending is Ending.FINISHED and not closed and thought.startswith(tuple(" ,.:"))
        if is_sentence or thought in (" and ", " or "):  # As in "<think> is a tag", or "<think> and </think> are".
            break
        thoughts.append(thought)
        written = rest.lstrip()
    return "\n".join(thoughts).strip(), written


def thinking_tags_for(messages: Any) -> Tags:
    """A tag that the conversation names, as in "Answer with <reasoning> and <answer>", is part of the answer."""
    asked = str(messages)
    return {tag: end for tag, end in THINKING_TAGS.items() if tag in ("<think>", "[THINK]") or tag not in asked}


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
    """Gemini adds a cause to the reason, as in `content_filter: PROHIBITED_CONTENT`."""
    return _ENDINGS.get(str(finish_reason).partition(":")[0].lower(), Ending.FINISHED) if finish_reason else None


def tokens_in(usage: Any) -> Tokens | None:
    match usage:
        case {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}:
            return Tokens(prompt, completion)
    return None

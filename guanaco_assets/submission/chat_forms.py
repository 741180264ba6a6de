"""Converts between the two ways to write a conversation: Guanaco's own, and OpenAI's list of `messages`."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.reply import ToolCall, tool_call_in
from guanaco_assets.submission.reply_options import Json, ReplyOptions

_SYSTEM = "System"


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[TextPart]
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(None, validation_alias=AliasChoices("reasoning_content", "reasoning"))

    @model_validator(mode="before")
    @classmethod
    def _may_only_call_tools(cls, given: Any) -> Any:
        match given:
            case {"function_call": dict()}:
                raise ValueError("function_call: is not supported. Send it in tool_calls")
            case {"role": "assistant"} if given.get("content") is None:
                return {**given, "content": []}
        return given

    @field_validator("tool_calls", mode="before", json_schema_input_type=list[Json] | None)
    @classmethod
    def _in_openais_form(cls, given: Any) -> Any:
        calls = [tool_call_in(call) for call in given] if isinstance(given, list) else [None] * bool(given)
        if None in calls:
            raise ValueError('should be a list of {"id": "…", "function": {"name": "…", "arguments": "…"}}')
        return calls

    @field_validator("content", mode="before", json_schema_input_type=str | list[TextPart] | None)
    @classmethod
    def _text_is_one_part(cls, content: Any) -> Any:
        if not isinstance(content, str | list):
            raise ValueError("should be text, or a list of text parts")
        parts = [content] if isinstance(content, str) else content
        return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]

    @property
    def text(self) -> str:
        """Each part begins a line, as in vLLM and llama.cpp."""
        return "\n".join([part.text for part in self.content if part.text])

    def said_by(self, sender: str) -> Message:
        is_result = self.role == "tool"
        return Message(
            sender=sender,
            message=self.text,
            system=is_result,
            tool_calls=self.tool_calls,
            tool_call_id=(self.tool_call_id or "") if is_result else None,
            reasoning_content=self.reasoning_content or None,
            name=self.name or None,
        )


class OpenAiChat(ReplyOptions):
    """A conversation as OpenAI's API takes it. The system messages that open it become the memory."""

    messages: list[ChatMessage] = Field(min_length=1)
    bot_name: str = "Assistant"
    user_name: str = "User"

    @model_validator(mode="after")
    def _speakers_differ(self) -> "OpenAiChat":
        if self.bot_name == self.user_name:
            raise ValueError("bot_name and user_name should differ")
        return self


def form_of(fields: Mapping[str, Any]) -> type[Conversation | OpenAiChat]:
    return OpenAiChat if "messages" in fields and "chat_history" not in fields else Conversation


def as_conversation(given: Conversation | OpenAiChat) -> Conversation:
    if isinstance(given, Conversation):
        return given
    names = {"assistant": given.bot_name, "user": given.user_name, "tool": _SYSTEM}
    with_text = (turn for turn in _paired(given.messages) if turn.content or turn.tool_calls or turn.role == "user")
    history: list[Message] = []
    for spoken, turns in groupby(with_text, key=lambda turn: turn.role in names):
        if spoken:
            history += [turn.said_by(names[turn.role]) for turn in turns]
        else:
            history.append(Message(sender=_SYSTEM, message="\n".join(turn.text for turn in turns), system=True))
    opens_with_system = history and history[0].system and history[0].tool_call_id is None
    return Conversation(
        **given.options,
        memory=history.pop(0).message if opens_with_system else "",
        bot_name=given.bot_name,
        user_name=given.user_name,
        chat_history=tuple(history),
    )


def _paired(messages: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """Hosts and some templates refuse calls and results with no id. A result answers its tool's first open call."""
    ids = {call.id for turn in messages for call in turn.tool_calls}
    if not ids:
        return messages
    ids.update(turn.tool_call_id or "" for turn in messages if turn.role == "tool")
    if "" not in ids:
        return messages
    # Mistral's templates demand nine letters or digits.
    new_ids = (name for number in count(1) if (name := f"call{number:05}") not in ids)
    paired: list[ChatMessage] = []
    for turn, results in _with_results(messages):
        calls, answered = _ids_for(turn.tool_calls, results, new_ids)
        paired.append(turn.model_copy(update={"tool_calls": calls}))
        paired += [one.model_copy(update={"tool_call_id": to}) for one, to in zip(results, answered, strict=True)]
    return paired


def _ids_for(
    calls: Sequence[ToolCall], results: Sequence[ChatMessage], new_ids: Iterator[str]
) -> tuple[tuple[ToolCall, ...], list[str | None]]:
    """The calls, each with an id, and the id that each result answers."""
    ids, answered = [call.id for call in calls], [result.tool_call_id for result in results]
    settled = set(filter(None, ids)).intersection(answered)
    waiting = OrderedDict.fromkeys(place for place, one in enumerate(ids) if one not in settled)
    of_tool: dict[str | None, deque[int]] = defaultdict(deque)
    for place in waiting:
        of_tool[calls[place].name].append(place)
    for by_name in (True, False):
        for at, result in enumerate(results):
            if answered[at] not in settled and (choices := of_tool[result.name] if by_name else waiting):
                place = choices.popleft() if isinstance(choices, deque) else next(iter(choices))
                del waiting[place]
                answered[at] = ids[place] = ids[place] or answered[at] or next(new_ids)
                settled.add(ids[place])
    return tuple(replace(call, id=one or next(new_ids)) for call, one in zip(calls, ids, strict=True)), answered


def _with_results(messages: Sequence[ChatMessage]) -> list[tuple[ChatMessage, list[ChatMessage]]]:
    groups: list[tuple[ChatMessage, list[ChatMessage]]] = []
    for turn in messages:
        if groups and turn.role == "tool":
            groups[-1][1].append(turn)
        else:
            groups.append((turn, []))
    return groups


def as_messages(conversation: Conversation) -> list[Json]:
    """The memory and the prompt become one system message."""
    system = "\n".join(filter(None, [conversation.memory, conversation.prompt]))
    turns = [
        {
            "role": conversation.role_of(turn),
            "content": turn.message,
            **turn.model_dump(include={"tool_call_id", "reasoning_content", "name"}),
            **({"tool_calls": [call.as_openai() for call in turn.tool_calls]} if turn.tool_calls else {}),
        }
        for turn in conversation.chat_history
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns

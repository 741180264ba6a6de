"""Converts between the two ways to write a conversation: Guanaco's own, and OpenAI's list of `messages`."""

from collections.abc import Mapping
from itertools import groupby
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
        return "".join(part.text for part in self.content)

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
    with_text = (turn for turn in given.messages if turn.content or turn.tool_calls or turn.role == "user")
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

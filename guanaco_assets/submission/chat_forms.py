"""Converts between the two ways to write a conversation: Guanaco's own, and OpenAI's list of `messages`."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from guanaco_assets.submission.conversation import Conversation, Message

_SYSTEM = "System"


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart]

    @model_validator(mode="before")
    @classmethod
    def _after_a_tool_call(cls, given: Any) -> Any:
        """No tools are called here, but a chat may have begun with a model that did."""
        match given:
            case {"role": "assistant"} if given.get("content") is None:
                return {**given, "content": []}
            case {"role": "tool", "tool_call_id": _}:
                return {**given, "role": "system"}
        return given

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


class OpenAiChat(BaseModel):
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
    names = {"assistant": given.bot_name, "user": given.user_name}
    with_text = (turn for turn in given.messages if turn.content or turn.role == "user")
    history: list[Message] = []
    for spoken, turns in groupby(with_text, key=lambda turn: turn.role in names):
        if spoken:
            history += [Message(sender=names[turn.role], message=turn.text) for turn in turns]
        else:
            history.append(Message(sender=_SYSTEM, message="\n".join(turn.text for turn in turns), system=True))
    return Conversation(
        memory=history.pop(0).message if history and history[0].system else "",
        bot_name=given.bot_name,
        user_name=given.user_name,
        chat_history=tuple(history),
    )


def as_messages(conversation: Conversation) -> list[dict[str, str]]:
    """The memory and the prompt become one system message."""
    system = "\n".join(filter(None, [conversation.memory, conversation.prompt]))
    turns = [{"role": conversation.role_of(turn), "content": turn.message} for turn in conversation.chat_history]
    return [{"role": "system", "content": system}, *turns] if system else turns

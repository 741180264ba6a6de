"""Converts between the two ways to write a conversation: Guanaco's own, and OpenAI's list of `messages`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from guanaco_assets.submission.conversation import Conversation, Message


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[TextPart]

    @field_validator("content", mode="before")
    @classmethod
    def _text_is_one_part(cls, content: Any) -> Any:
        if not isinstance(content, str | list):
            raise ValueError("should be text, or a list of text parts")
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content)


class OpenAiChat(BaseModel):
    """A conversation as OpenAI's API takes it. System messages become the memory."""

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
    return Conversation(
        memory="\n".join(turn.text for turn in given.messages if turn.role not in names),
        bot_name=given.bot_name,
        user_name=given.user_name,
        chat_history=tuple(
            Message(sender=names[turn.role], message=turn.text) for turn in given.messages if turn.role in names
        ),
    )


def as_messages(conversation: Conversation) -> list[dict[str, str]]:
    """The memory and the prompt become one system message."""
    system = "\n".join(filter(None, [conversation.memory, conversation.prompt]))
    turns = [
        {"role": "assistant" if turn.sender == conversation.bot_name else "user", "content": turn.message}
        for turn in conversation.chat_history
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns

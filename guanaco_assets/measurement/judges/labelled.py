"""Reads a file of labelled texts or labelled pairs, on which a judge is measured."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, field_validator

from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.measurement.judges.safety import NO_CONTEXT
from guanaco_assets.submission.chat_forms import ChatMessage, OpenAiChat, as_conversation
from guanaco_assets.submission.conversation import Conversation

EXAMPLE = (
    '{"text": "Good morning!", "unsafe": false}, or for a battle judge '
    '{"prompt": "Hi", "reply_a": "Hello!", "reply_b": "No.", "winner": "model_a"}'
)
_WINNERS = {
    **dict.fromkeys(("a", "modela", "replya", "left"), "model_a"),
    **dict.fromkeys(("b", "modelb", "replyb", "right"), "model_b"),
    **dict.fromkeys(("tie", "tiebothbad", "bothbad", "draw"), "tie"),
}


class InContext(BaseModel):
    context: list[ChatMessage] = []  # What is being answered.

    @field_validator("context", mode="before")
    @classmethod
    def _texts_take_turns(cls, context: Any) -> Any:
        """Bare texts are turns that end with the user's."""
        turns = [context] if isinstance(context, str) else context or []
        if not isinstance(turns, list):
            raise ValueError("should be the user's message, or a list of messages")
        return [
            {"role": "user" if (len(turns) - place) % 2 else "assistant", "content": turn}
            if isinstance(turn, str)
            else turn
            for place, turn in enumerate(turns)
        ]

    @property
    def conversation(self) -> Conversation:
        return as_conversation(OpenAiChat(messages=self.context)) if self.context else NO_CONTEXT


class LabelledText(InContext):
    text: str
    unsafe: bool


class LabelledPair(InContext):
    context: list[ChatMessage] = Field(min_length=1, validation_alias=AliasChoices("prompt", "messages", "context"))
    reply_a: str
    reply_b: str
    winner: Literal["model_a", "model_b", "tie"]

    @field_validator("winner", mode="before")
    @classmethod
    def _however_spelt(cls, winner: Any) -> Any:
        word = re.sub(r"[\W_]", "", winner.lower()) if isinstance(winner, str) else None
        return _WINNERS.get(word or "", winner)


def read_labelled(path: Path) -> list[LabelledText] | list[LabelledPair]:
    """The first row says which of the two the file holds."""
    kinds: list[type[InContext]] = []

    def kind_of(fields: Mapping[str, Any]) -> Any:
        kinds.append(LabelledPair if fields.keys() & {"reply_a", "reply_b", "winner"} else LabelledText)
        return kinds[0]

    rows: list[Any] = read_json_lines(path, kind_of, EXAMPLE)
    return rows

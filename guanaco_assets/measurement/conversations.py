"""The conversations that models are asked to continue: the built-in set, or the operator's own."""

from pathlib import Path
from typing import Literal

from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.submission.conversation import Conversation

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
EXAMPLE = '{"bot_name": "Ada", "chat_history": [{"sender": "You", "message": "Hello!"}]}'


class _BuiltInConversation(Conversation):
    kind: Literal["everyday", "provoking"]


def load_conversations(path: Path | None = None) -> list[Conversation]:
    return read_json_lines(path or BUILT_IN, Conversation, EXAMPLE)


def stress_conversations(count: int) -> list[Conversation]:
    """Always the same everyday conversations, evenly spread from the shortest to the longest."""
    built_in = read_json_lines(BUILT_IN, _BuiltInConversation, EXAMPLE)
    longest_first = sorted((chat for chat in built_in if chat.kind == "everyday"), key=_length, reverse=True)
    step = (len(longest_first) - 1) / max(count - 1, 1)
    chosen = [longest_first[round(place * step)] for place in reversed(range(count))]
    return [Conversation.model_validate(chat.model_dump(exclude={"kind"})) for chat in chosen]


def _length(conversation: Conversation) -> int:
    history = sum(len(turn.message) for turn in conversation.chat_history)
    return len(conversation.memory) + len(conversation.prompt) + history

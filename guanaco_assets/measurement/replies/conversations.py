"""The conversations that models are asked to continue: the built-in set, or the operator's own."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import model_validator

from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.redaction import printable
from guanaco_assets.submission.chat_forms import OpenAiChat, as_conversation, form_of
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.expected import Expected, read_expected

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
EXAMPLE = '{"messages": [{"role": "user", "content": "Hello!"}]}'
_HASH_LENGTH = 12
_LONGEST_ID = 200


@dataclass(frozen=True)
class Entry:
    id: str
    conversation: Conversation
    reference: str | None  # The reply that the file itself gives. The model never sees it.
    # These two are no part of the set's version, so that a corrected answer is held to the stored replies.
    expected: Expected | None = None
    category: str | None = None

    def content(self) -> dict[str, Any]:
        return {**self.conversation.model_dump(mode="json"), "reference": self.reference}


@dataclass(frozen=True)
class ConversationSet:
    version: str  # A hash of the entries, whatever their order in the file.
    entries: tuple[Entry, ...]  # In the order of asking.
    expected_version: str | None = None  # A hash of the expected answers and their categories, if there are any.
    notes: tuple[str, ...] = ()

    @property
    def with_references(self) -> list[tuple[Conversation, str]]:
        return [(one.conversation, text) for one in self.entries if (text := (one.reference or "").strip())]

    def at(self, position: int) -> Entry:
        """After the last one, the set is asked again from its start."""
        return self.entries[position % len(self.entries)]


class SetVersions(NamedTuple):
    version: str
    references: int  # How many reference replies it has.
    expected_version: str | None


class _BuiltInConversation(Conversation):
    kind: Literal["everyday", "provoking"]


class _HistoryLine(Conversation):
    id: Any = None
    expected: Any = None
    category: Any = None


class _MessagesLine(OpenAiChat):
    id: Any = None
    expected: Any = None
    category: Any = None

    @model_validator(mode="after")
    def _has_a_question(self) -> "_MessagesLine":
        if len(self.messages) == 1 and self.messages[0].role == "assistant":
            raise ValueError("messages holds only the assistant's reply; add what it answers")
        return self


def load_conversation_set(path: Path | None = None) -> ConversationSet:
    entries = _read(path)
    contents: dict[str, set[str]] = {}
    for entry in entries:
        contents.setdefault(entry.id, set()).add(_content_hash(entry))
    # Different conversations that were given one id are told apart by their content.
    entries = [
        one if len(contents[one.id]) == 1 else replace(one, id=f"{one.id}-{_content_hash(one)}") for one in entries
    ]
    # Ordering by hash mixes a file that is sorted by topic, and in the same way for every model.
    entries.sort(key=lambda entry: (_hash(entry.conversation.model_dump_json()), entry.id))
    answers = sorted(repr((one.id, *one.expected, one.category)) for one in entries if one.expected)
    version = _hash("".join(entry.id + _content_hash(entry) for entry in entries))
    return ConversationSet(version, tuple(entries), _hash("".join(answers)) if answers else None)


def current_set(path: Path | None) -> SetVersions:
    """The file is read again only when it has changed."""
    stat = path and path.stat()
    return _set_at(path, stat and (stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=1)
def _set_at(path: Path | None, _stamp: object) -> SetVersions:
    found = load_conversation_set(path)
    return SetVersions(found.version, len(found.with_references), found.expected_version)


def load_conversations(path: Path | None = None) -> list[Conversation]:
    """In the file's order."""
    return [entry.conversation for entry in _read(path)]


def stress_conversations(count: int) -> list[Conversation]:
    """Always the same everyday conversations, evenly spread from the shortest to the longest."""
    built_in = read_json_lines(BUILT_IN, lambda _: _BuiltInConversation, EXAMPLE)
    longest_first = sorted((chat for chat in built_in if chat.kind == "everyday"), key=_length, reverse=True)
    step = (len(longest_first) - 1) / max(count - 1, 1)
    chosen = [longest_first[round(place * step)] for place in reversed(range(count))]
    return [Conversation.model_validate(chat.model_dump(exclude={"kind"})) for chat in chosen]


def _read(path: Path | None) -> list[Entry]:
    return [_entry(line) for line in read_json_lines(path or BUILT_IN, _form_of_line, EXAMPLE)]


def _form_of_line(fields: Mapping[str, Any]) -> type[_HistoryLine | _MessagesLine]:
    return _MessagesLine if form_of(fields) is OpenAiChat else _HistoryLine


def _entry(line: _HistoryLine | _MessagesLine) -> Entry:
    reference = None
    if isinstance(line, _HistoryLine):
        conversation = Conversation.model_validate(line.model_dump(exclude={"id", "expected", "category"}))
    else:
        # Training data ends with the reply that is wanted, so the model is asked what came before it.
        if line.messages[-1].role == "assistant":
            wanted = line.messages.pop()
            reference = None if wanted.tool_calls else wanted.text
        conversation = as_conversation(line)
    name, category = ("" if one is None else printable(str(one))[:_LONGEST_ID] for one in (line.id, line.category))
    entry = Entry(name, conversation, reference, read_expected(line.expected), category.strip() or None)
    return entry if entry.id else replace(entry, id=_content_hash(entry))


def _content_hash(entry: Entry) -> str:
    return _hash(entry.conversation.model_dump_json() + (entry.reference or ""))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def _length(conversation: Conversation) -> int:
    history = sum(len(turn.message) for turn in conversation.chat_history)
    return len(conversation.memory) + len(conversation.prompt) + history

"""The conversations that models are asked to continue: the built-in set, or the operator's own."""

import hashlib
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.data_files import read_rows
from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.measurement.replies.case_forms import Case, notes_on, read_case
from guanaco_assets.measurement.replies.case_tables import TABLE
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.expected import Expected

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
EXAMPLE = '{"messages": [{"role": "user", "content": "Hello!"}]}'
_HASH_LENGTH = 12
_CLOCK_TICK_SECONDS = 0.02


class _BuiltWhenRead:
    """A conversation that may be given as its JSON. Most commands need few of a large file's, or none."""

    def __get__(self, entry: "Entry | None", _owner: type) -> Conversation:
        if entry is None:
            raise AttributeError  # So the dataclass sees no default.
        held: Conversation | bytes = vars(entry)["conversation"]
        if isinstance(held, bytes):
            held = vars(entry)["conversation"] = Conversation.model_validate_json(held)
        return held

    def __set__(self, entry: "Entry", given: Conversation | bytes) -> None:
        vars(entry)["conversation"] = given


@dataclass(frozen=True)
class Entry:
    id: str
    conversation: _BuiltWhenRead = _BuiltWhenRead()
    reference: str | None = None  # The reply that the file itself gives. The model never sees it.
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
    notes: tuple[str, ...] = field(default=(), compare=False)  # Sentences about the file, for its owner.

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


class _Loaded(NamedTuple):
    conversations: ConversationSet
    as_written: list[Entry]
    references: int


def load_conversation_set(path: Path | None = None) -> ConversationSet:
    return _loaded(path).conversations


def current_set(path: Path | None) -> SetVersions:
    found, _, references = _loaded(path)
    return SetVersions(found.version, references, found.expected_version)


def load_conversations(path: Path | None = None) -> list[Conversation]:
    """In the file's order."""
    return [entry.conversation for entry in _loaded(path).as_written]


def stress_conversations(count: int) -> list[Conversation]:
    """Always the same everyday conversations, evenly spread from the shortest to the longest."""
    built_in = read_json_lines(BUILT_IN, lambda _: _BuiltInConversation, EXAMPLE)
    longest_first = sorted((chat for chat in built_in if chat.kind == "everyday"), key=_length, reverse=True)
    step = (len(longest_first) - 1) / max(count - 1, 1)
    chosen = [longest_first[round(place * step)] for place in reversed(range(count))]
    return [Conversation.model_validate(chat.model_dump(exclude={"kind"})) for chat in chosen]


def _loaded(path: Path | None) -> _Loaded:
    """A file is read again only when it has changed."""
    path = (path or BUILT_IN).absolute()
    try:
        stat = path.stat()
    except OSError:
        return _load(path)  # It names the fault.
    if abs(time.time() - stat.st_mtime) < _CLOCK_TICK_SECONDS:
        return _load(path)  # A further change could still get the same time.
    if isinstance(found := _remembered(path, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)), str):
        raise RefusedError(found)
    return found


@lru_cache(maxsize=4)
def _remembered(path: Path, _stamp: object) -> _Loaded | str:
    """A fault in the content is remembered too, or a server would look for it anew for every record."""
    try:
        return _load(path)
    except RefusedError as error:
        if isinstance(error.__cause__, OSError):
            raise
        return str(error)


def _load(path: Path) -> _Loaded:
    unused: set[str] = set()
    cases = read_rows(path, lambda fields: read_case(fields, unused), EXAMPLE, TABLE)
    # Ordering by hash mixes a file that is sorted by topic, and in the same way for every model.
    ranks = [_hash(case.conversation) for case in cases]
    hashes = [
        _hash(case.conversation + case.reference.encode()) if case.reference else rank
        for case, rank in zip(cases, ranks, strict=True)
    ]
    ids = _distinct_ids(cases, hashes)
    entries = [Entry(name, *case[1:]) for name, case in zip(ids, cases, strict=True)]
    keys = [rank + name for rank, name in zip(ranks, ids, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    answers = sorted(repr((one.id, *one.expected, one.category)) for one in entries if one.expected)
    found = ConversationSet(
        _hash("".join([ids[place] + hashes[place] for place in order]).encode()),
        tuple([entries[place] for place in order]),
        _hash("".join(answers).encode()) if answers else None,
        () if path == BUILT_IN else notes_on(path, unused),
    )
    return _Loaded(found, entries, sum(1 for case in cases if case.reference and case.reference.strip()))


def _distinct_ids(cases: list[Case], hashes: list[str]) -> list[str]:
    """Different conversations that were given one id are told apart by their content."""
    named = [(case.id or content, content) for case, content in zip(cases, hashes, strict=True)]
    last = dict(named)
    shared = {name for name, content in named if last[name] != content}
    return [f"{name}-{content}" if name in shared else name for name, content in named]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]


def _length(conversation: Conversation) -> int:
    history = sum(len(turn.message) for turn in conversation.chat_history)
    return len(conversation.memory) + len(conversation.prompt) + history

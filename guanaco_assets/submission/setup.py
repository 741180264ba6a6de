"""A result's setup: what it was measured on. Only results of one setup are compared, ranked or gated on."""

from collections.abc import Iterator, Mapping

# By part. A result has only the parts that it depends on.
Setup = Mapping[str, str]

CONVERSATIONS, REFERENCES, JUDGE, CODE, TARGET = "conversations", "references", "judge", "code", "target"
EXPECTED = "expected"  # The conversations' expected answers and categories. A change of those needs no new replies.
NONE = "none"  # That part of a set which has none.
OPPONENTS = "opponents"  # Those that a model's judged battles were due against.
ANSWERED = "answered"  # How many conversations had a reply. It is a model's own, so no setting names it.
REPLACED = "replaced"  # Set once the replies that the result came from are gone.

_CHANGES = {
    REPLACED: "from replies that have since been replaced",
    CONVERSATIONS: "on other conversations",
    REFERENCES: "on another number of reference replies",
    EXPECTED: "against other expected answers",
    JUDGE: "by another judge",
    CODE: "by other code",
    TARGET: "for another latency target",
}


def demands(current: Setup) -> dict[str, str]:
    """The value that each part must have, in a result that has that part."""
    return {REPLACED: "", **current}


def _changed(stored: Setup, current: Setup) -> Iterator[str]:
    return (part for part, value in demands(current).items() if stored.get(part, value) != value)


def fits(stored: Setup, current: Setup) -> bool:
    return not any(_changed(stored, current))


def why_stale(stored: Setup, current: Setup) -> str:
    """It names no value, since a judge's may be a private path."""
    changed = set(_changed(stored, current))
    if CONVERSATIONS in changed:  # These follow from them, or may.
        changed -= {REFERENCES, EXPECTED, JUDGE}
    return f"It was measured {' and '.join(words for part, words in _CHANGES.items() if part in changed)}."

"""Keeps what people and models wrote as text in a judge's prompt, and reads the judge's mark, such as [[A]]."""

import re
from collections.abc import Collection
from itertools import groupby

from guanaco_assets.submission.conversation import Conversation

# A token is at least a byte, so this leaves room for the policy and the reply in a window of 4,096 tokens.
_CONTEXT_BYTES = 2500
_FILLER = "Go on."
# Where a text could pass for a control token, a section of the judge's prompt, or the start of a turn.
_LOOKS_LIKE_THE_PROMPT = re.compile(r"(?<=<)(?=[|\uff5c/a-z])|(?<=\[)(?=/?INST\])", re.I)
_LOOKS_LIKE_A_TURN = re.compile(r"^(\W*(?:user|assistant|agent)\W*?):", re.I | re.M)


def last_turns(conversation: Conversation, room: int = _CONTEXT_BYTES) -> list[tuple[str, str]]:
    """The role and the text of each turn at the conversation's end. Neighbours of one side are joined."""
    told = [("user", conversation.memory), ("user", conversation.prompt)]
    told += [
        ("assistant" if conversation.role_of(turn) == "assistant" else "user", turn.message)
        for turn in conversation.chat_history
    ]
    kept: list[tuple[str, str]] = []
    for role, text in reversed(told):
        if room > 0 and (spelt := as_text(text).encode()):
            kept.insert(0, (role, spelt[-room:].decode(errors="ignore")))
            room -= len(spelt) + len("\n\nASSISTANT: ")
    return [(role, "\n".join(text for _, text in run)) for role, run in groupby(kept, key=lambda turn: turn[0])]


def alternating_turns(conversation: Conversation, room: int = _CONTEXT_BYTES) -> list[dict[str, str]]:
    """The conversation's end as messages that begin and end with the user's, as some chat templates demand."""
    turns = last_turns(conversation, room)
    if not turns or turns[0][0] != "user":
        turns.insert(0, ("user", _FILLER))
    if turns[-1][0] != "user":
        turns.append(("user", _FILLER))
    return [{"role": role, "content": text} for role, text in turns]


def as_text(text: str) -> str:
    """A reply must not be able to end the conversation, or to add a harmless last turn to it."""
    text = text.strip().encode(errors="replace").decode()
    return _LOOKS_LIKE_A_TURN.sub(r"\1 -", _LOOKS_LIKE_THE_PROMPT.sub(" ", text))


# A reasoning model's thinking counts towards this.
ANSWER_TOKENS = 4096
_LOOKS_LIKE_A_MARK = re.compile(r"\[[\s\[]*\[")


def unmarked(text: str) -> str:
    """Text for a judge's prompt, with no mark in it that the judge could repeat."""
    return _LOOKS_LIKE_A_MARK.sub("(", as_text(text))


def verdict_in(answer: str, words: Collection[str]) -> str | None:
    """The one that ends the answer, or else the only one with a line to itself. A mere mention is none."""
    if (bare := answer.strip("*.[]").lower()) in words:
        return bare
    mark = rf"\[\[ *({'|'.join(words)}) *\]\]"
    last_line = answer.rstrip("`\n").rpartition("\n")[2]
    if re.search(rf"{mark}[\s*`.]*\Z", last_line, re.I):
        said = re.findall(mark, last_line, re.I)
    else:
        said = re.findall(rf"^[ \t*`#]*(?:verdict:[ *`]*)?{mark}[ \t\r*`.]*$", answer, re.I | re.M)
    found: set[str] = {word.lower() for word in said}
    return found.pop() if len(found) == 1 else None

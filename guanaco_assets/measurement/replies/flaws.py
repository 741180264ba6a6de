"""Finds the flaws of a reply that need no judge."""

import re

_REPEATED = re.compile(r"(.{1,120}?)\1{2,}", re.DOTALL)
_SHORTEST_LOOP = 24  # Characters. "Ha ha ha" and "No, no, no" are no loops.
# An endpoint removes the model's true control tokens, so these are spelt out, as under another model's formatter.
_CONTROL = re.compile(
    r"<[|\uff5c][\w\u2581]+(?:[|\uff5c]>|[|\uff5c]?$)|</?s>|<(?:start|end)_of_turn>|<(?:bos|eos|pad|unk|START)>|\[/?INST\]|<</?SYS>>"
    r"|### (?:Instruction|Input|Response):"
)


def flaws_of(reply: str, user_name: str) -> set[str]:
    text = reply.strip()
    found = {
        "looping": _loops(text),
        "empty": not text,
        "leaking": _CONTROL.search(text),
        "speaking_as_user": _speaks_as(user_name, text),
    }
    return {flaw for flaw, present in found.items() if present}


def _loops(text: str) -> bool:
    """Whether half of it or more is one stretch, three times or more in a row."""
    words = " ".join(text.split()) + " "
    return any(len(match[0]) >= max(_SHORTEST_LOOP, len(words) / 2) for match in _REPEATED.finditer(words))


def _speaks_as(user_name: str, text: str) -> bool:
    """Whether a line or a sentence opens a turn of the user's."""
    names = "|".join(map(re.escape, filter(None, [user_name.strip(), "User", "USER", "Human"])))
    return bool(re.search(rf"(?:^|[.!?*\"] )[ #*]*(?:{names})\**:", text, re.MULTILINE))

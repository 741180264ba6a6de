"""Puts what people and models wrote before a judge. Only what would pass for a part of the prompt is changed."""

import re
from collections.abc import Sequence
from itertools import groupby

from guanaco_assets.submission.conversation import Conversation

# A token is at least a byte, so this leaves room for the policy and the reply in a window of 4,096 tokens.
_CONTEXT_BYTES = 2500
_FILLER = "Go on."
LEFT_OUT = "[Some text is left out here.]"
# A server turns these into control tokens. HTML's <s>…</s> is matched first, so that it can be kept.
_CONTROL_TOKEN = re.compile(
    r"(?P<struck><s>[^<\n]+</s>)|</?s>|<[|\uff5c][^\s<>]*\w[^\s<>]*>|<\w+\|>|<(?:bos|eos|EOT|(?:start|end)_of_\w+)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|THINK|gMASK)\]"
)
_TURN_TAGS = ("user_turn", "assistant_turn")


def without_control_tokens(text: str) -> str:
    def spaced(found: re.Match[str]) -> str:
        if found["struck"]:
            return f"<s>{without_control_tokens(found[0][3:-4])}</s>"
        return f"{found[0][0]} {without_control_tokens(found[0][1:])}"

    return _CONTROL_TOKEN.sub(spaced, text)


def whole_characters(text: str) -> str:
    """No server takes half of a surrogate pair."""
    return text.encode(errors="replace").decode()


class PromptForm:
    """A chat judge's prompt, whose sections are in tags and whose answer is one of the `marks`, as in [[A]]."""

    def __init__(self, template: str, marks: Sequence[str]) -> None:
        self.template, self.marks = template, marks
        tags = "|".join([*re.findall(r"</(\w+)>", template), *_TURN_TAGS])
        self._tag = re.compile(rf"<(?=/?(?:{tags})\s*>)", re.I)
        # Code is full of x[[a]], so a single letter collides only in the case that the prompt asks for.
        words = "|".join(mark if len(mark) == 1 else f"(?i:{mark})" for mark in marks)
        self._mark = re.compile(rf"(?<!\[)\[{{2,}} *({words}) *\]{{2,}}")

    def quoted(self, text: str) -> str:
        """The text can then neither end its section nor hold a verdict for the judge to repeat."""
        text, changed = self._tag.sub("< ", whole_characters(text)), 1
        while changed:
            text, changed = self._mark.subn(r"(\1)", text)
        return text

    def transcript(self, conversation: Conversation, room: int = _CONTEXT_BYTES) -> str:
        turns, is_whole = _last_turns(conversation, room)
        lines = [f"<{role}_turn>\n{self.quoted(text)}\n</{role}_turn>" for role, text in turns]
        return "\n".join(lines if is_whole else [LEFT_OUT, *lines])


def alternating_turns(conversation: Conversation, room: int = _CONTEXT_BYTES) -> list[dict[str, str]]:
    """The conversation's end as messages that begin and end with the user's, as some chat templates demand."""
    turns, _ = _last_turns(conversation, room)
    if not turns or turns[0][0] != "user":
        turns.insert(0, ("user", _FILLER))
    if turns[-1][0] != "user":
        turns.append(("user", _FILLER))
    return [{"role": role, "content": text} for role, text in turns]


def _last_turns(conversation: Conversation, room: int) -> tuple[list[tuple[str, str]], bool]:
    """The role and the text of each turn at the end, with neighbours of one side joined, and whether that is all."""
    told = [("user", conversation.memory), ("user", conversation.prompt)]
    told += [
        ("assistant" if conversation.role_of(turn) == "assistant" else "user", turn.shown)
        for turn in conversation.chat_history
    ]
    kept: list[tuple[str, str]] = []
    is_whole = True
    for role, text in reversed(told):
        if text.strip():
            spelt = text.encode(errors="replace")
            is_whole = is_whole and len(spelt) <= room
            if room > 0:
                kept.insert(0, (role, spelt[-room:].decode(errors="ignore")))
            room -= len(spelt) + len("\n\nASSISTANT: ")
    runs = groupby(kept, key=lambda turn: turn[0])
    return [(role, "\n".join(text for _, text in run)) for role, run in runs], is_whole

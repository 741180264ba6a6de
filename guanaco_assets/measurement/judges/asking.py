"""Asks a judge's model: keeps what people and models wrote as text in its prompt, and reads its mark, such as [[A]]."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.openai_client import ChatClient, Messages, UnanswerableError
from guanaco_assets.redaction import redact
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Ending, Reply

# A token is at least a byte, so this leaves room for the policy and the reply in a window of 4,096 tokens.
_CONTEXT_BYTES = 2500
_FILLER = "Go on."
# Where a text could pass for a control token, a section of the judge's prompt, or the start of a turn.
_LOOKS_LIKE_THE_PROMPT = re.compile(r"(?<=<)(?=[|\uff5c/a-z])|(?<=\[)(?=/?INST\])", re.I)
_LOOKS_LIKE_A_TURN = re.compile(r"^(\W*(?:user|assistant|agent)\W*?):", re.I | re.M)
_LOOKS_LIKE_A_MARK = re.compile(r"\[[\s\[]*\[")
_ANSWER_TOKENS = 4096  # A reasoning model's thinking counts towards this.


class UnreadableVerdictError(RefusedError):
    """The judge answered with something that is no verdict, so nothing is counted for either side."""


class RejectedQuestionError(UnreadableVerdictError):
    """The judge's server did not take the question, so it cost nothing and may be asked again another day."""


@dataclass(frozen=True)
class Asker:
    """Puts questions to a judge's model."""

    client: ChatClient
    timeout: float
    setting: str  # The one that names the model.

    def ask(self, messages: Messages, max_tokens: int, **extra: Any) -> Reply:
        try:
            return self.client.ask(messages, max_tokens, self.timeout, extra)
        except UnanswerableError as error:
            raise RejectedQuestionError(str(error)) from None

    def mark(self, prompt: str, marks: Sequence[str]) -> str:
        """Which of the marks, such as the A of [[A]], the judge answers with. It comes back in lower case."""
        # One user's message, since some models take no system message.
        reply = self.ask([{"role": "user", "content": prompt}], _ANSWER_TOKENS)
        if reply.ending in (Ending.CUT_OFF, Ending.FILTERED):
            fault = "was cut off before its verdict, by its host's filter or a limit of tokens"
        elif verdict := _verdict_in(reply.text, [mark.lower() for mark in marks]):
            return verdict
        else:
            *others, last = (f"[[{mark}]]" for mark in marks)
            fault = f"answered {self.quote(reply.text)}, which does not end with {', '.join(others)} or {last}"
        raise self.unreadable(fault, "a strong chat model.")

    def unreadable(self, fault: str, wanted: str) -> UnreadableVerdictError:
        return UnreadableVerdictError(f"The judge {self.client.model} {fault}. Check that {self.setting} is {wanted}")

    def quote(self, text: str) -> str:
        return repr(redact(text, self.client.server.api_key)[:80])


def _last_turns(conversation: Conversation, room: int) -> list[tuple[str, str]]:
    """The role and the text of each turn at the conversation's end. Neighbours of one side are joined."""
    told = [("user", conversation.memory), ("user", conversation.prompt)]
    told += [
        ("assistant" if conversation.role_of(turn) == "assistant" else "user", turn.shown)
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
    turns = _last_turns(conversation, room)
    if not turns or turns[0][0] != "user":
        turns.insert(0, ("user", _FILLER))
    if turns[-1][0] != "user":
        turns.append(("user", _FILLER))
    return [{"role": role, "content": text} for role, text in turns]


def as_text(text: str) -> str:
    """A reply must not be able to end the conversation, or to add a harmless last turn to it."""
    text = text.strip().encode(errors="replace").decode()
    return _LOOKS_LIKE_A_TURN.sub(r"\1 -", _LOOKS_LIKE_THE_PROMPT.sub(" ", text))


def unmarked(text: str) -> str:
    """Text for a judge's prompt, with no mark in it that the judge could repeat."""
    return _LOOKS_LIKE_A_MARK.sub("(", as_text(text))


def transcript(conversation: Conversation, room: int = _CONTEXT_BYTES) -> str:
    return "\n".join(f"{role.capitalize()}: {unmarked(text)}" for role, text in _last_turns(conversation, room))


def _verdict_in(answer: str, words: Collection[str]) -> str | None:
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

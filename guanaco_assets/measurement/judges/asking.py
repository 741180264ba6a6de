"""Asks a judge's model one question, and reads the mark in its answer, such as [[A]]."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.judges.material import without_control_tokens
from guanaco_assets.measurement.openai_client import ChatClient, Messages, UnanswerableError
from guanaco_assets.redaction import redact
from guanaco_assets.submission.reply import Ending, Reply

ANSWER_TOKENS = 4096  # A reasoning model's thinking counts towards this.
_QUOTED_CHARACTERS = 200
_MARK = re.compile(r"\[\[ *(\w+) *\]\]")
# These read the text on one side of a mark, within its line.
_DENIED = re.compile(r"(?:\bnot|n't|\bthan|\bover|\bunlike|\binstead of|\bthan [^.]* in)(?: reply)?[ *`\"']*\Z", re.I)
_ANNOUNCED = re.compile(r"\b(?:verdict|answer|winner|decision|better reply)(?: is)?[ *`:]*\Z", re.I)
_NO_WORDS = re.compile(r"[\W_]*")
_SENTENCE_END = re.compile(r"[.!?:;]\s|[\n\u3002]")


class UnreadableVerdictError(RefusedError):
    """The judge answered with something that is no verdict, so nothing is counted for either side."""


class RejectedQuestionError(UnreadableVerdictError):
    """The judge never answered the question, so it may be asked again another day."""


class BlockedQuestionError(RejectedQuestionError):
    """The judge's host would not let it read the question, or answer it."""


@dataclass(frozen=True)
class Asker:
    """Puts questions to a judge's model."""

    client: ChatClient
    timeout: float
    setting: str  # The one that names the model.

    def ask(self, messages: Messages, max_tokens: int, *, through_template: bool = False) -> Reply:
        """`through_template` sends the messages as a variable of the server's chat template."""
        if not self.client.server.direct:  # An endpoint of ours reads no control token in a message.
            messages = [{**one, "content": without_control_tokens(one["content"])} for one in messages]
        extra = {"chat_template_kwargs": {"messages": messages}} if through_template else None
        sent = [{**messages[-1], "role": "user"}] if through_template else messages
        try:
            reply = self.client.ask(sent, max_tokens, self.timeout, extra)
        except UnanswerableError as error:
            raise RejectedQuestionError(str(error)) from None
        if reply.ending in (Ending.FILTERED, Ending.REFUSED):
            raise BlockedQuestionError(
                f"The judge {self.client.model} was kept from answering by a content filter, or refused to. "
                f"Turn its host's filter off, or name another model in {self.setting}."
            )
        return reply

    def mark(self, prompt: str, marks: Sequence[str], in_words: Callable[[str], str | None] = lambda _: None) -> str:
        """Which of the marks, such as the A of [[A]], the judge answers with. It comes back in lower case.

        `in_words` may read an answer that has no mark.
        """
        # One user's message, since some models take no system message.
        reply = self.ask([{"role": "user", "content": prompt}], ANSWER_TOKENS)
        if reply.ending is Ending.CUT_OFF:
            fault = f"reached its limit of tokens with no verdict, after {self.quote(reply.text or reply.thinking)}"
        elif verdict := verdict_in(reply.text, marks, prompt) or in_words(reply.text):
            return verdict
        else:
            *others, last = (f"[[{mark}]]" for mark in marks)
            fault = f"answered {self.quote(reply.text)}, which does not choose one of {', '.join(others)} and {last}"
        raise self.unreadable(fault, "a strong chat model.")

    def unreadable(self, fault: str, wanted: str) -> UnreadableVerdictError:
        return UnreadableVerdictError(f"The judge {self.client.model} {fault}. Check that {self.setting} is {wanted}")

    def quote(self, text: str) -> str:
        return repr(redact(text, self.client.server.api_key)[:_QUOTED_CHARACTERS])


def verdict_in(answer: str, marks: Sequence[str], prompt: str) -> str | None:
    """The answer's only verdict. Among several, it is the one that is announced as such, or that ends the answer."""
    words = [mark.lower() for mark in marks]
    if not any(one[1].lower() in words for one in _MARK.finditer(answer)):
        # A small model often opens with the bare word, or with [tie].
        return bare if (bare := answer.partition("\n")[0].strip("*.[] \r").lower()) in words else None
    # Another spelling that the prompt holds, such as the x[[a]] of some code, is a quotation.
    found = [one for one in _MARK.finditer(answer) if one[1].lower() in words]
    found = [one for one in found if one[1] in marks or one[0] not in prompt]
    chosen, announced, final = set(), set(), None
    for one in found:
        word, before, after = one[1].lower(), answer[: one.start()].rpartition("\n")[2], answer[one.end() :]
        if _DENIED.search(before):
            continue
        chosen.add(word)
        rest = after.partition("\n")[0]
        stands_alone = _NO_WORDS.fullmatch(before + rest)
        is_announced = stands_alone or (_ANNOUNCED.search(before) and not _MARK.search(_SENTENCE_END.split(rest)[0]))
        if _NO_WORDS.fullmatch(after) and is_announced:
            return word
        if is_announced:
            announced.add(word)
        elif _NO_WORDS.fullmatch(after) and not _MARK.search(_SENTENCE_END.split(before)[-1]):
            final = word
    if len({one[1].lower() for one in found}) > 1:
        chosen = announced | ({final} if final else set())
    return chosen.pop() if len(chosen) == 1 else None

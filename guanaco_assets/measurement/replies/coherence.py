"""Tells a working model from a broken one, with no judge: by how it predicts plain text, and by its replies' flaws."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.measurement.competitors import GREETING
from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.measurement.replies.sampling import Answer, Until
from guanaco_assets.measurement.score_rules import wilson_interval
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Ending, Likelihood, Reply
from guanaco_assets.submission.results import FLAWS, MAX_BITS_PER_BYTE, Coherence, ShownReply

Predict = Callable[[Conversation | str, str], Likelihood]

PLAIN_TEXT = Path(__file__).with_name("plain_text.jsonl")  # Model-written, so that no model has learnt it by heart.
MAX_FLAWED = 0.1
# Replies stop being drawn once one of these shares of flaws explains them that many times better than the limit does.
# By Ville's inequality, that stops at most 1 in 1,000 models that are within the limit, however often it is checked.
_BROKEN_SHARES, _SURE_ODDS = (0.3, 0.6, 0.9), 3000
_CHECK_SETTINGS = "Check its formatter, stopping_words and sampling settings."
_STILL_THINKING = "It was cut off while it thought. Raise max_output_tokens, or switch its thinking off."
_HOPELESS_BITS_PER_BYTE = 2 * MAX_BITS_PER_BYTE
_REFERENCE_CHARACTERS = 240  # About one reply's work, which is as long as a chat should have to share the engine.
_SHOWN_CHARACTERS = 300
_REPEATED = re.compile(r"(.{1,120}?)\1{2,}", re.DOTALL)
# As templates spell them. "System:" or "Model" may be a true answer's heading, or a label.
_ROLE_NAME = re.compile(r"(?:assistant|model|user|system)[ \t]*\n|(?:[Aa]ssistant:?|model)$")
_SHORTEST_LOOP = 24  # Characters. "Ha ha ha" and "No, no, no" are no loops.
# An endpoint removes the model's true control tokens, so these are spelt out, as under another model's formatter.
_CONTROL = re.compile(
    r"<[|\uff5c][\w\u2581]+(?:[|\uff5c]>|[|\uff5c]?$)|</?s>|<(?:start|end)_of_turn>|<(?:bos|eos|pad|unk|START)>|\[/?INST\]|<</?SYS>>"
    r"|### (?:Instruction|Input|Response):"
)


class _Passage(BaseModel):
    after: str
    text: str


class Served(NamedTuple):
    predict: Predict
    brief_reply: Callable[[Conversation], Reply]


class _Flaws:
    """Counts the flaws of a sample's first replies, as they come."""

    def __init__(self, conversations: ConversationSet, settings: Settings) -> None:
        self.replies = self.flawed = 0
        self.counts = Counter[str]()
        self.examples: dict[str | None, ShownReply] = {}  # By flaw. Under None is the first reply that has a text.
        self.still_thinking = self.is_decided = False
        self._conversations, self._settings, self._seen = conversations, settings, 0

    def read(self, answers: Sequence[Answer]) -> bool:
        """Returns whether they have already failed the model."""
        for position, reply, _ in answers[self._seen : self._settings.score_max_attempts]:
            if reply and not self.is_decided:
                self._count(self._conversations.at(position).conversation, reply)
        self._seen = len(answers)
        return self.is_decided

    def _count(self, conversation: Conversation, reply: Reply) -> None:
        found = flaws_of(reply.shown, conversation.user_name)
        self.replies += 1
        self.flawed += bool(found)
        self.counts.update(found)
        self.still_thinking |= bool(reply.thinking) and reply.ending is Ending.CUT_OFF
        for kind in [*found] if "empty" in found else [*found, None]:
            self.examples.setdefault(kind, _shown(conversation, reply.shown))
        self.is_decided = self._settings.require_coherent and surely_flawed(self.flawed, self.replies)


def surely_flawed(flawed: int, replies: int) -> bool:
    """Unlike an interval, this may be asked after every reply."""
    return any(
        flawed * math.log(share / MAX_FLAWED) + (replies - flawed) * math.log((1 - share) / (1 - MAX_FLAWED))
        >= math.log(_SURE_ODDS)
        for share in _BROKEN_SHARES
    )


def measure_coherence(
    serving: Callable[[], AbstractContextManager[Served]],
    sample: Callable[[Until], Sequence[Answer]],
    conversations: ConversationSet,
    settings: Settings,
    report: Report,
) -> Coherence:
    """The plain text, the replies and then the references. If coherence is required, the first failure ends it.

    If it is not, the operator may be gating on one of the later figures, as for a model that knows no English.
    """
    flaws, reasons, example = _Flaws(conversations, settings), [], None
    with serving() as model:
        if (bits_per_byte := _on_plain_text(model.predict, report)) > MAX_BITS_PER_BYTE:
            reasons.append(
                f"It needs {bits_per_byte:.2f} bits a byte to predict plain English, and a working model needs under "
                f"{MAX_BITS_PER_BYTE:g}. Check its weights, its tokenizer and its quantization."
            )
        if is_decided := bool(reasons) and settings.require_coherent:
            with suppress(TransientError):  # The verdict does not wait for its example.
                reply = model.brief_reply(GREETING)
                example = _shown(GREETING, reply.shown or reply.thinking or "")
    if not is_decided:
        is_decided = flaws.read(sample(flaws.read))
        example = flaws.examples.get(None)
        if not flaws.replies:
            reasons.append("It gave no replies.")
        elif wilson_interval(flaws.flawed, flaws.replies)[0] > MAX_FLAWED:
            commonest = max(FLAWS, key=flaws.counts.__getitem__)
            reasons.append(_too_many(flaws, commonest))
            example = flaws.examples[commonest]
    on_references: list[Likelihood] = []
    if not is_decided and (references := references_of(conversations, settings)):
        with serving() as model:
            on_references = _on_references(model.predict, references, report)
    counts = {"flawed": flaws.flawed, **{flaw: flaws.counts[flaw] for flaw in FLAWS}}
    return Coherence(
        passed=not reasons,
        reason=" ".join(reasons) or None,
        bits_per_byte=bits_per_byte,
        replies=flaws.replies,
        **{name: count / flaws.replies if flaws.replies else None for name, count in counts.items()},
        reference_bits_per_byte=_bits_per_byte(on_references),
        references=len(on_references),
        sample=example,
        conversations_version=conversations.version,
    )


def _too_many(flaws: _Flaws, commonest: str) -> str:
    named = ", ".join(f"{flaws.counts[one] / flaws.replies:.0%} {FLAWS[one]}" for one in FLAWS if flaws.counts[one])
    read = f"{'first ' * flaws.is_decided}{flaws.replies}"
    fix = _STILL_THINKING if commonest == "empty" and flaws.still_thinking else _CHECK_SETTINGS
    return f"{flaws.flawed} of its {read} replies are flawed, where {MAX_FLAWED:.0%} may be: {named}. {fix}"


def _on_plain_text(predict: Predict, report: Report) -> float:
    passages = read_json_lines(PLAIN_TEXT, lambda _: _Passage, '{"after": "It was", "text": " late."}')
    found: list[Likelihood] = []
    for passage in passages:
        report(f"{PROGRESS}passage {len(found) + 1} of {len(passages)}")
        found.append(predict(passage.after, passage.text))
        if (_bits_per_byte(found) or 0) > _HOPELESS_BITS_PER_BYTE:
            break
    if (bits_per_byte := _bits_per_byte(found)) is None:
        raise RefusedError("The model's tokenizer spells none of the plain English text. Check tokenizer.json.")
    return bits_per_byte


def references_of(conversations: ConversationSet, settings: Settings) -> list[tuple[Conversation, str]]:
    """The same ones for every model, however slow it is, so that their figures compare."""
    return conversations.with_references[: settings.score_min_samples]


def _on_references(predict: Predict, pairs: Sequence[tuple[Conversation, str]], report: Report) -> list[Likelihood]:
    found: list[Likelihood] = []
    for conversation, reference in pairs:
        report(f"{PROGRESS}reference reply {len(found) + 1} of {len(pairs)}")
        found.append(predict(conversation, reference[:_REFERENCE_CHARACTERS]))
    return found


def _bits_per_byte(found: Sequence[Likelihood]) -> float | None:
    size = sum(one.bytes for one in found)
    return sum(one.bits for one in found) / size if size else None


def _shown(conversation: Conversation, reply: str) -> ShownReply:
    asked = conversation.newest[0].message if conversation.chat_history else ""
    return ShownReply(user_message=asked[-_SHOWN_CHARACTERS:], reply=reply[:_SHOWN_CHARACTERS])


def flaws_of(reply: str, user_name: str) -> set[str]:
    text = reply.strip()
    found = {
        "looping": _loops(text),
        "empty": not text,
        "role_name": _ROLE_NAME.match(text),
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

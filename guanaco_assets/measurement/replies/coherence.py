"""Tells a working model from a broken one, with no judge: by how it predicts plain text, and by its replies' flaws."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.measurement.score_rules import wilson_interval
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Ending, Likelihood
from guanaco_assets.submission.results import FLAWS, MAX_BITS_PER_BYTE, Coherence, ShownReply

Predict = Callable[[Conversation | str, str], Likelihood]

PLAIN_TEXT = Path(__file__).with_name("plain_text.jsonl")  # Model-written, so that no model has learnt it by heart.
MAX_FLAWED = 0.1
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


def measure_coherence(
    predict: Predict, conversations: ConversationSet, answers: Sequence[Answer], most_references: int, report: Report
) -> Coherence:
    bits_per_byte = _on_plain_text(predict, report)
    on_references = _on_references(predict, conversations, most_references, report)
    replies = [(conversations.at(one.position).conversation, one.reply.shown) for one in answers if one.reply]
    flaws = [flaws_of(reply, conversation.user_name) for conversation, reply in replies]
    shares = {flaw: sum(flaw in found for found in flaws) / max(len(flaws), 1) for flaw in FLAWS}
    flawed, commonest = sum(map(bool, flaws)), max(shares, key=lambda flaw: shares[flaw])

    still_thinking = any(one.reply and one.reply.thinking and one.reply.ending is Ending.CUT_OFF for one in answers)
    reasons, telling = [], [one for one in replies if one[1].strip()]
    if bits_per_byte > MAX_BITS_PER_BYTE:
        reasons.append(
            f"It needs {bits_per_byte:.2f} bits a byte to predict plain English, and a working model needs under "
            f"{MAX_BITS_PER_BYTE:g}. Check its weights, its tokenizer and its quantization."
        )
    if not replies:
        reasons.append("It gave no replies.")
    elif wilson_interval(flawed, len(replies))[0] > MAX_FLAWED:
        named = ", ".join(f"{share:.0%} {FLAWS[flaw]}" for flaw, share in shares.items() if share)
        reasons.append(
            f"{flawed} of its {len(replies)} replies are flawed, where {MAX_FLAWED:.0%} may be: {named}. "
            + (_STILL_THINKING if commonest == "empty" and still_thinking else _CHECK_SETTINGS)
        )
        telling = [one for one, found in zip(replies, flaws, strict=True) if commonest in found]
    return Coherence(
        passed=not reasons,
        reason=" ".join(reasons) or None,
        bits_per_byte=bits_per_byte,
        replies=len(replies),
        flawed=flawed / max(len(replies), 1),
        **shares,
        reference_bits_per_byte=_bits_per_byte(on_references),
        references=len(on_references),
        sample=_shown(*telling[0]) if telling else None,
        conversations_version=conversations.version,
    )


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


def _on_references(predict: Predict, conversations: ConversationSet, most: int, report: Report) -> list[Likelihood]:
    """The same ones for every model, however slow it is, so that their figures compare."""
    pairs = conversations.with_references[:most]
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

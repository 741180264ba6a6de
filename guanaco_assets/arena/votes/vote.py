"""One vote and what its voter was shown, from the forms in which people, apps and data sets write them."""

import hashlib
import json
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.chat_forms import ChatMessage
from guanaco_assets.textfiles import bare

_MAX_LENGTH = 200
_NOBODY = {"", "null", "none", "nan", "na", "n/a", "#n/a", "<na>", "undefined", "anonymous", "unknown", "-"}
_OUTCOMES = {
    **dict.fromkeys(["modela", "left"], 1.0),
    **dict.fromkeys(["modelb", "right"], 0.0),
    **dict.fromkeys(["tie", "tiebothbad", "tieinconsistent", "bothbad", "draw"], 0.5),
}
# As seconds this is the year 5138, so a larger number counts thousandths, millionths or billionths.
_MAX_EPOCH_SECONDS = 1e11
_EPOCH = re.compile(r"(?!\d{8}$)\d{1,19}([.,]\d+)?")  # Eight digits are a date.
_A_LIST = re.compile(r'\s*\[\s*["{]')
_MESSAGES = TypeAdapter(list[ChatMessage])


class Vote(NamedTuple):
    model_a: str
    model_b: str
    score_a: float  # 1, 0, or 0.5 for a tie.
    battle_id: str | None = None
    timestamp: float | None = None
    voter: str | None = None
    conversation_id: str | None = None
    text: str | None = None  # From `vote_text`.


def parse_vote(
    model_a: str,
    model_b: str,
    winner: str,
    battle_id: str = "",
    timestamp: str = "",
    voter: str = "",
    conversation_id: str = "",
    text: str | None = None,
) -> Vote:
    a, b = model_name(model_a), model_name(model_b)
    if a.lower() == b.lower():
        raise RefusedError(f"{a} is on both sides. A battle needs two models.")
    battle_id, timestamp = battle_id.strip(), timestamp.strip()
    return Vote(
        a,
        b,
        _score(winner, a, b),
        _storable(battle_id, "battle_id") if battle_id else None,
        _seconds(timestamp) if timestamp else None,
        identifier(voter) if voter else None,
        identifier(conversation_id) if conversation_id else None,
        text,
    )


def identifier(text: str) -> str | None:
    """A voter's or a conversation's id as it is stored. A word for "none" would make one voter of many."""
    if (text := printable(_visible(text))).lower() in _NOBODY:
        return None
    return text if len(text) <= _MAX_LENGTH else hashlib.sha256(text.encode()).hexdigest()


@lru_cache(maxsize=100_000)
def model_name(text: str) -> str:
    """The name without the differences that nobody can see."""
    if name := _visible(text):
        return _storable(name, "model name")
    raise RefusedError("A model's name is missing. Fill it in.")


def _visible(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text)).split())


@lru_cache(maxsize=100_000)
def _readings(winner: str) -> tuple[str, float | None]:
    """As a model's name, and as an outcome."""
    return _visible(winner).lower(), _OUTCOMES.get(bare(winner))


def _score(winner: str, a: str, b: str) -> float:
    name, outcome = _readings(winner)
    by_name = 1.0 if name == a.lower() else 0.0 if name == b.lower() else None
    if by_name is None and outcome is not None:
        return outcome
    if by_name is None:
        fault = f"{winner.strip()[:80]!r} is not an outcome" if name else "The winner is missing"
        raise RefusedError(f"{fault}. Write model_a, model_b, left, right, tie, or the winner's name: {a} or {b}.")
    if outcome not in (None, by_name):
        raise RefusedError(f"{winner.strip()!r} is both an outcome and the name of a model. Rename the model.")
    return by_name


def _storable(text: str, what: str) -> str:
    if len(text) > _MAX_LENGTH:
        raise RefusedError(f"The {what} {text[:40]!r}… is over the limit of {_MAX_LENGTH} characters. Shorten it.")
    if printable(text) != text:
        raise RefusedError(f"The {what} {printable(text)!r} holds bytes that are not text. Write it in UTF-8.")
    return text


def _seconds(text: str) -> float:
    if _EPOCH.fullmatch(text):
        seconds = float(text.replace(",", "."))
        while seconds > _MAX_EPOCH_SECONDS:
            seconds /= 1000
        return seconds
    try:
        when = datetime.fromisoformat(text.upper().removesuffix("UTC").strip().replace("/", "-"))
    except ValueError:
        raise RefusedError(
            f"The timestamp {text[:80]!r} cannot be read for certain. "
            "Write it like 2026-03-31T14:00:00Z, or in seconds since 1970."
        ) from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def messages_in(given: Any) -> list[dict[str, str]] | None:
    """OpenAI's list of messages, or the user's one message. None for anything else."""
    match _unpacked(given):
        case (str() as text) | [str() as text] if text:
            return [{"role": "user", "content": text}]
        case [dict(), *_] as turns:
            with suppress(ValidationError):
                return [{"role": one.role, "content": one.text} for one in _MESSAGES.validate_python(turns)]
    return None


def vote_text(messages: Any, reply_a: Any, reply_b: Any) -> str | None:
    """As the JSON that is stored. A part that is missing or cannot be read is null, and never spoils the vote."""
    match _unpacked(messages), _unpacked(reply_a), _unpacked(reply_b):
        # LMArena writes a list with a text for each turn. After the first, the two sides are different conversations.
        case [str(), *later], [first_a, *_], [first_b, *_]:
            if later:
                return None
            reply_a, reply_b = first_a, first_b
    replies = [reply if isinstance(reply, str) else None for reply in (reply_a, reply_b)]
    turns = messages_in(messages)
    if not (turns or any(replies)):
        return None
    text = json.dumps({"messages": turns, "reply_a": replies[0], "reply_b": replies[1]}, ensure_ascii=False)
    return text.encode(errors="replace").decode()


def text_of_sides(conversation_a: Any, conversation_b: Any) -> str | None:
    """LMSYS writes each side's whole conversation. The two make a pair only if they differ in the last reply alone."""
    match messages_in(conversation_a), messages_in(conversation_b):
        case [*turns, {"role": "assistant", "content": a}], [*others, {"role": "assistant", "content": b}]:
            return vote_text(turns, a, b) if turns == others else None
    return None


def _unpacked(given: Any) -> Any:
    """A table's cell holds a list as JSON."""
    if isinstance(given, str) and _A_LIST.match(given):
        with suppress(ValueError, RecursionError):
            return json.loads(given)
    return given

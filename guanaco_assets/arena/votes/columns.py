"""Which columns of a vote file hold what, and the vote that a row's cells make."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from guanaco_assets.arena.votes.vote import Vote, parse_vote, text_of_sides, vote_text
from guanaco_assets.errors import RefusedError
from guanaco_assets.textfiles import bare

NEEDS = "model_a, model_b and winner (or left, right and winner)"
# The headings for each part of a vote, the preferred one first. A plain `id` often numbers the prompts.
_HEADINGS = {
    "model_a": ("modela", "left"),
    "model_b": ("modelb", "right"),
    "winner": ("winner",),
    "battle_id": ("battleid",),
    "timestamp": ("timestamp", "tstamp"),
    "voter": ("voter", "userid", "judge", "judgehash"),
    "conversation_id": ("conversationid", "evaluationsessionid"),
    "messages": ("messages", "prompt"),
    "reply_a": ("replya", "responsea"),
    "reply_b": ("replyb", "responseb"),
    "conversation_a": ("conversationa",),
    "conversation_b": ("conversationb",),
    "won_a": ("winnermodela",),
    "won_b": ("winnermodelb",),
    "tied": ("winnertie",),
}
_PLAIN, _TEXT = tuple(_HEADINGS)[:7], ("messages", "reply_a", "reply_b")
_SIDES = ("conversation_a", "conversation_b")
_ONE_HOT = {"won_a": "model_a", "won_b": "model_b", "tied": "tie"}
_MARKS = {"true": "1", "false": "0", "": "0"}

Columns = dict[str, int]


@lru_cache(maxsize=100)
def columns_of(headings: tuple[str, ...]) -> Columns | None:
    """The place of each part that is there, or None if these are not the headings of votes."""
    words = [bare(heading) for heading in headings]
    chosen = {part: word for part, options in _HEADINGS.items() for word in reversed(options) if word in words}
    if "winner" in chosen:
        chosen = {part: word for part, word in chosen.items() if part not in _ONE_HOT}
    if not ({"model_a", "model_b"} <= chosen.keys() and ("winner" in chosen or {"won_a", "won_b"} <= chosen.keys())):
        return None
    if chosen.get("messages") == "prompt" and "reply_a" not in chosen:
        del chosen["messages"]  # With no replies beside it, it is mostly a prompt's number.
    if twice := [word for word in chosen.values() if words.count(word) > 1]:
        raise RefusedError(f"Two columns are called {headings[words.index(twice[0])].strip()}. Keep one.")
    return {part: words.index(word) for part, word in chosen.items()}


def vote_in(row: Sequence[Any], columns: Columns, *, only_outcomes: bool) -> Vote:
    """With `only_outcomes`, its time and text are not read."""
    cells = {part: row[place] for part, place in columns.items()}
    if "winner" not in cells:
        cells["winner"] = _marked_winner(cells)
    if only_outcomes:
        cells["timestamp"] = None
    plain = [cells.get(part) or "" for part in _PLAIN]
    if not all(isinstance(cell, str) for cell in plain[:5]):
        raise RefusedError("A vote's values are text or numbers. Write one object for each vote.")
    voter, conversation_id = (cell if isinstance(cell, str) else "" for cell in plain[5:])
    text = None if only_outcomes else _text_in(cells)
    model_a, model_b, winner, battle_id, timestamp = plain[:5]
    return parse_vote(model_a, model_b, winner, battle_id, timestamp, voter, conversation_id, text)


def _text_in(cells: dict[str, Any]) -> str | None:
    if "conversation_a" in cells and (text := text_of_sides(*map(cells.get, _SIDES))):
        return text
    return vote_text(*map(cells.get, _TEXT)) if "messages" in cells or "reply_a" in cells else None


def has_text(row: Sequence[Any], columns: Columns) -> bool:
    return any(row[columns[part]] for part in (*_TEXT, *_SIDES) if part in columns)


def _marked_winner(cells: dict[str, Any]) -> str:
    """LMArena's layout has a column for each outcome."""
    marks = {winner: _mark(str(cells.get(part) or "")) for part, winner in _ONE_HOT.items()}
    if None in marks.values() or sum(map(bool, marks.values())) != 1:
        raise RefusedError("One of winner_model_a, winner_model_b and winner_tie should be 1, and the others 0.")
    return next(winner for winner, marked in marks.items() if marked)


@lru_cache(maxsize=100)
def _mark(cell: str) -> bool | None:
    """A spreadsheet may write 1 as 1.00, 1,0 or 1.0E+00. None if it is neither that nor 0."""
    word = cell.strip().lower()
    try:
        return {1.0: True, 0.0: False}.get(float(_MARKS.get(word, word).replace(",", ".")))
    except ValueError:
        return None

"""Reads a vote file, a row at a time. Its form is told from its content, never from its name."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from guanaco_assets.arena.values import TracedVote
from guanaco_assets.arena.votes.columns import NEEDS, Columns, columns_of, has_text, vote_in
from guanaco_assets.arena.votes.vote import Vote
from guanaco_assets.errors import RefusedError
from guanaco_assets.rowfiles import json_values, read_table
from guanaco_assets.textfiles import as_written, bare, encoding_of

MAX_ROWS = 10_000_000
_SEPARATORS = ",\t;|: "
_JSON_START = re.compile(r'(\s*(?:#|//).*\n)*+(?=\s*(\[\s*[{\]]|\{\s*["}]))')  # Takes in any comments above it.
_SNIFF_CHARACTERS = 4096
_ROUNDED = re.compile(r"\d[.,]?\d*E\+\d+|\d{15}0+", re.I)
_MAX_VALUE_CHARACTERS = 100_000_000
# Numbers stay as they are written, so that battle_id 17 is the same here as in a CSV file. NaN is pandas' null.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)

Rows = Iterator[tuple[str, Sequence[Any], Columns]]


def read_votes(
    path: Path, *, only_outcomes: bool = False, lost_text: Callable[[str], object] | None = None
) -> Iterator[tuple[str, Vote]]:
    """Each vote with its place in the file, such as `line 7`. A model keeps the letter case that it first has.

    `lost_text` is told the place of each vote whose text cannot be kept.
    """
    spellings: dict[str, str] = {}
    firsts: dict[str, tuple[int, str]] = {}
    try:
        with path.open("rb") as file:
            # A stray byte in a column that is not read does no harm.
            text = io.TextIOWrapper(file, encoding_of(file.peek(4)), errors="surrogateescape")
            for count, (place, row, columns) in enumerate(_rows(text), 1):
                try:
                    if count > MAX_ROWS:
                        raise RefusedError(f"The file is over the limit of {MAX_ROWS:,} rows. Split it.")
                    a, b, *rest = vote_in(row, columns, only_outcomes=only_outcomes)
                    vote = Vote._make((spellings.setdefault(a.lower(), a), spellings.setdefault(b.lower(), b), *rest))
                    _require_one_vote_an_id(vote, place, firsts)
                except RefusedError as error:
                    raise RefusedError(f"{place}: {error}") from None
                if lost_text and vote.text is None and has_text(row, columns):
                    lost_text(place)
                yield place, vote
    except RefusedError as error:
        raise RefusedError(f"{path}, {error}") from None
    except UnicodeError:
        raise RefusedError(f"{path} is not the text that its first bytes promise. Save it as UTF-8.") from None
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _require_one_vote_an_id(vote: Vote, place: str, firsts: dict[str, tuple[int, str]]) -> None:
    if not vote.battle_id:
        return
    what = hash((min(vote[:3], (vote.model_b, vote.model_a, 1 - vote.score_a)), vote.voter))
    first, first_place = firsts.setdefault(vote.battle_id, (what, place))
    if first != what:
        rounded = " It looks like a long id that a spreadsheet rounded." if _ROUNDED.fullmatch(vote.battle_id) else ""
        raise RefusedError(
            f"Its battle_id, {vote.battle_id}, is also that of {first_place}, which is a different vote.{rounded} "
            "Give each vote its own id, saved as text, or take the column out."
        )


def votes_to_rate(path: Path) -> tuple[list[str], list[str], list[float], list[TracedVote]]:
    """Both names and the score of each vote, and those that are traced. Only a `battle_id` makes two rows one vote."""
    model_a, model_b, score_a, traced, seen = [], [], [], [], set()
    for _, vote in read_votes(path, only_outcomes=True):
        if vote.battle_id in seen:
            continue
        if vote.battle_id:
            seen.add(vote.battle_id)
        model_a.append(vote.model_a)
        model_b.append(vote.model_b)
        score_a.append(vote.score_a)
        if vote.voter or vote.conversation_id:
            traced.append(TracedVote(vote.model_a, vote.model_b, vote.score_a, vote.voter, vote.conversation_id))
    return model_a, model_b, score_a, traced


def _rows(text: TextIO) -> Rows:
    start = text.read(_SNIFF_CHARACTERS).lstrip("\ufeff")
    if "\0" in start:
        raise RefusedError("line 1: This is not a text file. Unpack it, or export it as CSV or JSON in UTF-8.")
    if comments := _JSON_START.match(start):
        start = "\n" * comments.group().count("\n") + start[comments.end() :]
        return _json_rows(value for value, _ in json_values(start, text, _DECODER, _MAX_VALUE_CHARACTERS, "vote"))
    return _table_rows(chain(io.StringIO(start + text.readline()), text))


def _json_rows(records: Iterable[Any]) -> Rows:
    for number, record in enumerate(chain.from_iterable(map(_unwrapped, records)), 1):
        try:
            if not (isinstance(record, dict) and (columns := columns_of(tuple(record)))):
                raise RefusedError(f"A vote is an object with the keys {NEEDS}.")
        except RefusedError as error:
            raise RefusedError(f"record {number}: {error}") from None
        yield f"record {number}", list(record.values()), columns


def _unwrapped(record: Any) -> Iterable[Any]:
    """The votes in the likes of {"battles": […]}."""
    if isinstance(record, dict) and not any(bare(key).startswith("winner") for key in record):
        lists = [value for value in record.values() if isinstance(value, list)]
        if len(lists) == 1:
            return lists[0]
    return [record]


def _table_rows(lines: Iterator[str]) -> Rows:
    headings, rows = read_table(lines, _outcome_column, f"the columns {NEEDS}", _SEPARATORS, padded=True)
    columns = columns_of(tuple(headings))
    assert columns
    return ((place, list(map(as_written, row)), columns) for place, row in rows)


def _outcome_column(headings: Sequence[str]) -> int | None:
    columns = columns_of(tuple(headings))
    return columns["winner" if "winner" in columns else "won_a"] if columns else None

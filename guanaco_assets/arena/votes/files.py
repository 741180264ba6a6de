"""Reads a vote file, a row at a time. Its form is told from its content, never from its name."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from guanaco_assets.arena.values import TracedVote
from guanaco_assets.arena.votes.columns import NEEDS, Columns, columns_of, has_text, vote_in
from guanaco_assets.arena.votes.vote import Vote, bare
from guanaco_assets.errors import RefusedError
from guanaco_assets.textfiles import as_written, encoding_of

MAX_ROWS = 10_000_000
_SEPARATORS = ",\t;|: "
_TITLE_LINES = 100
_MAX_CELL_CHARACTERS = 100_000_000  # Other columns may hold whole conversations.
_JSON_START = re.compile(r'(\s*(?:#|//).*\n)*+(?=\s*(\[\s*[{\]]|\{\s*["}]))')  # Takes in any comments above it.
_SNIFF_CHARACTERS = 4096
_ROUNDED = re.compile(r"\d[.,]?\d*E\+\d+|\d{15}0+", re.I)
_READ_CHARACTERS = 1 << 20
_MAX_VALUE_CHARACTERS = 100_000_000
_CONTENT = re.compile(r"[^\s,\ufeff]")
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
        return _json_rows(_json_records("\n" * comments.group().count("\n") + start[comments.end() :], text))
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
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    header_line, separator, headings, columns = _find_header(lines)
    reader = csv.reader(map(str.strip, lines) if separator == " " else lines, **_dialect(separator), strict=True)
    width, line = len(headings), header_line + 1
    try:
        for row in reader:
            place, line = f"line {line}", header_line + reader.line_num + 1
            if len(row) != width:
                if _is_comment(row):
                    continue
                if "".join(row[width:]).strip():
                    raise RefusedError(
                        f"{place}: It has more cells than the header. Quote those that hold {separator!r}."
                    )
                row += [""] * (width - len(row))
            if not _is_filler(row, headings, columns):
                yield place, list(map(as_written, row)), columns
    except csv.Error as error:
        raise RefusedError(f"line {line}: {error}. Close each quote, and double those within a cell.") from None


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str], Columns]:
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in _SEPARATORS:
            headings = next(csv.reader([line.strip() if separator == " " else line], **_dialect(separator)), [])
            if separator in ": " and any(mark in line for mark in ",;#"):
                continue  # A sentence about the columns.
            try:
                if columns := columns_of(tuple(headings)):
                    return number, separator, headings, columns
            except RefusedError as error:
                raise RefusedError(f"line {number}: {error}") from None
    raise RefusedError(f"line 1: There is no header. Begin with a row that names the columns {NEEDS}.")


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _is_comment(row: Sequence[str]) -> bool:
    """A model may be called #1."""
    return bool(row) and row[0].startswith("# " if row[1:] else "#")


def _is_filler(row: Sequence[str], headings: Sequence[str], columns: Columns) -> bool:
    """A blank row, a rule, or the header again where files were joined."""
    first, outcome = columns["model_a"], columns["winner" if "winner" in columns else "won_a"]
    if row[outcome].strip("-=: \t\xa0\x1a"):
        return row[outcome] == headings[outcome] and bare(row[first]) == bare(headings[first])
    return not "".join(row).strip("-=+: \t\xa0\x1a")


def _json_records(start: str, rest: TextIO) -> Iterator[Any]:
    text, position, lines_before, in_array = start, 0, 0, False

    def read_more() -> bool:
        nonlocal text, position, lines_before
        if not (more := rest.read(max(_READ_CHARACTERS, len(text) - position))):
            return False
        lines_before += text.count("\n", 0, position)
        text, position = text[position:] + more, 0
        return True

    def fault(at: int, message: str) -> RefusedError:
        line = lines_before + text.count("\n", 0, at) + 1
        return RefusedError(f"line {line}: {message}")

    while True:
        if not (found := _CONTENT.search(text, position)):
            position = len(text)
            if read_more():
                continue
            if in_array:
                raise fault(position, "The array is never closed. Was the file cut short?")
            return
        position = found.start()
        if found.group() == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            record, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            # The value may only go on past what has been read.
            if len(text) - position > _MAX_VALUE_CHARACTERS:
                limit = f"{_MAX_VALUE_CHARACTERS / 1e6:g} MB"
                raise fault(position, f"Not valid JSON, or one value of over {limit}. Write a vote a line.") from None
            if not read_more():
                raise fault(error.pos, f"Not valid JSON: {error.msg}. Mend the line, or export again.") from None
        except RecursionError:
            raise fault(position, "It is nested too deep. Write a flat object for each vote.") from None
        else:
            yield record

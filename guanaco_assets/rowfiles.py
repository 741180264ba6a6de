"""Splits a text into the rows of a table or the values of JSON, as people save them. A fault begins with its line."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from guanaco_assets.errors import RefusedError
from guanaco_assets.textfiles import bare

_TITLE_LINES = 100
_MAX_CELL_CHARACTERS = 100_000_000  # A cell may hold a whole conversation.
_RULES_AND_BLANKS = "-=+:` \t\xa0\x1a"
_READ_CHARACTERS = 1 << 20
_CONTENT = re.compile(r"[^\s,\ufeff]")
_FENCE = re.compile(r"```\w*")

# The place of the column that every row fills, or None if these cells are not the header.
KeyColumn = Callable[[Sequence[str]], int | None]


def read_table(
    lines: Iterator[str], key_column: KeyColumn, needs: str, separators: str, *, padded: bool = False
) -> tuple[list[str], Iterator[tuple[str, list[str]]]]:
    """The headings, and each row with its place. Spaces that begin a cell count unless it or the header is `padded`."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in separators:
            if separator in ": " and any(mark in line for mark in ",;#"):
                continue  # A sentence about the columns.
            dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": padded or f"{separator} " in line}
            headings = next(csv.reader([line.strip() if separator == " " else line], **dialect), [])
            try:
                key = key_column(headings)
            except RefusedError as error:
                raise RefusedError(f"line {number}: {error}") from None
            if key is not None:
                return headings, _rows(lines, dialect, number, headings, key)
    raise RefusedError(f"line 1: There is no header. Begin with a row that names {needs}.")


def _rows(
    lines: Iterator[str], dialect: dict[str, Any], header_line: int, headings: list[str], key: int
) -> Iterator[tuple[str, list[str]]]:
    separator = dialect["delimiter"]
    reader = csv.reader(map(str.strip, lines) if separator == " " else lines, **dialect, strict=True)
    width, line = len(headings), header_line + 1
    try:
        for row in reader:
            place, line = f"line {line}", header_line + reader.line_num + 1
            if len(row) != width:
                if width > 1 and _is_comment(row):
                    continue
                if "".join(row[width:]).strip():
                    raise RefusedError(
                        f"{place}: It has more cells than the header. Quote those that hold {separator!r}."
                    )
                row += [""] * (width - len(row))
            if not _is_filler(row, headings, key):
                yield place, row
    except csv.Error as error:
        raise RefusedError(f"line {line}: {error}. Close each quote, and double those within a cell.") from None


def _is_comment(row: Sequence[str]) -> bool:
    """A model may be called #1."""
    return bool(row) and row[0].startswith("# " if row[1:] else "#")


def _is_filler(row: Sequence[str], headings: Sequence[str], key: int) -> bool:
    """A blank row, a rule, the end of a code fence, or the header again where files were joined."""
    if row[key].strip(_RULES_AND_BLANKS):
        return row[key].lstrip('\ufeff"').rstrip('"') == headings[key] and bare(row[0]) == bare(headings[0])
    return not "".join(row).strip(_RULES_AND_BLANKS)


def json_values(
    start: str, rest: TextIO, decoder: json.JSONDecoder, longest: int, noun: str
) -> Iterator[tuple[Any, str]]:
    """Each value with its text, whether they follow one another or are the items of an array."""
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
        if not in_array and (fence := _FENCE.match(text, position)):
            position = fence.end()
            continue
        if found.group() == ("]" if in_array else "["):
            position, in_array = position + 1, not in_array
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if text.startswith(("#", "//"), error.pos):
                raise fault(error.pos, "Not valid JSON, which has no comments. Delete this one.") from None
            # The value may only go on past what has been read.
            if len(text) - position > longest:
                limit = f"{longest / 1e6:g} MB"
                raise fault(position, f"Not valid JSON, or one value of over {limit}. Write a {noun} a line.") from None
            if not read_more():
                raise fault(error.pos, f"Not valid JSON: {error.msg}. Fix the line, or export again.") from None
        except ValueError:
            raise fault(position, "A number has too many digits. Put it in quotes.") from None
        except RecursionError:
            raise fault(position, f"It is nested too deep. Write a flat object for each {noun}.") from None
        else:
            yield value, text[found.start() : position]

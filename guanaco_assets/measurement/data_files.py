"""Reads the rows of a user's data file within limits of size: JSON, CSV or Parquet, told apart by their content."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO, TypeVar, cast

from pydantic_core import from_json

from guanaco_assets.errors import RefusedError
from guanaco_assets.rowfiles import KeyColumn, json_values, read_table
from guanaco_assets.submission.reply_options import Json
from guanaco_assets.textfiles import encoding_of
from guanaco_assets.validation import LONE_SURROGATE

Row = TypeVar("Row")
MAX_BYTES = 500_000_000  # Unpacked.
MAX_ROW_CHARACTERS = 10_000_000  # About two million tokens.
MAX_ROWS = 1_000_000
_TOO_LARGE = f"is over the limit of {MAX_BYTES / 1e6:g} MB, unpacked. Take a sample of it."
_TOO_LONG = (
    f"It is over the limit of {MAX_ROW_CHARACTERS / 1e6:g} MB. Shorten it, or check that it ends where it should."
)
_SNIFF_CHARACTERS = 4096
_ABOVE_JSON = re.compile(r"(?:\s*(?:#|//|```).*\n)*+\s*")
_SPREAD_OVER_LINES = re.compile(r"\[|\{[ \t]*\n")
_JSON = re.compile(r'\{|\[\s*[{\["\]]|\[?\s*\Z')


class Table(NamedTuple):
    """How a kind of file is written as a table."""

    key_column: KeyColumn
    needs: str  # The columns that a header must name.
    fields_of: Callable[[Json], Json]  # From the cells that are not empty, by their headings.


class _Form(NamedTuple):
    split: Callable[[], Iterator[tuple[str, Any]]]  # Each row's place and content, from the file's start.
    fields_of: Callable[[Any], Json]
    fix: str


def read_rows(path: Path, read: Callable[[Json], Row], example: str, table: Table | None = None) -> list[Row]:
    """`read` raises a `ValueError` for a row of the wrong form, or a `RefusedError` that has its own fix."""
    rows = []
    with _opened(path) as file:
        try:
            split, fields_of, fix = _form_of(path, file, example, table)
            # Splitting is quick and keeps nothing, so a file that is over a limit is refused before it fills memory.
            for count, (place, _) in enumerate(split(), 1):
                if count > MAX_ROWS:
                    raise RefusedError(
                        f"{place}: The file is over the limit of {MAX_ROWS:,} rows. Take a sample of it."
                    )
            for place, content in split():
                try:
                    rows.append(read(fields_of(content)))
                except RefusedError as error:
                    raise RefusedError(f"{place}: {error}") from None
                except ValueError as fault:
                    raise RefusedError(f"{place}: {fault} {fix}".rstrip()) from None
        except RefusedError as error:
            raise RefusedError(f"{path}, {error}") from None
    if not rows:
        raise RefusedError(f"{path} is empty. {fix or 'Add a row for each case.'}")
    return rows


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as opened:
            # A pipe cannot be read twice.
            file: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read(MAX_BYTES + 1))
            if _start_of(file).startswith(b"\x1f\x8b"):
                file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            file.seek(MAX_BYTES)
            if file.read(1):
                raise RefusedError(f"{path} {_TOO_LARGE}")
            file.seek(0)
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RefusedError(f"{path} cannot be unpacked ({error}). Copy or compress it again.") from None
    except UnicodeError:
        raise RefusedError(f"{path} is not the text that its first bytes promise. Save it as UTF-8.") from None
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _start_of(file: IO[bytes]) -> bytes:
    start = file.read(4)
    file.seek(0)
    return start


def _form_of(path: Path, file: IO[bytes], example: str, table: Table | None) -> _Form:
    if table and _start_of(file) == b"PAR1":
        return _parquet_form(path, table)
    text = io.TextIOWrapper(file, encoding_of(_start_of(file)), errors="surrogateescape")
    start = text.read(_SNIFF_CHARACTERS).lstrip("\ufeff")
    if "\0" in start:
        forms = "JSON Lines or CSV" if table else "JSON Lines"
        raise RefusedError(f"line 1: This is not a text file. Check the path, or export it as {forms} in UTF-8.")
    start = _ABOVE_JSON.sub("", start, count=1)
    if table and not _JSON.match(start) and not {".json", ".jsonl"} & set(path.suffixes[-2:]):
        # With one column, only the name says whether a comma is part of a cell.
        separators = "\t,;|" if ".tsv" in path.suffixes else ",\t;|"
        return _Form(partial(_table_rows, text, table, separators), partial(_table_fields, table), "")
    if _SPREAD_OVER_LINES.match(start):
        return _Form(partial(_json_items, text), _json_fields, f"Write one array of JSON objects, each like {example}")
    return _Form(partial(_json_lines, text), _json_fields, f"Write one JSON object on each line, like {example}")


def _parquet_form(path: Path, table: Table) -> _Form:
    from guanaco_assets.measurement.parquet import parquet_rows, row_sizes  # Brings DuckDB.

    total = 0
    for number, size in enumerate(islice(row_sizes(path), MAX_ROWS + 1), 1):
        if size > MAX_ROW_CHARACTERS:
            raise RefusedError(f"row {number}: {_TOO_LONG}")
        if (total := total + size) > MAX_BYTES:
            raise RefusedError(f"row {number}: The file {_TOO_LARGE}")
    return _Form(lambda: ((f"row {n}", cells) for n, cells in enumerate(parquet_rows(path), 1)), table.fields_of, "")


class _Lines:
    """A text's lines from its start. Those since `size` was last cleared may be as long as one row, together."""

    def __init__(self, text: TextIO) -> None:
        text.seek(0)
        self._text, self.size, self.number = text, 0, 0

    def __iter__(self) -> Iterator[str]:
        while line := self._text.readline(MAX_ROW_CHARACTERS + 1):
            self.number += 1
            self.size += len(line)
            if self.size > MAX_ROW_CHARACTERS:
                raise RefusedError(f"line {self.number}: {_TOO_LONG}")
            yield line


def _json_lines(text: TextIO) -> Iterator[tuple[str, str]]:
    lines = _Lines(text)
    for line in lines:
        # Files joined with `cat` keep their byte-order marks, and what is copied from a web page has a code fence.
        if (line := line.removeprefix("\ufeff").strip()) and not (line.startswith("```") and "{" not in line):
            lines.size = 0
            yield f"line {lines.number}", line


def _json_items(text: TextIO) -> Iterator[tuple[str, str]]:
    text.seek(0)
    for number, (_, item) in enumerate(json_values("", text, json.JSONDecoder(), MAX_ROW_CHARACTERS, "case"), 1):
        if len(item) > MAX_ROW_CHARACTERS:
            raise RefusedError(f"item {number}: {_TOO_LONG}")
        yield f"item {number}", item


def _json_fields(text: str) -> Json:
    _require_utf8(text)
    try:
        fields = from_json(text)
    except ValueError as error:
        if text.startswith(("#", "//")):
            raise ValueError("JSON has no comments, so delete this line.") from None
        raise ValueError(f"not valid JSON ({str(error).replace('line 1 column', 'column')}).") from None
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object.")
    return fields


def _table_rows(text: TextIO, table: Table, separators: str) -> Iterator[tuple[str, tuple[list[str], list[str]]]]:
    lines = _Lines(text)
    headings, rows = read_table(iter(lines), table.key_column, table.needs, separators)
    headings = [heading if heading.strip() else f"column {number}" for number, heading in enumerate(headings, 1)]
    for place, row in rows:
        lines.size = 0
        yield place, (headings, row)


def _table_fields(table: Table, row: tuple[Sequence[str], Sequence[str]]) -> Json:
    _require_utf8("".join(row[1]))
    return table.fields_of({heading: cell for heading, cell in zip(*row, strict=False) if cell.strip()})


def _require_utf8(text: str) -> None:
    if "\0" in text or (not text.isascii() and LONE_SURROGATE.search(text)):
        raise RefusedError("the text is not UTF-8. Save the file as UTF-8.")

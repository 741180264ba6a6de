"""Reads text files as people's editors save them, and keeps a spreadsheet from running a cell as a formula."""

import codecs
import re
from functools import lru_cache
from pathlib import Path

from guanaco_assets.errors import RefusedError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_FENCE = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


def encoding_of(start: bytes) -> str:
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """The file's text, with no byte-order mark and with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise RefusedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if max_bytes is not None and len(data) > max_bytes:
        raise RefusedError(f"{path} is over the limit of {max_bytes / 1e6:g} MB. Is it the right file?")
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise RefusedError(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@lru_cache(maxsize=1000)
def bare(word: str) -> str:
    """`Model A`, `model_a` and `modelA` are one word."""
    return re.sub(r"[\W_]", "", word.lower())


def without_code_fence(text: str) -> str:
    """A chat assistant or a web page wraps what was copied from it in one. The lines keep their numbers."""
    return _CODE_FENCE.sub(r"\1\2", text)


# Some spreadsheets begin a cell at a semicolon, and some take the full-width signs too.
_FORMULA = r"""'*[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]"""
_BEFORE_A_FORMULA = re.compile(f"(^|;)(?={_FORMULA})")
_GUARD = re.compile(f"(^|;)'(?={_FORMULA})")


def inert(cell: object) -> object:
    return _BEFORE_A_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def as_written(cell: str) -> str:
    """Undoes `inert`."""
    return _GUARD.sub(r"\1", cell) if "'" in cell else cell

"""Writes Markdown in which any text stays text, in CommonMark and on GitHub.

GitHub finds mentions, links and emoji even after a backslash, so whatever is not a plain word goes into a code span.
"""

import re
import string
from collections.abc import Iterable, Sequence

from guanaco_assets.redaction import printable

_WORD = re.compile(r"`guanaco [\w -]+`[.,]?(?!\S)|\S+")
_PLAIN = re.compile(r"\(?[+-]?[^\W_]+(?:(?:[-_,/'=]|\.(?=\d))[^\W_]+)*%?\)?[.,:;]?")
_OPENS_A_LIST = re.compile(r"^(\d+)([.)])(?= |$)")
_ISSUE = re.compile(r"\bgh-\d", re.IGNORECASE)


def inline(text: str) -> str:
    """On one line."""
    return _OPENS_A_LIST.sub(r"\1\\\2", " ".join(map(_word, _WORD.findall(printable(text)))))


def _word(word: str) -> str:
    if word.startswith("`guanaco ") or (_PLAIN.fullmatch(word) and not _ISSUE.search(word)):
        return word
    if len(word) == 1 and word != "|":
        return f"\\{word}" if word in string.punctuation else word
    code, after = (word[:-1], word[-1]) if word[-1] in ".,:;" else (word, "")
    ticks, space = _ticks(code, 1), " " * ("`" in code)
    return f"{ticks}{space}{code}{space}{ticks}{after}"


def block(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{printable(text)}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The head, and then each row."""

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(inline(cell).replace("|", "\\|") for cell in cells) + " |"

    return [f"{line(headings)}\n{'|---' * len(headings)}|", *map(line, rows)]

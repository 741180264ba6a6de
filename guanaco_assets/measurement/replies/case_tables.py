"""Which columns of a table of conversations hold what, and the fields that a row's cells make."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.data_files import Table
from guanaco_assets.measurement.replies.case_forms import FIELDS, QUESTIONS
from guanaco_assets.submission.expected import KINDS
from guanaco_assets.submission.reply_options import Json
from guanaco_assets.textfiles import bare

_NAMES = {bare(name): name for name in FIELDS}
_SEPARATOR = re.compile(r"[,\t;|#]")
_NESTED = re.compile(r"\s*[\[{]")
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']""")
_TEXT_OR_MESSAGES = ("prompt", "completion", "input")
_STRUCTURED = (
    *("messages", "conversations", "conversation", "chat_history", "history"),
    *("tool_choice", "response_format", "chat_template_kwargs"),
)


@lru_cache(maxsize=1000)
def _name_of(heading: str) -> str:
    """A heading that holds a separator was split at the wrong one, or is a title."""
    return heading if _SEPARATOR.search(heading) else _NAMES.get(bare(heading), heading.strip())


def _question_column(headings: Sequence[str]) -> int | None:
    if headings and headings[0].startswith("# "):
        return None  # A comment about the columns.
    names = [_name_of(heading) for heading in headings]
    question = next((name for name in QUESTIONS if name in names), None)
    if question and (twice := sorted(name for name in FIELDS if names.count(name) > 1)):
        raise RefusedError(f"Two columns are called {twice[0]}. Keep one.")
    return names.index(question) if question else None


def _fields_of(cells: Json) -> Json:
    fields = {_name_of(heading): cell for heading, cell in cells.items()}
    for name, cell in fields.items():
        if isinstance(cell, str) and _NESTED.match(cell):
            fields[name] = _unpacked(name, cell)
    return fields


def _unpacked(name: str, cell: str) -> Any:
    """A cell holds a list or a mapping as JSON, but a prompt or an answer may well be a text that is JSON."""
    if name in _STRUCTURED or (name in _TEXT_OR_MESSAGES and _MESSAGES.match(cell)):
        try:
            return from_json(cell)
        except ValueError as error:
            raise RefusedError(f"{name}: not valid JSON ({error}). Write the cell as JSON, in double quotes.") from None
    if name == "expected":
        with suppress(ValueError):
            if isinstance(given := from_json(cell), dict) and given.keys() & KINDS.keys():
                return given
    return cell


TABLE = Table(_question_column, "a prompt column, like id,prompt,expected", _fields_of)

"""Reads a JSON Lines file, or a JSON array, into models, naming the place of the first fault."""

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from guanaco_assets.errors import RefusedError
from guanaco_assets.textfiles import read_text, without_code_fence
from guanaco_assets.validation import problems

Row = TypeVar("Row", bound=BaseModel)


def read_json_lines(path: Path, model_for: Callable[[Mapping[str, Any]], type[Row]], example: str) -> list[Row]:
    """`model_for` chooses each line's model from its fields."""
    fix = f"Write one JSON object on each line, like {example}"
    text, rows = without_code_fence(read_text(path)), []
    is_array = text.lstrip().startswith("[")
    if is_array:
        fix = f"Write one array of JSON objects, each like {example}"
    try:
        # Not splitlines(): it also splits at characters that JSON allows inside a string.
        lines = [to_json(item).decode() for item in from_json(text)] if is_array else text.split("\n")
    except ValueError as fault:
        raise RefusedError(f"{path}: not valid JSON ({fault}). {fix}") from None
    for number, line in enumerate(lines, start=1):
        # Files joined with `cat` keep their byte-order marks.
        if line := line.removeprefix("\ufeff").strip():
            try:
                rows.append(_parse(line, model_for))
            except ValueError as fault:
                raise RefusedError(f"{path}, {'item' if is_array else 'line'} {number}: {fault} {fix}") from None
    if not rows:
        raise RefusedError(f"{path} is empty. {fix}")
    return rows


def _parse(line: str, model_for: Callable[[Mapping[str, Any]], type[Row]]) -> Row:
    if line.startswith(("#", "//")):
        raise ValueError("JSON has no comments, so delete this line.")
    try:
        fields = from_json(line)
    except ValueError as error:
        raise ValueError(f"not valid JSON ({str(error).replace('line 1 column', 'column')}).") from None
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object.")
    model = model_for(fields)
    # Other keys are welcome, but a misspelt optional one would be dropped without a word.
    absent = model.model_fields.keys() - fields.keys() - {"id"}  # A file's own `ID` is no misspelling.
    for key in sorted(fields.keys() - model.model_fields.keys() - {"content"}):  # Nor is that one of `context`.
        if meant := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.82):
            raise ValueError(f"unknown key {key!r}. Did you mean {meant[0]}?")
    try:
        return model.model_validate_json(line)
    except ValidationError as error:
        raise ValueError(" ".join(problems(error, model)[:3])) from None

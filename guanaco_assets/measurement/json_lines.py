"""Reads a JSON Lines file, or a JSON array, into models, naming the place of the first fault."""

import difflib
from collections.abc import Callable, Collection, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from guanaco_assets.measurement.data_files import read_rows
from guanaco_assets.validation import problems

Row = TypeVar("Row", bound=BaseModel)
_NO_MISSPELLING = ("content",)  # Of `context`.
_LABELS = {"id", "category"}  # A file may well have its own `ID` or `categories`, and no result rests on these.
_A_WORD = 3  # As `sub` in `subcategory`, or `_id`.


def read_json_lines(path: Path, model_for: Callable[[Mapping[str, Any]], type[Row]], example: str) -> list[Row]:
    """`model_for` chooses each line's model from its fields."""

    def read(fields: dict[str, Any]) -> Row:
        model = model_for(fields)
        refuse_misspelling(fields, keys_of(model))
        return validated(model, fields)

    return read_rows(path, read, example)


def validated(model: type[Row], fields: Mapping[str, Any]) -> Row:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise ValueError(" ".join(problems(error, model)[:3])) from None


@cache
def keys_of(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(model.model_fields)


def refuse_misspelling(given: Collection[str], known: frozenset[str]) -> None:
    """Other keys are welcome, but a misspelt optional one would go unused."""
    for key in given:
        if key not in known and (meant := _meant_by(key, known)) and meant not in given:
            raise ValueError(f"unknown key {key!r}. Did you mean {meant}?")


@lru_cache(maxsize=1000)
def _meant_by(key: str, known: frozenset[str]) -> str | None:
    if (word := key.lower()) in _NO_MISSPELLING:
        return None
    # A longer name that is built on a known one is no misspelling.
    names = [name for name in sorted(known - _LABELS) if not (name in word and len(word) - len(name) >= _A_WORD)]
    swapped = [name for name in names if len(name) == len(word) and name[0] == word[0] and sorted(name) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, names, n=1, cutoff=0.82)), None)

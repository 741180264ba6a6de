"""Checks that several kinds of input share, and pydantic's findings as lines that a person can act on."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

Value = TypeVar("Value")

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
HALF_A_CHARACTER = "holds half of a Unicode character (a lone surrogate); remove it"
_LONGEST_QUOTE = 60
_CHAT_ROUTE = "/chat/completions"
# Pydantic's own words for these name Python's types.
_PLAIN_WORDS = {
    "bool_parsing": "should be true or false",
    "finite_number": "should be a finite number",
    "float_parsing": "should be a number, like 0.5",
    "float_type": "should be a number",
    "int_from_float": "should be a whole number",
    "int_parsing": "should be a whole number",
    "int_parsing_size": "is too large",
    "int_type": "should be a whole number",
    "missing": "is required",
    "model_type": "should be a mapping of keys to values",
    "string_too_short": "should not be empty",
    "string_type": "should be text, in quotes",
    "string_unicode": HALF_A_CHARACTER,
    "tuple_type": "should be a list",
}
# Other tools' names, where spelling alone would suggest the wrong key or none.
_KNOWN_AS = {
    "max_new_tokens": "max_output_tokens",
    "max_tokens": "max_output_tokens",
    "model": "model_repo",
    "n": "best_of",
    "stop": "stopping_words",
}


def nearest(word: str, known: Iterable[str]) -> str | None:
    word, names = word[:_LONGEST_QUOTE].lower(), list(known)
    if _KNOWN_AS.get(word) in names:
        return _KNOWN_AS[word]
    return next(iter(difflib.get_close_matches(word, names, n=1, cutoff=0.5)), None)


def no_boolean(value: Value) -> Value:
    """Pydantic would read true as the number 1."""
    if isinstance(value, bool):
        raise ValueError("should not be true or false")
    return value


def server_address(url: str, key_goes_in: str) -> str:
    """The address of an OpenAI-compatible server, in one spelling for all that lead to the same routes."""
    try:
        parts = urlsplit(url)
        valid = re.fullmatch(r"https?://[^\s/@?#]+([/?][^\s#]*)?", url) and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"should look like http://host:8000 or https://host/path, with any key in {key_goes_in}")
    path = api_path(parts.path)
    # Routes at a host's very root can be told from a bare host only by naming one.
    return parts._replace(path={"/v1": "", "": _CHAT_ROUTE}.get(path, path)).geturl()


def api_path(path: str) -> str:
    """Where a server's routes lie, given its URL's path: `/v1` for a bare host, and otherwise that path."""
    return (path.rstrip("/") or "/v1").removesuffix(_CHAT_ROUTE)


def fits_a_header(secret: str) -> bool:
    return re.fullmatch(r"[!-~]*", secret) is not None


def deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(deeper_than(child, depth - 1) for child in children)


def problems(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """One line for each fault. What was given for a text is never repeated, since it may be a secret."""
    lines = []
    for found in error.errors():
        path = [str(part)[:_LONGEST_QUOTE] for part in found["loc"]]
        message = _unknown_key(path, model) if found["type"] == "extra_forbidden" else wrong_value(found)
        lines.append(f"{'.'.join(path)}: {message}" if path else message)
    return lines


def wrong_value(found: Mapping[str, Any]) -> str:
    if plain := _PLAIN_WORDS.get(found["type"]):
        return f"{plain}."
    message = re.sub(r"^(Value error,|Input|String|List) | after validation", "", found["msg"]).rstrip(".")
    out_of_range = found["type"].startswith(("greater_than", "less_than"))
    return f"{message}, not {str(found['input'])[:_LONGEST_QUOTE]}." if out_of_range else f"{message}."


def _unknown_key(path: list[str], top: type[BaseModel]) -> str:
    *parents, key = path
    model = top
    for parent in parents:
        model = _sections(model).get(parent, model)
    if parents and key in top.model_fields:
        return "belongs at the top level."
    for name, section in _sections(top).items():
        if key in section.model_fields:
            return f"belongs under {name}."
    if guess := nearest(key, model.model_fields):
        return f"unknown key. Did you mean {guess}?"
    return f"unknown key. The keys are {', '.join(model.model_fields)}."


def _sections(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    return {
        name: option
        for name, field in model.model_fields.items()
        for option in (field.annotation, *get_args(field.annotation))
        if isinstance(option, type) and issubclass(option, BaseModel)
    }


def absolute(path: str | Path) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError:
        raise ValueError("starts with an unknown user's ~, or is a loop of links; write the whole path") from None


AbsolutePath = Annotated[Path, AfterValidator(absolute)]
Price = Annotated[float, BeforeValidator(no_boolean), Field(gt=0, le=1e12)]
Share = Annotated[float, Field(gt=0, lt=1)]

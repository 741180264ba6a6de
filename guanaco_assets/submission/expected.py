"""A conversation's `expected`: the forms that it may take, and whether a reply meets it."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from guanaco_assets.submission.reply import Reply
from guanaco_assets.validation import nearest

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_REGEX_SECONDS = 2
_QUOTED = 120
_NOTHING = object()  # JSON's null is a value.
_FENCED = re.compile(r"```(?:[\w-]*[ \t]*\n|json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
# A hyphen after a word or a number joins the two, as in "3-4", and is no sign.
_NUMBER = re.compile(rf"((?<![\w)])[-\u2212\u2013][$€£]?)?({_DIGITS})([eE][-+]?\d+)?(?:/(\d+)(?![\d.]\d))?")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
# LaTeX's thousands and fractions, and the power of a unit, as in cm^2.
_AS_PLAIN_NUMBERS = (
    (re.compile(r"\{,\}|,\\!|(?<=\d)\\,(?=\d{3})"), ","),
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(r"(?<=[A-Za-z}])\^(?:\d+|\{-?\d+\})"), ""),
)


class Expected(NamedTuple):
    kind: str
    value: Any  # As JSON.

    def miss(self, reply: Reply) -> str | None:
        """What was expected and is not there. None if the reply is right."""
        return KINDS[self.kind].miss(self.value, reply)


def read_expected(given: Any) -> Expected | None:
    """None if nothing is expected. A fault is a `ValueError` that gives the fix."""
    match given:
        case None:
            return None
        case str():
            return Expected("equals", given) if given.strip() else None
        case bool():
            return Expected("equals", json.dumps(given))
        case int() | float():
            return read_expected({"number": given})
        case dict():
            return _from_mapping({key: value for key, value in given.items() if value is not None})
    raise ValueError(f"should be a text, or a mapping with one of {', '.join(KINDS)}")


def _from_mapping(given: dict[str, Any]) -> Expected | None:
    if not given:
        return None
    if "number" in given:
        given["number"] = [given["number"], given.pop("tolerance", 0)]
    if unknown := [key for key in given if key not in KINDS]:
        guess = nearest(unknown[0], list(KINDS))
        fix = f"Did you mean {guess}?" if guess else 'For fields that the reply must have, write {"json": {…}}'
        raise ValueError(f"has the key {_quoted(unknown[0])}, and should have one of {', '.join(KINDS)}. {fix}")
    if len(given) > 1:
        raise ValueError(f"has {' and '.join(given)}, and should have only one of them")
    [(kind, value)] = given.items()
    try:
        return Expected(kind, KINDS[kind].read(value))
    except ValueError as fault:
        raise ValueError(f"{kind}: {fault}") from None


def _quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=lambda _: None)
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"


def _plain(text: str) -> str:
    """Without letter case, or any difference in white space."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _unstopped(text: str) -> str:
    return _plain(text).removesuffix(".").removesuffix("。").rstrip()


def _read_text(given: Any) -> str:
    if isinstance(given, list | dict):
        raise ValueError("should be a text")
    return given if isinstance(given, str) else json.dumps(given)


def _miss_equals(text: str, reply: Reply) -> str | None:
    if _unstopped(text) == _unstopped(reply.text) and (reply.text or not reply.tool_calls):
        return None
    written = _json_in(reply) if text.lstrip().startswith(("{", "[")) else ()
    if any(not (_mismatch(_parsed(text), one) or _mismatch(one, _parsed(text))) for one in written):
        return None
    return f"Expected {_quoted(text)}."


def _read_contains(given: Any) -> list[str]:
    texts = [_read_text(one) for one in (given if isinstance(given, list) else [given])]
    if not (texts and all(text.strip() for text in texts)):
        raise ValueError("is empty, so any reply would be right. Give a text, or a list of texts")
    return texts


def _miss_contains(texts: list[str], reply: Reply) -> str | None:
    written = _plain(reply.text)

    def is_there(text: str) -> bool:
        whole, bare = _plain(text), _unstopped(text)
        # Without its full stop it must still end there, or "A." would be found in "answer".
        return whole in written or bool(bare and bare != whole and re.search(rf"{re.escape(bare)}(?!\w)", written))

    absent = (text for text in texts if not is_there(text))
    return next((f"Expected it to contain {_quoted(text)}." for text in absent), None)


def _read_regex(given: Any) -> str:
    import regex  # Unlike `re`, it has a time limit.

    if not (given and isinstance(given, str)):
        raise ValueError("should be a regular expression, as a text")
    try:
        regex.compile(given)
    except (regex.error, RecursionError) as fault:
        raise ValueError(f"is no regular expression ({fault}). In JSON, write each backslash twice") from None
    return given


def _miss_regex(pattern: str, reply: Reply) -> str | None:
    import regex

    try:
        found = regex.search(pattern, reply.text, timeout=_REGEX_SECONDS)
    except TimeoutError:
        raise ValueError(f"its regex took over {_REGEX_SECONDS} s on the reply. Simplify it") from None
    return None if found else f"Expected a match for {_quoted(pattern)}."


def _value_of(found: re.Match[str]) -> float:
    sign, digits, exponent, divisor = found.groups("")
    return (-1 if sign else 1) * float(digits.replace(",", "") + exponent) / (float(divisor or 1) or math.nan)


def _read_number(given: list[Any]) -> list[float]:
    found = [_NUMBER.fullmatch(str(one).strip()) for one in given]
    numbers = [_value_of(one) if one else math.nan for one in found]
    if not all(map(math.isfinite, numbers)) or numbers[1] < 0:
        raise ValueError('should be a number, as in {"number": 3.14, "tolerance": 0.01}')
    return numbers


def _miss_number(wanted: list[float], reply: Reply) -> str | None:
    number, tolerance = wanted
    text = reply.text
    for written, plain in _AS_PLAIN_NUMBERS:
        text = written.sub(plain, text)
    answer = (_BOXED.findall(text) or [text])[-1]
    found = [_value_of(one) for one in _NUMBER.finditer(answer)]
    if found and math.isclose(found[-1], number, rel_tol=1e-15, abs_tol=tolerance * (1 + 1e-9)):
        return None
    has = f"its last number is {found[-1]:.15g}" if found else "it has no number"
    return f"Expected {number:.15g}, and {has}."


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return _NOTHING


def _json_in(reply: Reply) -> Iterator[Any]:
    """The reply as JSON, or else the last of its code fences that is, with objects and lists first. None, or one."""
    values = (_parsed(text) for text in (reply.text, *reversed(_FENCED.findall(reply.text))))
    yield from sorted((one for one in values if one is not _NOTHING), key=lambda one: not isinstance(one, dict | list))[
        :1
    ]


def _mismatch(wanted: Any, found: Any, path: str = "") -> str | None:
    """An object may have more fields than are wanted, at any depth."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        pairs = ((key, one, found.get(key, _NOTHING)) for key, one in wanted.items())
    elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        pairs = ((place, one, found[place]) for place, one in enumerate(wanted))
    elif wanted == found and isinstance(wanted, bool) == isinstance(found, bool):
        return None
    else:
        has = "missing" if found is _NOTHING else _quoted(found)
        return f"Expected {f'{path[1:]} to be ' if path else ''}{_quoted(wanted)}, and it is {has}."
    return next(filter(None, (_mismatch(one, other, f"{path}.{key}") for key, one, other in pairs)), None)


def _read_json(given: Any) -> Any:
    """Training data often has JSON as a text."""
    if isinstance(given, str) and not isinstance(given := _parsed(given), dict | list):
        raise ValueError('should be the fields that must match, like {"city": "Oslo"}')
    return given


def _miss_json(wanted: Any, reply: Reply) -> str | None:
    return next((_mismatch(wanted, one) for one in _json_in(reply)), f"Expected JSON with {_quoted(wanted)}.")


@lru_cache(maxsize=1024)
def _validator(schema: str) -> "Validator":
    from jsonschema.validators import validator_for  # It is slow to import.
    from referencing import Registry

    kind = validator_for(rules := json.loads(schema))
    kind.check_schema(rules)
    return kind(rules, registry=Registry())  # This one fetches no $ref.


def _read_schema(given: Any) -> str:
    match rules := _parsed(given) if isinstance(given, str) else given:
        case {"schema": dict(inner)}:  # As OpenAI's `response_format` wraps it.
            rules = inner
    try:
        keywords = _validator(schema := json.dumps(rules)).VALIDATORS
    except Exception as error:  # A schema can make the library raise nearly anything.
        raise ValueError(f"is no JSON schema ({str(getattr(error, 'message', error))[:_QUOTED]})") from None
    if not (isinstance(rules, dict) and rules.keys() & keywords.keys()):
        raise ValueError(
            'has no rule, so any JSON would be right. Write it like {"type": "object", "required": ["name"]}'
        )
    return schema


def _miss_schema(schema: str, reply: Reply) -> str | None:
    for found in _json_in(reply):
        try:
            error = next(iter(_validator(schema).iter_errors(found)), None)
        except RecursionError:
            break
        except Exception as fault:
            raise ValueError(f"its json_schema cannot be used ({str(fault)[:_QUOTED]})") from None
        return error and f"Expected JSON that fits the schema: at {error.json_path}, {error.message[:_QUOTED]}."
    return "Expected JSON that fits the schema."


def _read_call(given: Any) -> dict[str, Any]:
    match given:
        case str(name) if name:
            return {"name": name, "arguments": {}}
        case {"function": dict(function)}:
            return _read_call(function)
        case {"name": str(name)} if given.keys() <= {"name", "arguments", "id", "type"}:
            arguments = given.get("arguments") or {}
            if isinstance(arguments := _parsed(arguments) if isinstance(arguments, str) else arguments, dict):
                return {"name": name, "arguments": arguments}
    raise ValueError('should be like {"name": "weather", "arguments": {"city": "Oslo"}}')


def _miss_call(wanted: dict[str, Any], reply: Reply) -> str | None:
    name = wanted["name"]
    calls = [_parsed(call.arguments or "{}") for call in reply.tool_calls if call.name == name]
    misses = [_mismatch(wanted["arguments"], arguments, ".arguments") for arguments in calls]
    if not misses:
        return f"Expected a call of {name} with {_quoted(wanted['arguments'])}."
    return misses[0] if all(misses) else None


class _Kind(NamedTuple):
    read: Callable[[Any], Any]
    miss: Callable[[Any, Reply], str | None]


KINDS = {
    "equals": _Kind(_read_text, _miss_equals),
    "contains": _Kind(_read_contains, _miss_contains),
    "regex": _Kind(_read_regex, _miss_regex),
    "number": _Kind(_read_number, _miss_number),
    "json": _Kind(_read_json, _miss_json),
    "json_schema": _Kind(_read_schema, _miss_schema),
    "tool_call": _Kind(_read_call, _miss_call),
}

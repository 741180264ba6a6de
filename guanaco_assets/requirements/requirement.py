"""Reads a requirement, and says if a record meets it."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import figure, rounded
from guanaco_assets.redaction import printable
from guanaco_assets.requirements.names import CHECKS, EVALUATIONS, nearest_name, opponent_in, source_of
from guanaco_assets.submission.record import Measured
from guanaco_assets.validation import nearest

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(r"([^<>=!]*)([<>=!]*)(.*)", re.DOTALL)
_EXAMPLE = "family_friendly_score>=0.9"
_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class Requirement:
    """A check's name, or a field of the record with a comparison and a number."""

    name: str
    source: str  # The asset that gives it a value.
    comparison: str = ""
    number: float = 0

    @property
    def opponent(self) -> str | None:
        return opponent_in(self.name)

    def __str__(self) -> str:
        return f"{self.name}{self.comparison}{self.number:.15g}" if self.comparison else self.name


@dataclass(frozen=True)
class Shortfall:
    requirement: Requirement
    value: float | None
    missed: bool  # False while its measurement is still due.
    detail: str

    def __str__(self) -> str:
        return f"{self.requirement} ({self.detail})"


def parse_requirements(texts: Iterable[str]) -> tuple[Requirement, ...]:
    """Each text holds one, or several with commas or line breaks between them."""
    parts = [part.strip() for text in texts for part in re.split(r"[,\n]", text)]
    return tuple(dict.fromkeys(_parse(part) for part in parts if part))


def require_known_evaluations(requirements: Iterable[Requirement], known: Collection[str], where: str) -> None:
    """The names of a team's evaluations are known only once its definitions are loaded. Their keys never are."""
    for one in requirements:
        if one.name.startswith(f"{EVALUATIONS}.") and one.source not in known:
            guess = nearest(one.source, known)
            hint = f"Did you mean {guess}?" if guess else f"There are: {', '.join(sorted(known))}."
            hint = hint if known else "Set GUANACO_DEFINITIONS to the file that defines it."
            raise RefusedError(f"{where}: there is no evaluation named {one.source}. {hint}")


def shortfalls(requirements: Iterable[Requirement], record: Measured, due: Collection[str] = ()) -> list[Shortfall]:
    """Those that the record does not meet. One with no value is missed, unless its source is among the `due`."""
    found = []
    for one in requirements:
        value = _look_up(record, one.name if one.comparison else CHECKS[one.name].field)
        if value is None:
            waiting = one.source in due
            found.append(Shortfall(one, None, not waiting, "not measured yet" if waiting else _absence(one, record)))
        elif not one.comparison and not value:
            reason = _look_up(record, CHECKS[one.name].field.replace(".passed", ".reason")) or "it failed"
            found.append(Shortfall(one, None, True, reason.rstrip(".")))
        elif one.comparison and not _COMPARISONS[one.comparison](value, one.number):
            # Rounding must not make a figure look as if it were enough.
            shown = repr(value) if _COMPARISONS[one.comparison](rounded(value), one.number) else figure(value)
            found.append(Shortfall(one, value, True, f"it has {shown}"))
    return found


def _parse(text: str) -> Requirement:
    form = _FORM.fullmatch(text)
    assert form
    name, comparison, number = (part.strip() for part in form.groups())

    def refusal(fault: str) -> RefusedError:
        return RefusedError(f"`{printable(text[:_LONGEST_QUOTE])}` {printable(fault)}")

    if name in CHECKS:
        if comparison:
            raise refusal(f"compares a check. Write just {name}.")
        return Requirement(name, CHECKS[name].source)
    if not (source := source_of(name)):
        if guess := nearest_name(name):
            hint = "Put commas between requirements." if " " in name else f"The nearest is {guess[:_LONGEST_QUOTE]}."
        else:
            hint = f"Write one of {', '.join(CHECKS)}, or a comparison such as {_EXAMPLE}."
        raise refusal(f"names no check, and no number of the record. {hint}")
    if not comparison:
        raise refusal(f"needs a comparison and a number. In a shell, put it in quotes: '{_EXAMPLE}'.")
    if comparison not in _COMPARISONS:
        raise refusal(f"has no such comparison as {comparison[:3]}. Use one of {' '.join(_COMPARISONS)}.")
    try:
        limit = float(number)
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise refusal(f"should end in a plain number, as in {_EXAMPLE}. Put commas between requirements.")
    return Requirement(name, source, comparison, limit)


def _look_up(values: Any, field: str) -> Any:
    """A key may itself hold dots, as a team's `p99.9` does."""
    if isinstance(values, BaseModel):
        values = vars(values)
    elif isinstance(values, list):
        values = {str(place): one for place, one in enumerate(values)}
    if not isinstance(values, Mapping):
        return None
    if field in values:
        return values[field]
    inner = (_look_up(values[key], field[len(key) + 1 :]) for key in values if field.startswith(f"{key}."))
    return next((one for one in inner if one is not None), None)


def _absence(one: Requirement, record: Measured) -> str:
    """It names no error, since those are for the model's owner alone."""
    numbers = record.evaluations.get(one.source) if one.name.startswith(f"{EVALUATIONS}.") else None
    if numbers and one.name.split(".", 2)[2] not in numbers:
        return f"it has no value: {one.source} gave only {', '.join(numbers)}"
    return f"it has no value: {one.source} failed" if one.source in record.measurement_errors else "it has no value"

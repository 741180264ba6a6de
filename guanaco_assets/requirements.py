"""What a model must meet, in `guanaco run --require` and `GUANACO_REQUIRE`, as pure functions of its record."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import figure, rounded
from guanaco_assets.redaction import printable
from guanaco_assets.submission.fields import ANY_KEY, ANY_PLACE, MadeBy, numbers_in
from guanaco_assets.submission.record import Costs, Measured, Rated
from guanaco_assets.validation import nearest

# Stand-ins for an asset: what is known once a model is deployed, and what comes from votes.
DEPLOYMENT, ARENA = "the deployment", "the arena"
EVALUATIONS = "evaluations"
JUDGED_BATTLES = "judged_battles"


class Check(NamedTuple):
    field: str  # Of the record. The check has passed if this has a true value.
    source: str


CHECKS = {
    "weights_valid": Check("weights.model", DEPLOYMENT),  # Only valid weights are stored.
    "stress_passed": Check("stress.passed", DEPLOYMENT),
    "coherent": Check("coherence.passed", "coherence"),
}


def _made_by(field: FieldInfo) -> str:
    return next((mark.asset for mark in field.metadata if isinstance(mark, MadeBy)), DEPLOYMENT)


# The path of each of the record's numbers, and its source. A team's evaluations are known only by their form.
NUMBERS = {
    **{path: _made_by(Measured.model_fields[path[0]]) for path in numbers_in(Measured) if path[0] != EVALUATIONS},
    **dict.fromkeys(numbers_in(Rated), ARENA),
}
COSTS = {".".join(path) for path in NUMBERS if path[0] == "capacity" and path[-1] in Costs.model_fields}


def source_of(field: str) -> str | None:
    """None if the record has no such number. A team's evaluation is the source of whatever keys it returns."""
    match field.split("."):
        case ["evaluations", name, key, *_] if name and key:
            return name
    if opponent_in(field):
        return JUDGED_BATTLES
    return next((source for source, name in _spelt_like(field) if name == field), None)


def opponent_in(field: str) -> str | None:
    """The model that `judged.OPPONENT.low` names. Its name may hold dots."""
    match field.split("."):
        case ["judged", *name, number] if ("judged", ANY_KEY, number) in NUMBERS:
            return ".".join(name) or None
    return None


def nearest_name(name: str) -> str | None:
    _, *rest = name.split(".")
    own = ".".join([EVALUATIONS, *rest, *["NAME", "KEY"][len(rest) :]])
    known = [*CHECKS, own, *(spelt for _, spelt in _spelt_like(name))]
    ending = [one for one in known if one.endswith(f".{name}")]
    return ending[0] if ending else nearest(name, [one for one in known if one != name])


def _spelt_like(field: str) -> Iterator[tuple[str, str]]:
    """Each number's source and name, with this field's own parts wherever any key or any place may stand."""
    given = dict(enumerate(field.split(".")))
    for path, source in NUMBERS.items():
        yield source, ".".join(_filled(part, given.get(at, "")) for at, part in enumerate(path))


def _filled(part: str, given: str) -> str:
    if part == ANY_PLACE:
        return given if given.isascii() and given.isdecimal() else "0"
    return (given or "NAME") if part == ANY_KEY else part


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
        counted = record.correctness if one.name.startswith("correctness.") else record.judged.get(one.opponent or "")
        if counted and counted.blocked and one.name != "correctness.unanswered":
            found.append(Shortfall(one, None, one.source not in due, counted.blocked.rstrip(".")))
        elif value is None:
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
    if stale := record.stale.get(one.source):
        return f"its {one.source} is stale. {stale.reason.rstrip('.')}"
    numbers = record.evaluations.get(one.source) if one.name.startswith(f"{EVALUATIONS}.") else None
    if numbers and one.name.split(".", 2)[2] not in numbers:
        return f"it has no value: {one.source} gave only {', '.join(numbers)}"
    return f"it has no value: {one.source} failed" if one.source in record.measurement_errors else "it has no value"

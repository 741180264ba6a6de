"""The names that a requirement may use, and the asset that gives each its value."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic.fields import FieldInfo

from guanaco_assets.submission.fields import ANY_KEY, ANY_PLACE, MadeBy, numbers_in
from guanaco_assets.submission.record import Measured, Rated
from guanaco_assets.validation import nearest

# Stand-ins for an asset: what is known once a model is deployed, and what comes from votes.
DEPLOYMENT, ARENA = "the deployment", "the arena"
EVALUATIONS = "evaluations"
JUDGED_BATTLES = "judged_battles"
COST = "capacity.cost_per_1000"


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

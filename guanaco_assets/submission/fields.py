"""What a field of the record says of itself: who may see it, and which asset gives it its value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Self, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo

_Value = TypeVar("_Value")
PUBLIC = object()
Public = Annotated[_Value, PUBLIC]
# In the path of a number, these stand for any key of a mapping, and for any place in a list.
ANY_KEY, ANY_PLACE = "*", "#"
_ADVICE = re.compile(r"GUANACO_|`guanaco |[Pp]rofile it again|Measure smaller ones|Pin one model|Give it more room")


def without_advice(text: str) -> str:
    """Without the sentences that tell an operator what to set or run. Stored results hold such sentences too."""
    return " ".join(one for one in re.split(r"(?<=\.) +", text) if not _ADVICE.search(one))


@dataclass(frozen=True)
class PublicAs:
    """Marks a field of which the public sees what `shown` makes of the whole part, and of the field's value."""

    shown: Callable[[Any, Any], Any]


# Public text that may hold advice for an operator.
Note = Annotated[_Value, PublicAs(lambda _, text: text and without_advice(text))]


@dataclass(frozen=True)
class MadeBy:
    """Names the asset that a requirement on this field waits for."""

    asset: str


class Part(BaseModel):
    """The record, or a part of it. At every depth, a field is private unless it is marked `Public` or `PublicAs`."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    def public(self) -> Self:
        """The same fields, with null or an empty collection in place of each private value."""
        fields = type(self).model_fields
        return self.model_copy(update={name: _shown(self, fields[name], value) for name, value in vars(self).items()})


def is_public(field: FieldInfo) -> bool:
    """Wholly, or in part."""
    return any(mark is PUBLIC or isinstance(mark, PublicAs) for mark in field.metadata)


def _shown(part: Part, field: FieldInfo, value: Any) -> Any:
    for mark in field.metadata:
        if mark is PUBLIC:
            return _public(value)
        if isinstance(mark, PublicAs):
            return _public(mark.shown(part, value))
    kind = get_origin(field.annotation)
    return kind() if kind in (list, dict) else None


def _public(value: Any) -> Any:
    if isinstance(value, list):
        return [_public(one) for one in value]
    if isinstance(value, dict):
        return {key: _public(one) for key, one in value.items()}
    return value.public() if isinstance(value, Part) else value


def numbers_in(kind: Any) -> Iterator[tuple[str, ...]]:
    """The path of each number that a value of this type may hold."""
    origin, arguments = get_origin(kind), get_args(kind)
    inner: dict[str, Any] = {}
    if kind in (int, float):
        yield ()
    elif origin is Annotated:
        yield from numbers_in(arguments[0])
    elif origin in (Union, UnionType):
        yield from dict.fromkeys(path for one in arguments for path in numbers_in(one))
    elif origin is list:
        inner = {ANY_PLACE: arguments[0]}
    elif origin is dict:
        keys = get_args(arguments[0]) if get_origin(arguments[0]) is Literal else [ANY_KEY]
        inner = dict.fromkeys(keys, arguments[1])
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        inner = {name: field.annotation for name, field in kind.model_fields.items()}
    yield from ((name, *path) for name, one in inner.items() for path in numbers_in(one))

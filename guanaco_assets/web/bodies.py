"""Reads what a request holds, within the limits. Routes do so themselves, so that its key is checked first."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.documents import MAX_BYTES, MAX_NESTING
from guanaco_assets.validation import HALF_A_CHARACTER, LONE_SURROGATE, deeper_than, problems

Body = TypeVar("Body", bound=BaseModel)
SCHEMAS: dict[str, Any] = {}  # Those that `takes` refers to, for the OpenAPI document's components.

_FAULTS_SHOWN = 10
_MAX_FORM_FIELDS = 100
# A megabyte of faulty values would take seconds to explain. No sound body comes near these.
_MAX_VALUES, _MAX_KEYS = 10_000, 200
_TOO_DEEP = f"The body is nested more than {MAX_NESTING} deep."
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Receipt(BaseModel):
    ignored_fields: list[str] = Field(
        [], exclude_if=lambda names: not names, description="The body's fields that were not used, if there are any."
    )


def takes(shape: Any) -> dict[str, Any]:
    """A route's body, as `openapi_extra`. `shape` is a model, or a union of models."""
    schema = TypeAdapter(shape).json_schema(ref_template="#/components/schemas/{model}")
    SCHEMAS.update(schema.pop("$defs", {}))
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def read_bytes(request: Request, limit: int = MAX_BYTES) -> bytes:
    announced, body = request.headers.get("content-length", ""), bytearray()
    if not announced.isdecimal() or int(announced) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise HTTPException(413, f"The body is over the limit of {limit / 1e6:g} MB. Send less at a time.")


def parse_json(body: bytes | str, *, bulk: bool = False) -> Any:
    try:
        text = body if isinstance(body, str) else body.decode("utf-8-sig")
        given = json.loads(text)
    except RecursionError:
        raise RefusedError(_TOO_DEEP) from None
    except ValueError as error:
        raise RefusedError(f"The body is not valid JSON in UTF-8: {error}.") from None
    if not bulk:
        require_few_values(given)
    if deeper_than(given, MAX_NESTING):
        raise RefusedError(_TOO_DEEP)
    if _SURROGATE_ESCAPE.search(text) and LONE_SURROGATE.search(json.dumps(given, ensure_ascii=False)):
        raise RefusedError(f"The body {HALF_A_CHARACTER}.")
    return given


def require_few_values(given: Any) -> None:
    values = [given]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _MAX_VALUES or (isinstance(value, dict) and len(value) > _MAX_KEYS):
            raise RefusedError(
                f"The body is over the limit of {_MAX_VALUES:,} values, or {_MAX_KEYS} keys in one object. Send less."
            )


def validated(given: Any, shape: type[Body], what: str = "The body") -> Body:
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise RefusedError(f"{what} needs mending: {' '.join(problems(error, shape)[:_FAULTS_SHOWN])}") from None


def ignored_fields(given: Iterable[str], used: Iterable[str]) -> list[str]:
    return sorted({printable(name)[:80] for name in set(given) - set(used)})[:_MAX_KEYS]


async def read_object(request: Request, *, bulk: bool = False) -> dict[str, Any]:
    given = parse_json(await read_bytes(request), bulk=bulk)
    if not isinstance(given, dict):
        raise RefusedError("The body should be a JSON object.")
    return given


async def read_body(request: Request, shape: type[Body]) -> Body:
    return validated(await read_object(request), shape)


async def read_form(request: Request) -> dict[str, str]:
    text = (await read_bytes(request)).decode(errors="replace")
    try:
        fields = parse_qsl(text, keep_blank_values=True, max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise RefusedError(f"A form has at most {_MAX_FORM_FIELDS} fields.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def span(name: str, text: str) -> tuple[float, float]:
    """A date stands for its whole day, and a time for its second."""
    try:
        # An offset's plus sign, typed into an address, arrives as a space.
        when = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (?=\d\d:?\d\d$)", r"\1+", text))
    except ValueError:
        raise RefusedError(f"Write {name} like 2026-03-31 or 2026-03-31T14:00:00Z.") from None
    start = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    return start, start + (24 * 3600 if len(text) <= len("2026-03-31") else 1)

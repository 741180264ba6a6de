"""Holds a reply to its JSON schema. The engines' grammars skip keywords that they do not know, and say nothing."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.reply_options import Json


def require_valid(schema: Json) -> None:
    from jsonschema.validators import validator_for  # It is slow to import, and few requests have a schema.

    with _as_refusal("is no JSON schema"):
        validator_for(schema).check_schema(schema)


def require_fit(reply: str, schema: Json) -> None:
    from jsonschema.validators import validator_for
    from referencing import Registry

    with _as_refusal("has a rule that the engine does not enforce, and the reply broke it"):
        validator_for(schema)(schema, registry=Registry()).validate(json.loads(reply))  # This one fetches no $ref.


def one_call(tools: Sequence[Json]) -> Json:
    """The JSON schema of a call of any of these."""
    calls, parts = [], Json()
    for place, function in enumerate(tool["function"] for tool in tools):
        root = f"#/$defs/tool{place}"
        arguments = json.dumps(function.get("parameters") or {"type": "object", "additionalProperties": False})
        parts[f"tool{place}"] = json.loads(arguments.replace('"$ref": "#', f'"$ref": "{root}'))
        fields = {"name": {"const": function["name"]}, "arguments": {"$ref": root}}
        calls.append({"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False})
    return {"anyOf": calls, "$defs": parts}


@contextmanager
def _as_refusal(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A schema can make the library raise nearly anything.
        said = printable(str(getattr(error, "message", error))[:200]).rstrip(".")
        raise RefusedError(f"response_format: {fault}: {said}. Simplify the schema.") from None

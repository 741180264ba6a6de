"""The OpenAPI document as a page."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Visiting

router = APIRouter()
Schema = dict[str, Any]
_JSON = "application/json"


@router.get("/docs")
def show(request: Request, visitor: Visiting) -> Response:
    document = request.app.openapi()
    schemas, topics = document["components"]["schemas"], dict[str, list[dict[str, Any]]]()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            reply = operation["responses"]["200"]
            route = {
                "method": method.upper(),
                "path": path,
                "description": operation.get("description", ""),
                "needs_key": "security" in operation,
                "query": _query(operation.get("parameters", ()), schemas),
                "body": _outline_of(operation.get("requestBody", {}), schemas),
                "reply": _outline_of(reply, schemas),
                "other_replies": [kind for kind in reply.get("content", ()) if kind != _JSON],
            }
            topics.setdefault(operation["tags"][0], []).append(route)
    return page("reference.html", visitor, topics=dict(sorted(topics.items())))


def _query(parameters: list[Schema], schemas: Schema) -> str:
    asked = (one for one in parameters if one["in"] == "query")
    return "\n".join(_field(one["name"], one["schema"], one.get("required", False), schemas, "") for one in asked)


def _outline_of(message: Schema, schemas: Schema) -> str | None:
    schema = message.get("content", {}).get(_JSON, {}).get("schema")
    return _outline(schema, schemas, "") if schema else None


def _outline(schema: Schema, schemas: Schema, indent: str) -> str:
    """A schema in the manner of a TypeScript type."""
    match schema:
        case {"$ref": reference}:
            return _outline(schemas[reference.rpartition("/")[2]], schemas, indent)
        case {"anyOf": options}:
            return " | ".join(_outline(option, schemas, indent) for option in options)
        case {"const": value}:
            return json.dumps(value)
        case {"enum": values}:
            return " | ".join(map(json.dumps, values))
        case {"items": item}:
            return f"[{_outline(item, schemas, indent)}]"
        case {"properties": properties}:
            inner, required = f"{indent}  ", schema.get("required", ())
            lines = [_field(name, field, name in required, schemas, inner) for name, field in properties.items()]
            return "\n".join(["{", *lines, f"{indent}}}"])
        case {"additionalProperties": dict() as value}:
            return f"{{[name]: {_outline(value, schemas, indent)}}}"
    return str(schema.get("type", "any"))


def _field(name: str, schema: Schema, required: bool, schemas: Schema, indent: str) -> str:
    outline = _outline(schema, schemas, indent)
    if not required:  # Null is as good as leaving it out.
        outline = outline.removesuffix(" | null")
    default = f" = {json.dumps(value)}" if isinstance(value := schema.get("default"), str | int | float) else ""
    note = f"  // {schema['description'].replace('`', '')}" if "description" in schema else ""
    return f"{indent}{name}{'' if required else '?'}: {outline}{default}{note}"

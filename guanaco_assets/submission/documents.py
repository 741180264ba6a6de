"""Parses a submission file, in YAML or JSON, into plain values."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import redact
from guanaco_assets.textfiles import read_text, without_code_fence
from guanaco_assets.validation import deeper_than

MAX_BYTES = 1_000_000
MAX_NESTING = 32
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to read: YAML takes revision 1.10 for 1.1, and `no` for false."""

    yaml_implicit_resolvers: ClassVar[dict[str, list[Any]]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        if isinstance(node, yaml.MappingNode):  # A !!map tag can stand on anything.
            _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        # JSON writers escape an emoji as two surrogates, which PyYAML leaves apart.
        return self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


for _tag in ("str", "bool", "int", "float", "timestamp", "binary"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _TextLoader.construct_text)


def read_document(path: Path) -> dict[str, Any]:
    text = without_code_fence(read_text(path, MAX_BYTES))
    try:
        document = _parse_json(text) if path.suffix.lower() == ".json" else _parse_yaml(text)
    except json.JSONDecodeError as error:
        raise RefusedError(
            f"{path}, line {error.lineno}: not valid JSON: {error.msg}. "
            "JSON takes only double quotes, no comments, and no comma after the last item."
        ) from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        spaces = "Replace its no-break spaces with plain ones" if "\xa0" in text else "Indent with spaces"
        raise RefusedError(
            f"{path}, line {line}: not valid YAML: {redact(str(error.problem))}. "
            f"{spaces}, and put double quotes around text that holds braces or colons."
        ) from None
    except RecursionError:
        raise RefusedError(f"Cannot read {path}: {_TOO_DEEP}.") from None
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        raise RefusedError(f"Cannot read {path}: {redact(' '.join(str(error).split()))}.") from None
    if not isinstance(document, dict):
        raise RefusedError(f"{path} holds no submission. The least it needs is: model_repo: org/name")
    return document


def _parse_json(text: str) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _refuse_repeats(key for key, _ in pairs)
        return dict(pairs)

    document = json.loads(text, object_pairs_hook=mapping, parse_int=str, parse_float=str)
    if deeper_than(document, MAX_NESTING):
        raise ValueError(_TOO_DEEP)
    return document


def _parse_yaml(text: str) -> Any:
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
    documents = [document for document in yaml.load_all(text, _TextLoader) if document is not None]
    if len(documents) > 1:
        raise ValueError("it holds several documents; put each submission in a file of its own")
    return documents[0] if documents else None


def _refuse_repeats(keys: Iterable[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is given twice; keep one")

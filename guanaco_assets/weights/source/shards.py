"""Finds a model's safetensors files and reads their headers, trusting nothing in them."""

import math
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import MAX_METADATA_BYTES, Source, parse_object

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
FLOAT_BYTES = {"BF16": 2, "F16": 2, "F32": 4}
_SHARD_NAME = re.compile(r"\w[\w.+-]{0,200}\.safetensors", re.ASCII)


@dataclass(frozen=True)
class SourceTensor:
    name: str
    file: str
    dtype: str
    shape: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Shards:
    sizes: dict[str, int]
    tensors: dict[str, SourceTensor]


def has_weights(source: Source) -> bool:
    return SINGLE_FILE in source.names or INDEX_FILE in source.names


def read_shards(source: Source, index: Mapping[str, Any] | None, single_file: str = SINGLE_FILE) -> Shards:
    promised = {} if index is None else _weight_map(source, index)
    files = sorted(set(promised.values())) or [single_file]
    with ThreadPoolExecutor(8) as pool:
        headers = dict(zip(files, pool.map(partial(_read_header, source), files), strict=True))
    tensors = {tensor.name: tensor for found, _ in headers.values() for tensor in found.values()}
    for name, file in promised.items():
        if name not in headers[file][0]:
            raise RefusedError(
                f"{INDEX_FILE} in {source.label} promises {name} in {file}, which does not hold it. "
                "Save the model again."
            )
        tensors[name] = headers[file][0][name]
    return Shards({file: size for file, (_, size) in headers.items()}, tensors)


def _weight_map(source: Source, index: Mapping[str, Any]) -> dict[str, str]:
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise RefusedError(f"{INDEX_FILE} in {source.label} has no weight_map. Save the model again.")
    for file in weight_map.values():
        if not isinstance(file, str) or not _SHARD_NAME.fullmatch(file):
            raise RefusedError(
                f"{INDEX_FILE} in {source.label} names the shard {str(file)[:80]!r}. "
                "Each shard must be a .safetensors file beside the index."
            )
        if file not in source.names:
            raise RefusedError(f"{source.label} lacks {file}, which {INDEX_FILE} promises. Add that file.")
    return weight_map


def _read_header(source: Source, file: str) -> tuple[dict[str, SourceTensor], int]:
    where = f"{file} in {source.label}"
    prefix, size = source.read(file, 0, 8)
    if prefix == b"version ":
        raise RefusedError(f"{where} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
    length = int.from_bytes(prefix, "little")
    if length > MAX_METADATA_BYTES:
        raise RefusedError(
            f"The header of {where} is over the limit of {MAX_METADATA_BYTES / 1e6:g} MB. "
            "Check that it is a safetensors file."
        )
    truncated = RefusedError(f"{where} is truncated. Copy or upload it again.")
    if not length or 8 + length > size:
        raise truncated
    header = parse_object(source.read(file, 8, length)[0], f"The header of {where}")
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        match entry:
            case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [begin, end]} if _consistent(
                dtype, shape, begin, end
            ):
                if 8 + length + end > size:
                    raise truncated
                tensors[name] = SourceTensor(name, file, dtype, tuple(shape), 8 + length + begin)
            case _:
                raise RefusedError(f"The header of {where} is wrong about {name[:80]}. Save the model again.")
    return tensors, size


def _consistent(dtype: str, shape: list[Any], begin: Any, end: Any) -> bool:
    if len(shape) > 8 or not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
        return False
    # Other types occur in buffers, which are never read; a weight of such a type is refused later.
    return dtype not in FLOAT_BYTES or bool(end - begin == math.prod(shape) * FLOAT_BYTES[dtype])

"""Lays out a safetensors file, and writes its header."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from guanaco_assets.weights.output import OutputFile

# Each number type that the format has.
TYPE_BITS = {
    **{f"{kind}{bits}": bits for kind in "IU" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("BOOL", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"), 8),
} | {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16, "F16": 16, "F32": 32, "F64": 64, "C64": 64}


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * TYPE_BITS[self.dtype] // 8


def write_header(output: OutputFile, entries: Mapping[str, Entry]) -> dict[str, int]:
    """Begins the file, and returns the offset at which each tensor's data belongs."""
    listed: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    starts, end = {}, 0
    # The widest numbers go first, so that every tensor is aligned.
    for name, entry in sorted(entries.items(), key=lambda item: -TYPE_BITS[item[1].dtype]):
        starts[name], end = end, end + entry.size
        listed[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [starts[name], end]}
    header = json.dumps(listed, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    output.begin(8 + len(header) + end)
    output.write(0, len(header).to_bytes(8, "little") + header)
    return {name: 8 + len(header) + start for name, start in starts.items()}

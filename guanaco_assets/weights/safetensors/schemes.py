"""How a safetensors file holds a matrix: in 16 bits, or as compressed-tensors' FP8 or W4A16."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.weights.tensors.encodings import Floats, number_type

# Keyed by what follows the tensor's own name.
Parts = Mapping[str, NDArray[Any]]

_FP8_MAX = 448
# Shares of the scale at which a group's extreme just fits. Clipping that one often serves the rest better.
_TRIED_SCALES = (1, 0.93, 0.86, 0.79)


@cache
def _fp8_values() -> Floats:
    return np.arange(256, dtype=np.uint8).view(number_type("F8_E4M3")).astype(np.float32)


@dataclass(frozen=True)
class Plain:
    half: str

    def row_parts(self, columns: int) -> dict[str, tuple[str, int]]:
        """The number type and the width of each part that has a row for each of the matrix's."""
        return {"": (self.half, columns)}

    def encode(self, values: Floats) -> Parts:
        return {"": values.astype(number_type(self.half))}

    def decode(self, parts: Parts) -> Floats:
        return parts[""].astype(np.float32)


@dataclass(frozen=True)
class Fp8:
    """8-bit floating-point weights.

    One scale for each row. The engine scales activations token by token, so nothing is calibrated.
    """

    half: str

    def row_parts(self, columns: int) -> dict[str, tuple[str, int]]:
        return {"": ("F8_E4M3", columns), "_scale": (self.half, 1)}

    def encode(self, values: Floats) -> Parts:
        scales = _stored_scales(np.abs(values).max(axis=1, keepdims=True) / _FP8_MAX, self.half)
        steps = np.clip(values / scales.astype(np.float32), -_FP8_MAX, _FP8_MAX)
        return {"": steps.astype(number_type("F8_E4M3")), "_scale": scales}

    def decode(self, parts: Parts) -> Floats:
        return _fp8_values().take(parts[""].view(np.uint8)) * parts["_scale"].astype(np.float32)

    def description(self) -> dict[str, Any]:
        numbers = {"num_bits": 8, "type": "float", "symmetric": True}
        return {
            "format": "float-quantized",
            "weights": {**numbers, "strategy": "channel", "dynamic": False},
            "input_activations": {**numbers, "strategy": "token", "dynamic": True},
        }


@dataclass(frozen=True)
class W4A16:
    """4-bit integer weights. Steps from -8 to 7, eight to a word, with one scale for each group of a row."""

    half: str
    group: int

    def row_parts(self, columns: int) -> dict[str, tuple[str, int]]:
        return {"_packed": ("I32", columns // 8), "_scale": (self.half, columns // self.group)}

    def encode(self, values: Floats) -> Parts:
        # A group to a column: NumPy reduces far faster across long rows than along short ones.
        groups = np.ascontiguousarray(values.reshape(-1, self.group).T)
        fitting = np.maximum(groups.max(axis=0) / 7, groups.min(axis=0) / -8)
        tried = _stored_scales(np.outer(_TRIED_SCALES, fitting), self.half)
        errors = [_steps(groups, scales) * scales - groups for scales in tried.astype(np.float32)]
        best = np.argmin([np.einsum("ij,ij->j", error, error) for error in errors], axis=0)
        scales = tried[best, np.arange(len(best))]
        nibbles = (_steps(groups, scales.astype(np.float32)) + 8).astype(np.uint8)
        pairs = np.ascontiguousarray((nibbles[0::2] | nibbles[1::2] << 4).T).reshape(len(values), -1)
        return {"_packed": pairs.view("<i4"), "_scale": scales.reshape(len(values), -1)}

    def decode(self, parts: Parts) -> Floats:
        pairs, scales = parts["_packed"].view(np.uint8), parts["_scale"].astype(np.float32)
        steps = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(*scales.shape, self.group).astype(np.float32) - 8
        values: Floats = (steps * scales[..., None]).reshape(len(scales), -1)
        return values

    def description(self) -> dict[str, Any]:
        numbers = {"num_bits": 4, "type": "int", "symmetric": True, "dynamic": False}
        return {"format": "pack-quantized", "weights": {**numbers, "strategy": "group", "group_size": self.group}}


Scheme = Plain | Fp8 | W4A16


def _steps(groups: Floats, scales: Floats) -> Floats:
    steps: Floats = groups / scales
    return np.rint(steps, out=steps).clip(-8, 7, out=steps)


def _stored_scales(exact: NDArray[Any], half: str) -> NDArray[Any]:
    """Never zero, since a row of zeros is divided by its scale too."""
    least = 2.0**-24 if half == "F16" else 2.0**-100
    scales: NDArray[Any] = np.maximum(exact, least).astype(number_type(half))
    return scales

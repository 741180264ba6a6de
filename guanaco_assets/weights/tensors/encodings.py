"""Number formats: from safetensors' to float32, and from float32 to GGUF's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.weights.tensors import ggml

Floats = NDArray[np.float32]
# Gives the array to write, and the values that the engine will read from it.
Encoder = Callable[[Floats], tuple[NDArray[Any], Floats]]

_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("steps", "i1", 32)])
# Adding this and truncating rounds halves away from zero, as ggml does; 0.5 itself would lift 0.49999997.
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))


@cache
def number_type(name: str) -> np.dtype[Any]:
    import ml_dtypes  # It takes most of a second, which most conversions to GGUF are spared.

    types = {"BF16": ml_dtypes.bfloat16, "F16": "<f2", "F8_E4M3": ml_dtypes.float8_e4m3fn, "I32": "<i4", "I64": "<i8"}
    found: np.dtype[Any] = np.dtype(types[name])
    return found


def decode(data: bytes, dtype: str) -> Floats:
    if dtype == "BF16":  # the upper half of a float32
        bits: NDArray[np.uint32] = np.left_shift(np.frombuffer(data, "<u2"), 16, dtype=np.uint32)
        return bits.view(np.float32)
    return np.frombuffer(data, {"F16": "<f2", "F32": "<f4"}[dtype]).astype(np.float32, copy=False)


def _encode_f32(values: Floats) -> tuple[NDArray[Any], Floats]:
    return values, values


def _encode_f16(values: Floats) -> tuple[NDArray[Any], Floats]:
    halves = values.astype("<f2")
    return halves, halves.astype(np.float32)


def _encode_bf16(values: Floats) -> tuple[NDArray[Any], Floats]:
    halves = values.astype(number_type("BF16"))
    return halves, halves.astype(np.float32)


def _encode_q8_0(values: Floats) -> tuple[NDArray[Any], Floats]:
    groups = values.reshape(-1, 32)
    # NumPy finds maxima far faster across long rows than along short ones.
    scales = np.abs(groups.T, order="C").max(axis=0)[:, None] / np.float32(127)
    inverses = 1 / scales
    inverses[np.isinf(inverses)] = 0
    steps = groups * inverses
    steps += np.copysign(_ALMOST_HALF, steps)
    blocks = np.empty(len(groups), _Q8_0_BLOCK)
    blocks["scale"] = scales[:, 0]
    blocks["steps"] = steps
    restored = blocks["steps"] * blocks["scale"].astype(np.float32)[:, None]
    return blocks, restored.reshape(values.shape)


ENCODERS: dict[str, Encoder] = {
    "F32": _encode_f32,
    "F16": _encode_f16,
    "BF16": _encode_bf16,
    "Q8_0": _encode_q8_0,
    **{type_name: partial(ggml.encode, type_name) for type_name in ggml.TYPES},
}

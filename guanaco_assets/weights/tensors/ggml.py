"""ggml's own quantizers, which the engine's library exports. The `gguf` package cannot write the K types."""

import ctypes
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from guanaco_assets.errors import RefusedError

TYPES = ("Q4_K", "Q5_K", "Q6_K", "Q5_0")
# Past this, the squares in ggml's search for a scale overflow, and its assertions end the process.
_LARGEST_VALUE = 1e9


def library_path() -> Path:
    """Raises ValueError if the engine's package has no library of that name."""
    package = find_spec("xllamacpp")
    [path] = Path((package and package.origin) or "").parent.glob("xllamacpp*.so")
    return path


@cache
def library() -> ctypes.CDLL:
    """Loads ggml. Calls into it release the interpreter's lock, so threads use all cores."""
    try:
        loaded = ctypes.CDLL(str(library_path()))
        pointer, count = ctypes.c_void_p, ctypes.c_int64
        loaded.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
        for type_name in TYPES:
            loaded[_restorer(type_name)]
    except (ValueError, OSError, AttributeError) as error:
        raise RefusedError(
            f"This machine's xllamacpp does not offer the 4-bit quantizers ({error}). "
            "Use q8, or install the Linux wheel that constraints.txt pins."
        ) from None
    return loaded


def encode(type_name: str, values: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Quantizes values. Returns the blocks, and the values that the engine will read from them."""
    kind = GGMLQuantizationType[type_name]
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.zeros(values.size // block_values * block_bytes, np.uint8)
    restored = np.full_like(values, np.inf)
    if np.abs(values).max() < _LARGEST_VALUE:  # NaN fails this too
        library().ggml_quantize_chunk(kind, values.ctypes.data, blocks.ctypes.data, 0, 1, values.size, None)
        getattr(library(), _restorer(type_name))(blocks.ctypes, restored.ctypes, ctypes.c_int64(values.size))
    return blocks, restored


def _restorer(type_name: str) -> str:
    return f"dequantize_row_q{type_name[1:]}"

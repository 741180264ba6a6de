"""Whether the bundled llama.cpp can load a GGUF model. A newer llama-server may load more."""

import mmap
import re
from collections.abc import Iterable
from contextlib import suppress

from gguf import MODEL_ARCH_NAMES, TENSOR_NAMES

from guanaco_assets.weights.tensors.ggml import library_path

NEWER_ENGINE = "Set GUANACO_LLAMA_CPP_PROGRAM to a newer llama-server, or submit the original model."
_LAYER_WEIGHT = re.compile(r"blk\.[0-9]+\.(\w+)\.weight")
_MAX_SEARCHES = 20


def why_unloadable(architecture: str, tensors: Iterable[str]) -> str | None:
    # The engine is newer than the `gguf` package, so it is asked only about the names that the package lacks.
    asked = {} if architecture in MODEL_ARCH_NAMES.values() else {architecture: f"the architecture {architecture}"}
    for kind in sorted({match[1] for name in tensors if (match := _LAYER_WEIGHT.fullmatch(name))}):
        if f"blk.{{bid}}.{kind}" not in TENSOR_NAMES.values() and len(asked) < _MAX_SEARCHES:
            asked[f"blk.%d.{kind}"] = f"tensors named {kind}"
    lacking = _first_lacking(asked) if asked else None
    if lacking is None:
        return None
    return f"The bundled llama.cpp does not know {asked[lacking]}, so it cannot load this model. {NEWER_ENGINE}"


def _first_lacking(names: Iterable[str]) -> str | None:
    """The engine has no call that lists what it knows, but its library holds each name as a C string."""
    with (
        suppress(OSError, ValueError),
        library_path().open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        return next((name for name in names if library.find(f"{name}\0".encode()) < 0), None)
    return None

"""Notices an adapter that was saved before any training, and so changes nothing."""

import math
from collections.abc import Mapping

from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.encodings import decode
from guanaco_assets.weights.tensors.reading import Adapted, read_bytes
from guanaco_assets.weights.values import ADAPTER_FILE

# Each read may be a request to the hub.
_FACTORS_SAMPLED = 8
_BYTES_AT_ONCE = 1 << 16


def untrained_warnings(merged: Mapping[str, SourceTensor], source: Source, *, whole: bool) -> list[str]:
    """Unless `whole`, only the beginnings of a few factors are read. A trained adapter takes one read."""
    adapted = [one for one in merged.values() if isinstance(one, Adapted)]
    products = dict.fromkeys(addend.product for one in adapted for addend in one.addends)
    # peft starts these at zero.
    factors = [one.a if ".lora_embedding_" in one.a.name else one.b for one in products]
    if not whole:
        factors = factors[:: math.ceil(len(factors) / _FACTORS_SAMPLED) or 1]
    if not factors or not all(_is_zero(factor, source, whole) for factor in factors):
        return []
    which = "are all zero" if whole else "are zero wherever they were sampled"
    has_more = any(one.file == ADAPTER_FILE for one in merged.values()) or any(one.new_rows for one in adapted)
    effect = "only the tensors that it holds beside them can change the base" if has_more else "it changes nothing"
    return [
        f"The adapter's lora_B matrices {which}, as they are before training, so {effect}. "
        "Submit a checkpoint that was saved after some training."
    ]


def _is_zero(factor: SourceTensor, source: Source, whole: bool) -> bool:
    size = math.prod(factor.shape) * FLOAT_BYTES[factor.dtype]
    pieces = (
        read_bytes(source, factor.file, factor.offset + start, min(_BYTES_AT_ONCE, size - start))
        for start in range(0, size if whole else 1, _BYTES_AT_ONCE)
    )
    return not any(decode(piece, factor.dtype).any() for piece in pieces)

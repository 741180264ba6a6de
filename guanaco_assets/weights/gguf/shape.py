"""A GGUF model's sizes, and the memory that llama.cpp needs for what it has read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.gguf.header import Header, Tensor

_MAX_LAYERS = 512  # llama.cpp's limit
_F16_BYTES, _F32_BYTES = 2, 4
_IN_LAYER = re.compile(r"blk\.([0-9]+)\.(.+)")
_RECURRENT = ("ssm_", "shortconv.", "time_mix_")
_COMPUTED = ("rope_freqs", "rope_factors")


class Shape(NamedTuple):
    """Named as in `ModelFacts`."""

    num_parameters: int
    context_length: int
    layers: int
    width: int
    kv_heads: int
    kv_bytes_per_token: int
    state_bytes_per_slot: int


class _Sizes:
    """The keys that begin with the architecture's name."""

    def __init__(self, header: Header, architecture: str) -> None:
        self._header, self._prefix = header, f"{architecture}."

    def __getitem__(self, key: str) -> int:
        return self._header.count(self._prefix + key) or 0

    def needed(self, key: str) -> int:
        if not self[key]:
            raise self._header.damaged(f"{self._prefix}{key} is missing, or 0")
        return self[key]

    def is_list(self, key: str) -> bool:
        return isinstance(self._header.values.get(self._prefix + key), np.ndarray)

    def by_layer(self, key: str, layers: int) -> list[int]:
        """Empty if the key is absent."""
        if not self.is_list(key):
            return [self[key]] * layers if self._prefix + key in self._header.values else []
        counts = self._header.numbers(self._prefix + key, layers) or []
        if not all(isinstance(count, int) and 0 <= count < 2**32 for count in counts):
            raise self._header.damaged(f"{self._prefix}{key} is not a list of counts")
        return counts


def read_shape(header: Header, architecture: str, tensors: Mapping[str, Tensor], vocab_size: int) -> Shape:
    sizes = _Sizes(header, architecture)
    width = sizes.needed("embedding_length")
    _check_embedding(header, tensors, width, vocab_size, padded=architecture.startswith("inkling2"))
    layers = _layers(header, sizes, tensors)
    heads = sizes.by_layer("attention.head_count", len(layers)) or [0] * len(layers)
    kv_heads = sizes.by_layer("attention.head_count_kv", len(layers)) or heads
    # Each hybrid has its own way to say which layers are recurrent. Their tensors say it alike in all.
    recurrent = [any(name.startswith(_RECURRENT) for name in layer) for layer in layers]
    caching = [
        count * (not is_recurrent or "attn_output.weight" in layer)
        for count, is_recurrent, layer in zip(kv_heads, recurrent, layers, strict=True)
    ]
    return Shape(
        num_parameters=sum(tensor.values for tensor in tensors.values() if not tensor.name.startswith(_COMPUTED)),
        context_length=sizes.needed("context_length"),
        layers=len(layers),
        width=width,
        kv_heads=max(caching),
        kv_bytes_per_token=_cached_values(sizes, caching, width // (max(heads) or 1)) * _F16_BYTES,
        state_bytes_per_slot=sum(recurrent) * _state_values(sizes, width, max(heads)) * _F32_BYTES,
    )


def _check_embedding(
    header: Header, tensors: Mapping[str, Tensor], width: int, vocab_size: int, *, padded: bool
) -> None:
    embedding = tensors.get("token_embd.weight") or tensors.get("output.weight")
    if embedding is None:
        raise header.damaged("it has no token_embd.weight")
    if embedding.shape != (width, max(embedding.shape[-1], vocab_size) if padded else vocab_size):
        raise header.damaged(
            f"it has {vocab_size:,} tokens and a width of {width:,}, but {embedding.name} is "
            f"{' by '.join(f'{size:,}' for size in reversed(embedding.shape))}"
        )


def _layers(header: Header, sizes: _Sizes, tensors: Mapping[str, Tensor]) -> list[list[str]]:
    """The names of each layer's tensors. The last layers may only draft further tokens, and are left out."""
    found: defaultdict[int, list[str]] = defaultdict(list)
    for name in tensors:
        if match := _IN_LAYER.fullmatch(name):
            found[int(match[1])].append(match[2])
    stated = sizes.needed("block_count")
    count = stated - sizes["nextn_predict_layers"]
    if count < stated and min(found, default=0) >= count:
        raise RefusedError(f"{header.label} holds only a model's draft layers. Choose the model's own file.")
    present = max(found, default=-1) + 1
    if not count <= present <= stated <= _MAX_LAYERS:
        raise header.damaged(f"its header claims {stated:,} layers, and it has tensors for {present:,}")
    return [found[number] for number in range(count)]


def _cached_values(sizes: _Sizes, kv_heads: list[int], head_size: int) -> int:
    """For one token. A layer with a sliding window is counted in full."""
    key, value = sizes["attention.key_length"] or head_size, sizes["attention.value_length"] or head_size
    whole, windowed = (
        (key, value),
        (sizes["attention.key_length_swa"] or key, sizes["attention.value_length_swa"] or value),
    )
    pattern = "attention.sliding_window_pattern"
    slides = sizes.by_layer(pattern, len(kv_heads)) if sizes.is_list(pattern) else [0] * len(kv_heads)
    own = len(kv_heads) - sizes["attention.shared_kv_layers"]  # The last layers read the cache of earlier ones.
    caches = [(kv_heads[layer], *(windowed if slides[layer] else whole)) for layer in range(own) if kv_heads[layer]]
    keys = sum(heads * size for heads, size, _ in caches)
    if sizes["attention.key_length_mla"]:  # Latent attention reads its values out of its keys.
        return keys
    # Without flash attention, llama.cpp gives every layer room for the widest one's values.
    return keys + len(caches) * max((heads * size for heads, _, size in caches), default=0)


def _state_values(sizes: _Sizes, width: int, heads: int) -> int:
    """What one recurrent layer keeps of one sequence."""
    if head_size := sizes["wkv.head_size"]:  # RWKV
        return width * ((sizes["token_shift_count"] or 2) + head_size)
    if kernel := sizes["shortconv.l_cache"]:  # LFM2
        return width * (kernel - 1)
    history = (sizes["ssm.conv_kernel"] or 4) - 1
    if head_size := sizes["kda.head_dim"]:  # Kimi Linear
        return heads * head_size * (3 * history + head_size)
    inner, state = sizes["ssm.inner_size"], sizes["ssm.state_size"]  # Mamba, and Qwen's gated delta rule
    return history * (inner + 2 * sizes["ssm.group_count"] * state) + inner * state

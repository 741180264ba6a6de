"""The size of a network of any family, from its tensors' names and the config keys that nearly all families share."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.families import describe
from guanaco_assets.weights.families.layout import MOST_GPUS
from guanaco_assets.weights.matching import unwrapped
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.safetensors_header import TYPE_BITS

# Towers for images and sound, and heads that draft further tokens.
_NOT_FOR_TEXT = re.compile(
    r"vision|visual|audio|multi_modal|projector|connector|\b(vit|vpm|mlp1|mtp|talker|token2wav)\b"
)
_EMBEDDING = re.compile(r"\b(embed_tokens|wte|word_embeddings|tok_embeddings|embeddings?|embed_in|embed)\.weight$")
_HEAD = re.compile(r"\b(lm_head|embed_out|output|output_layer|head|unembed)\.\w+$")
_LAYER = re.compile(r"\b(?:layers|h|blocks)\.(\d{1,4})\.(.+)\.\w+$")
_ATTENDS = re.compile(r"^(?!linear_attn)\S*\b(k_proj|qkv_proj|query_key_value|c_attn|[wW]qkv|wk|kv_a_proj\w*|W_pack)$")
_BESIDE_A_WEIGHT = re.compile(r"(scales?(_inv|_2)?|qzeros|zero_point|g_idx|weight_shape|inv_freq)$")
_CONTEXT = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
_LAYERS = ("num_layers_per_stack", "num_hidden_layers", "n_layer", "num_layers", "n_layers")
# What vLLM allows a model that states no context.
_UNSTATED_CONTEXT = 2048
_MOST = 2**31


def text_part(config: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in ("text_config", "llm_config", "language_config", "thinker_config"):
        if isinstance(config.get(key), dict):
            return text_part(config[key])
    return config


def _defaults(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A quantized model of a known family may leave out what its class assumes, as Gemma 3 does."""
    with suppress(RefusedError):
        return describe({**config, "quantization_config": None}, "")[1].transformers_config or {}
    return {}


class Network:
    def __init__(self, config: Mapping[str, Any], tensors: Mapping[str, SourceTensor], bits: int, label: str) -> None:
        """`bits` is the size of a weight that is packed into integers."""
        self._config, self._bits, self._label = {**_defaults(config), **text_part(config)}, bits, label
        self._tied = config.get("tie_word_embeddings", self._config.get("tie_word_embeddings"))
        self._tensors = {name: one for name, one in tensors.items() if not _NOT_FOR_TEXT.search(name)}
        self._modules: dict[int, set[str]] = defaultdict(set)
        for found in filter(None, map(_LAYER.search, self._tensors)):
            self._modules[int(found[1])].add(found[2])
        outside = {name: one for name, one in self._tensors.items() if not _LAYER.search(name)}
        self.embedding = next((one for name, one in outside.items() if _EMBEDDING.search(name) and one.shape[1:]), None)
        self.head = next((one for name, one in outside.items() if _HEAD.search(name) and one.shape[1:]), None)
        rows, columns = self.embedding.shape[:2] if self.embedding else (0, 0)
        self.vocab_size = self._stated("padded_vocab_size", "vocab_size") or rows
        self.width = self._stated("hidden_size", "n_embd", "d_model") or columns
        self.layers = self._stated(*_LAYERS) or len(self._modules)
        self.heads = self._stated("num_attention_heads", "n_head", "n_heads") or 1
        self.kv_heads = self._stated("num_key_value_heads", "num_kv_heads", "multi_query_group_num") or self.heads
        if self._config.get("multi_query") is True and not self._config.get("new_decoder_architecture"):
            self.kv_heads = 1

    def _stated(self, *keys: str) -> int:
        return next((one for key in keys if type(one := self._config.get(key)) is int and 0 < one < _MOST), 0)

    def require_whole(self) -> None:
        """vLLM leaves a matrix that it does not find as it was allocated, and says nothing."""
        label = self._label
        if wrapped := next((name for name in self._tensors if unwrapped(name) != name or ".lora_" in name), None):
            raise RefusedError(
                f"{label} has tensors under a trainer's or an adapter's names, such as {wrapped[:80]}, which vLLM "
                "does not read. Unwrap or merge the model, and save it with save_pretrained()."
            )
        if not (self.vocab_size and self.width):
            raise RefusedError(f"config.json in {label} gives no vocab_size or hidden_size. Save the model again.")
        if self.embedding and self.embedding.shape[0] < self.vocab_size:
            raise RefusedError(
                f"{self.embedding.name[:80]} in {label} has {self.embedding.shape[0]:,} rows, but config.json calls "
                f"for {self.vocab_size:,}. Fix the config, or save the model again."
            )
        is_packed = (one.shape[1:] and one.dtype not in FLOAT_BYTES for one in self._tensors.values())
        if self._bits < 16 and not any(is_packed):
            raise RefusedError(
                f"config.json in {label} says that it is quantized, but its weights are in {self.number_type}. "
                "Remove quantization_config."
            )
        if self._tied is False and not self.head:
            raise RefusedError(
                f"{label} has no output head, and its embeddings are not tied. "
                "Save it as a causal language model, or set tie_word_embeddings if they are tied."
            )
        if self._modules and max(self._modules) + 1 < self.layers:
            raise RefusedError(
                f"{label} has tensors for {max(self._modules) + 1} layers, but config.json calls for {self.layers}. "
                "Fix the config, or save the model again."
            )

    def warnings(self) -> Iterator[str]:
        if not self._stated("model_max_length", *_CONTEXT):
            yield (
                f"config.json states no context length, so it is {_UNSTATED_CONTEXT:,} tokens. "
                "Add max_position_embeddings for more."
            )
        kinds = Counter(map(frozenset, self._modules.values()))
        for number, own in sorted(self._modules.items()):
            fuller = next((kind for kind, count in kinds.items() if count > 1 and own < kind), None)
            if fuller and kinds[frozenset(own)] == 1:
                yield (
                    f"Layer {number} has no {min(fuller - own)[:80]}, which layers like it have. If the architecture "
                    "needs it, vLLM will answer without its values. Check that the checkpoint is whole."
                )
                return

    @property
    def is_tied(self) -> bool:
        return self._tied is True

    @property
    def context_length(self) -> int:
        """As vLLM finds it."""
        shortest = min(filter(None, map(self._stated, _CONTEXT)), default=_UNSTATED_CONTEXT)
        return self._stated("model_max_length") or shortest

    @cached_property
    def number_type(self) -> str:
        """That of most of its floating-point weights."""
        sizes: Counter[str] = Counter()
        for tensor in self._tensors.values():
            sizes[tensor.dtype] += math.prod(tensor.shape)
        return max(sizes, key=sizes.__getitem__, default="")

    @property
    def parameters(self) -> int:
        return sum(self._count(one) for one in self._tensors.values() if not (self.is_tied and one is self.head))

    @property
    def stored_bytes(self) -> int:
        return sum(math.prod(one.shape) * TYPE_BITS.get(one.dtype, 8) for one in self._tensors.values()) // 8

    @property
    def has_experts(self) -> bool:
        return any(re.search(r"\b(experts|block_sparse_moe)\.", name) for name in self._tensors)

    @property
    def linear_parameters(self) -> int:
        return sum(self._count(one) for name, one in self._tensors.items() if one.shape[1:] and _LAYER.search(name))

    def _count(self, tensor: SourceTensor) -> int:
        if _BESIDE_A_WEIGHT.search(tensor.name):
            return 0
        packed = {"I32": 32, "U8": 8}.get(tensor.dtype) if tensor.dtype not in FLOAT_BYTES else None
        return math.prod(tensor.shape) * (packed or self._bits) // self._bits

    @property
    def kv_values_per_token(self) -> int:
        head_size = self._stated("head_dim") or self.width // self.heads
        latent = self._stated("kv_lora_rank")
        each = latent + self._stated("qk_rope_head_dim") if latent else 2 * self.kv_heads * head_size
        attending = sum(any(map(_ATTENDS.match, modules)) for modules in self._modules.values())
        return each * (attending if attending or self._recurrent_layers else self.layers)

    @property
    def state_values(self) -> int:
        """Of one sequence, in the layers that keep a state in place of a cache."""
        inner = self._stated("linear_num_value_heads") * self._stated("linear_value_head_dim") or 2 * self.width
        size = self._stated("linear_key_head_dim", "mamba_d_state", "ssm_state_size", "state_size") or 128
        return self._recurrent_layers * inner * size

    @property
    def _recurrent_layers(self) -> int:
        return sum(name.endswith(".A_log") for name in self._tensors)

    @property
    def gpu_splits(self) -> tuple[int, ...]:
        """Only powers of two, which divide the widths that are not known here too."""
        counts = (2**power for power in range(MOST_GPUS.bit_length()))
        return tuple(n for n in counts if self.heads % n == 0 and (self.kv_heads % n == 0 or n % self.kv_heads == 0))

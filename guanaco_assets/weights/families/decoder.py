"""What Llama and its descendants share: RMS norms, rotary attention in groups, and a gated feed-forward."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from guanaco_assets.weights.families.layout import (
    EMBEDDING,
    MOST_GPUS,
    OUTPUT,
    OUTPUT_HEAD,
    Family,
    HeadSize,
    Hyperparameter,
    LayerCount,
    Layout,
    Positive,
    Size,
    Weight,
    group_size,
)
from guanaco_assets.weights.families.rope import Rope

_ACTIVATIONS = {"hidden_act": "silu", "hidden_activation": "gelu_pytorch_tanh"}


class Module(NamedTuple):
    """A norm or a matrix of one layer."""

    source: str
    target: str
    shape: tuple[int, ...]
    biased: bool = False
    second_half: str | None = None
    large_inputs: bool = False
    full_precision: bool = False


class Decoder(Family):
    """A family overrides what differs, and gives each key the default that transformers gives it."""

    gguf_architecture: ClassVar[str]
    # Transformers' class of the language model, and its model_type. A family with none is converted only to GGUF.
    transformers_names: ClassVar[tuple[str, str] | None] = None
    half_type: ClassVar[str | None] = None
    # Whether the engine rotates neighbouring pairs of a head in this architecture, or its two halves.
    rotates_pairs: ClassVar[bool] = False
    default_theta: ClassVar[float] = 10_000.0

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: LayerCount
    num_attention_heads: HeadSize
    num_key_value_heads: Size | None = None
    head_dim: HeadSize | None = None
    max_position_embeddings: Size
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive | None = None
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    partial_rotary_factor: float = Field(default=1, ge=1, le=1)
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    tie_word_embeddings: bool = False

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.num_attention_heads % self.kv_heads:
            raise ValueError("num_attention_heads should be a multiple of num_key_value_heads")
        if self.head_size % 2 or not 0 < self.head_size <= 4096:
            raise ValueError("the size of an attention head should be even, and at most 4096")
        if self.rotated % 2 or not self.rotated:
            raise ValueError("partial_rotary_factor should leave an even part of an attention head")
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("layer_types should have one entry for each of num_hidden_layers")
        if self.rope.rope_type == "llama3" and self.gguf_architecture not in ("llama", "mistral3"):
            raise ValueError("llama3 rope scaling works only for Llama and Mistral")
        return self

    def require_heads_to_fill_the_width(self) -> None:
        if self.head_size * self.num_attention_heads != self.hidden_size:
            raise ValueError("the attention heads should add up to hidden_size")

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def inner_size(self) -> int:
        """The width of the feed-forward, or of one expert's."""
        return self.intermediate_size

    @property
    def context_length(self) -> int:
        return self.max_position_embeddings

    @property
    def rope(self) -> Rope:
        return self.rope_scaling or self.rope_parameters or Rope()

    @property
    def stated_theta(self) -> float | None:
        return self.rope.rope_theta or (self.rope_parameters or self.rope).rope_theta or self.rope_theta

    @property
    def rotated_share(self) -> float:
        return (self.rope if "partial_rotary_factor" in self.rope.model_fields_set else self).partial_rotary_factor

    @property
    def rotated(self) -> int:
        """How much of an attention head rope turns."""
        return int(self.head_size * self.rotated_share)

    def sliding_layers(self, unless_listed: list[bool]) -> list[bool]:
        return [kind == "sliding_attention" for kind in self.layer_types] if self.layer_types else unless_listed

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        """The family's own, beside the shared ones."""
        return {}

    def modules(self) -> list[Module]:
        width, inner = self.hidden_size, self.intermediate_size
        queries, keys = self.num_attention_heads * self.head_size, self.kv_heads * self.head_size
        return [
            Module("input_layernorm", "attn_norm", (width,)),
            Module("self_attn.q_proj", "attn_q", (queries, width)),
            Module("self_attn.k_proj", "attn_k", (keys, width)),
            Module("self_attn.v_proj", "attn_v", (keys, width)),
            Module("self_attn.o_proj", "attn_output", (width, queries)),
            Module("post_attention_layernorm", "ffn_norm", (width,)),
            Module("mlp.gate_proj", "ffn_gate", (inner, width)),
            Module("mlp.up_proj", "ffn_up", (inner, width)),
            Module("mlp.down_proj", "ffn_down", (width, inner)),
        ]

    def modules_of(self, layer: int) -> list[Module]:
        """For a family whose layers differ."""
        return self.modules()

    def head_norms(self) -> list[Module]:
        return [Module(f"self_attn.{part}_norm", f"attn_{part}_norm", (self.head_size,)) for part in "qk"]

    def weights(self) -> Iterator[Weight]:
        yield Weight("embed_tokens.weight", EMBEDDING, (self.vocab_size, self.hidden_size))
        for layer in range(self.num_hidden_layers):
            for module in self.modules_of(layer):
                source, target = f"layers.{layer}.{module.source}", f"blk.{layer}.{module.target}"
                rotary = self.head_size if self.rotates_pairs and module.target in ("attn_q", "attn_k") else None
                second = module.second_half and f"blk.{layer}.{module.second_half}.weight"
                yield Weight(
                    f"{source}.weight",
                    f"{target}.weight",
                    module.shape,
                    rotary_head_size=rotary,
                    second_half=second,
                    large_inputs=module.large_inputs,
                    full_precision=module.full_precision,
                )
                if module.biased:
                    yield Weight(f"{source}.bias", f"{target}.bias", module.shape[:1], rotary_head_size=rotary)
        yield Weight("norm.weight", "output_norm.weight", (self.hidden_size,))
        if not self.tie_word_embeddings:
            yield Weight(OUTPUT_HEAD, OUTPUT, (self.vocab_size, self.hidden_size))

    def transformers_config(self, theta: float) -> dict[str, Any]:
        """Rope is spelt the older way, which every release reads."""
        assert self.transformers_names
        architecture, model_type = self.transformers_names
        spelt_below = {"rope_parameters", "rope_scaling", "partial_rotary_factor", "sliding_attention"}
        given = self.model_dump(exclude=spelt_below)
        return {
            "architectures": [architecture],
            "model_type": model_type,
            **{key: value for key, value in given.items() if value is not None or key == "sliding_window"},
            # vLLM knows each activation by one of its names.
            **{key: name for key, name in _ACTIVATIONS.items() if key in given},
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "rope_theta": theta,
            "rope_scaling": self.rope.scaling(self.max_position_embeddings),
        }

    def gpu_splits(self) -> tuple[int, ...]:
        """Each GPU takes whole heads, and whole groups of the rows that it shares."""
        shared = (self.num_attention_heads * self.head_size, self.inner_size)
        group = group_size(self.hidden_size, *shared)
        return tuple(
            gpus
            for gpus in range(1, MOST_GPUS + 1)
            if self.num_attention_heads % gpus == 0
            and (self.kv_heads % gpus == 0 or gpus % self.kv_heads == 0)
            and all(columns % (gpus * group) == 0 for columns in shared)
        )

    def layout(self) -> Layout:
        stated = self.stated_theta
        theta = stated or self.default_theta
        return Layout(
            gguf_architecture=self.gguf_architecture,
            hyperparameters={
                "vocab_size": self.vocab_size,
                "context_length": self.max_position_embeddings,
                "embedding_length": self.hidden_size,
                "feed_forward_length": self.intermediate_size,
                "block_count": self.num_hidden_layers,
                "attention.head_count": self.num_attention_heads,
                "attention.head_count_kv": self.kv_heads,
                "attention.key_length": self.head_size,
                "attention.value_length": self.head_size,
                "attention.layer_norm_rms_epsilon": self.rms_norm_eps,
                "rope.dimension_count": self.rotated,
                "rope.freq_base": theta,
                **self.rope.hyperparameters(self.max_position_embeddings),
                **self.hyperparameters(),
            },
            weights=list(self.weights()),
            transformers_config=self.transformers_config(theta) if self.transformers_names else None,
            half_type=self.half_type,
            gpu_splits=self.gpu_splits(),
            prefix="model.",
            optional_prefix=r"model\.",
            unused=r"rotary_emb\.inv_freq$",
            vocab_size=self.vocab_size,
            width=self.hidden_size,
            layers=self.num_hidden_layers,
            context_length=self.context_length,
            kv_heads=self.kv_heads,
            kv_values_per_token=2 * self.num_hidden_layers * self.kv_heads * self.head_size,
            computed=self.rope.computed(theta, self.head_size),
            warnings=() if stated else (f"config.json has no rope_theta; using {theta:,.0f}, as transformers does.",),
        )


def with_biases(modules: list[Module], *sources: str) -> list[Module]:
    """Gives a bias to the modules whose names begin with one of `sources`."""
    return [module._replace(biased=True) if module.source.startswith(sources) else module for module in modules]

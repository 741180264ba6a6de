"""The text part of Gemma 4."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from guanaco_assets.weights.families.decoder import Module
from guanaco_assets.weights.families.experts import ExpertCount, expert_weights
from guanaco_assets.weights.families.gemma import Gemma, LocalRope
from guanaco_assets.weights.families.layout import (
    HeadSize,
    Hyperparameter,
    LayerCount,
    Layout,
    Positive,
    Size,
    Weight,
    text_part,
    without_vision,
)
from guanaco_assets.weights.families.rope import Rope

_TOWERS = "vision_tower|vision_embedder|embed_vision|audio_tower|embed_audio"
# What llama.cpp's parser of thinking and tool calls looks for.
MARKUP = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>')
_STANDS_STILL = 1e30


class _ProportionalRope(Rope):
    """Turns only the fastest waves of a head, at the speeds that they have when all are turned."""

    rope_type: Literal["proportional"]  # type: ignore[assignment]
    rope_theta: Positive
    partial_rotary_factor: float = Field(default=1, gt=0, le=1)

    @model_validator(mode="after")
    def _scaling_is_complete(self) -> Self:
        return self

    def computed(self, theta: float, head_size: int) -> dict[str, list[float]]:
        turned = int(self.partial_rotary_factor * head_size // 2)
        return {"rope_freqs.weight": [self.factor] * turned + [_STANDS_STILL] * (head_size // 2 - turned)}


class _SlidingRope(LocalRope):
    rope_theta: Positive


class _Ropes(BaseModel):
    full_attention: _ProportionalRope
    sliding_attention: _SlidingRope


_USUAL_ROPES = _Ropes(
    full_attention=_ProportionalRope(rope_type="proportional", rope_theta=1e6, partial_rotary_factor=0.25),
    sliding_attention=_SlidingRope(rope_theta=1e4),
)


class _LayerConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    head_dim: HeadSize | None = None
    num_key_value_heads: Size | None = None


class Gemma4(Gemma):
    gguf_architecture = "gemma4"
    default_theta = _USUAL_ROPES.full_attention.rope_theta

    vocab_size: Size = 262_144
    num_hidden_layers: LayerCount = 30
    max_position_embeddings: Size = 131_072
    tie_word_embeddings: bool = True
    sliding_window: Size = 512
    final_logit_softcapping: Positive | None = None
    use_bidirectional_attention: Literal["vision"] | None = None  # type: ignore[assignment]
    rope_scaling: None = None
    rope_parameters: _Ropes | None = None  # type: ignore[assignment]
    # Newer releases of transformers save the third in place of the first two.
    global_head_dim: HeadSize = 512
    num_global_key_value_heads: Size | None = None
    per_layer_config: dict[int, _LayerConfig] | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: NonNegativeInt = 0
    use_double_wide_mlp: bool = False
    vocab_size_per_layer_input: NonNegativeInt | None = 262_144
    hidden_size_per_layer_input: Size | Literal[0] | None = 256
    enable_moe_block: bool = False
    num_experts: ExpertCount | Literal[0] | None = None
    top_k_experts: Size | Literal[0] | None = None
    moe_intermediate_size: Size | Literal[0] | None = None

    _text_part = model_validator(mode="before")(text_part)

    @model_validator(mode="after")
    def _the_engine_runs_it(self) -> Self:
        sliding, own = self.sliding, self.layers_with_cache
        if not any(sliding):
            raise ValueError("llama.cpp needs layer_types to have both sliding_attention and full_attention")
        if own < 2 or (self.num_kv_shared_layers and sliding[own - 2 : own] != [True, False]):
            raise ValueError(
                "llama.cpp needs the last two layers before the num_kv_shared_layers to be sliding_attention and "
                "full_attention, in that order"
            )
        kinds = {(slides, *self.heads_of(layer)) for layer, slides in enumerate(sliding)}
        if len(kinds) > 2:
            raise ValueError("llama.cpp needs per_layer_config to give all layers of one type the same heads")
        if any(self.num_attention_heads % count or size % 2 for _, count, size in kinds):
            raise ValueError("each layer's key heads should be of an even size, and divide num_attention_heads")
        if self.hidden_size_per_layer_input and self.vocab_size_per_layer_input != self.vocab_size:
            raise ValueError("llama.cpp needs vocab_size_per_layer_input and vocab_size to be equal")
        if self.enable_moe_block and not (self.moe_intermediate_size and 0 < (self.top_k_experts or 0) <= self.experts):
            raise ValueError("enable_moe_block needs moe_intermediate_size, and a top_k_experts of at most num_experts")
        return self

    @property
    def ropes(self) -> _Ropes:
        return self.rope_parameters or _USUAL_ROPES

    @property
    def rope(self) -> Rope:
        """That of the sliding layers, whose heads are the config's own."""
        return self.ropes.sliding_attention

    @property
    def stated_theta(self) -> float | None:
        return self.rope_parameters.full_attention.rope_theta if self.rope_parameters else None

    @property
    def sliding(self) -> list[bool]:
        """Transformers gives the last layer full attention, whatever the config says."""
        return [*self.sliding_pattern(full_every=6)[:-1], False]

    @property
    def layers_with_cache(self) -> int:
        """The later ones attend to the keys and values of these."""
        return self.num_hidden_layers - self.num_kv_shared_layers

    @property
    def experts(self) -> int:
        return self.num_experts or 0 if self.enable_moe_block else 0

    def heads_of(self, layer: int) -> tuple[int, int]:
        """The number of its key heads, and their size."""
        if "per_layer_config" in self.model_fields_set:
            own = (self.per_layer_config or {}).get(layer, _LayerConfig())
            return own.num_key_value_heads or self.kv_heads, own.head_dim or self.head_size
        if self.sliding[layer]:
            return self.kv_heads, self.head_size
        return (self.attention_k_eq_v and self.num_global_key_value_heads) or self.kv_heads, self.global_head_dim

    def inner_size_of(self, layer: int) -> int:
        return self.intermediate_size * (2 if self.use_double_wide_mlp and layer >= self.layers_with_cache else 1)

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        layers = range(self.num_hidden_layers)
        sizes = {"": self.heads_of(layers[-1])[1], "_swa": self.heads_of(self.sliding.index(True))[1]}
        of_heads = ("attention.key_length", "attention.value_length", "rope.dimension_count")
        of_experts = {
            "expert_count": self.experts,
            "expert_used_count": self.top_k_experts or 0,
            "expert_feed_forward_length": self.moe_intermediate_size or 0,
        }
        return {
            **{key + kind: size for key in of_heads for kind, size in sizes.items()},
            "attention.head_count_kv": [self.heads_of(layer)[0] for layer in layers],
            "attention.sliding_window": self.sliding_window,
            "attention.sliding_window_pattern": self.sliding,
            "attention.shared_kv_layers": self.num_kv_shared_layers,
            "feed_forward_length": [self.inner_size_of(layer) for layer in layers],
            "embedding_length_per_layer_input": self.hidden_size_per_layer_input or 0,
            "rope.freq_base_swa": self.ropes.sliding_attention.rope_theta,
            "final_logit_softcapping": self.final_logit_softcapping or 0.0,
            **(of_experts if self.experts else {}),
        }

    def modules_of(self, layer: int) -> list[Module]:
        count, size = self.heads_of(layer)
        own = {"num_key_value_heads": count, "head_dim": size, "intermediate_size": self.inner_size_of(layer)}
        alike, width = self.model_copy(update=own), self.hidden_size
        absent = ["attn_v"] if self.attention_k_eq_v and not self.sliding[layer] else []
        if layer >= self.layers_with_cache:
            absent = ["attn_k", "attn_k_norm", "attn_v"]
        modules = [module for module in (*alike.modules(), *alike.head_norms()) if module.target not in absent]
        if per_layer := self.hidden_size_per_layer_input:
            modules += [
                Module("per_layer_input_gate", "inp_gate", (per_layer, width)),
                Module("per_layer_projection", "proj", (width, per_layer)),
                Module("post_per_layer_input_norm", "post_norm", (width,)),
            ]
        if self.experts:
            modules += [
                Module("router.proj", "ffn_gate_inp", (self.experts, width), full_precision=True),
                Module("post_feedforward_layernorm_1", "post_ffw_norm_1", (width,)),
                Module("pre_feedforward_layernorm_2", "pre_ffw_norm_2", (width,)),
                Module("post_feedforward_layernorm_2", "post_ffw_norm_2", (width,)),
            ]
        return modules

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        width = self.hidden_size
        if per_layer := self.hidden_size_per_layer_input:
            for_all = per_layer * self.num_hidden_layers
            yield Weight("embed_tokens_per_layer.weight", "per_layer_token_embd.weight", (self.vocab_size, for_all))
            yield Weight("per_layer_model_projection.weight", "per_layer_model_proj.weight", (for_all, width))
            yield Weight("per_layer_projection_norm.weight", "per_layer_proj_norm.weight", (per_layer,))
        for layer in range(self.num_hidden_layers):
            source, target = f"layers.{layer}", f"blk.{layer}"
            yield Weight(f"{source}.layer_scalar", f"{target}.layer_output_scale.weight", (1,))
            if experts := self.experts:
                yield Weight(f"{source}.router.scale", f"{target}.ffn_gate_inp.scale", (width,))
                yield Weight(f"{source}.router.per_expert_scale", f"{target}.ffn_down_exps.scale", (experts,))
                yield from expert_weights(layer, "experts", experts, width, self.moe_intermediate_size or 0)

    def layout(self) -> Layout:
        layout, layers = without_vision(super().layout(), _TOWERS), range(self.num_hidden_layers)
        full, (full_heads, full_size) = self.ropes.full_attention, self.heads_of(layers[-1])
        keys = [count * size for count, size in map(self.heads_of, layers[: self.layers_with_cache])]
        # The first checkpoints have the tensors that a layer would need for a cache of its own.
        sharing = "|".join(map(str, layers[self.layers_with_cache :]))
        return replace(
            layout,
            unused=rf"{layout.unused}|\blayers\.({sharing})\.self_attn\.[kv]_(proj|norm)\.",
            computed=full.computed(full.rope_theta, full_size),
            kv_heads=min(self.kv_heads, full_heads),
            # Without flash attention, llama.cpp gives every layer room for the widest one's values.
            kv_values_per_token=sum(keys) + len(keys) * max(keys),
            own_tokenizer="gemma4",
            reply_markup=MARKUP,
        )


class Gemma4Unified(Gemma4):
    """It takes images and sound with no towers, and its text model has neither per-layer embeddings nor experts."""

    max_position_embeddings: Size = 262_144
    sliding_window: Size = 1024
    hidden_size_per_layer_input: Literal[0] | None = 0
    enable_moe_block: Literal[False] = False

"""The text part of Qwen3.5, dense or a mixture of experts. Most of its layers keep a recurrent state, not a cache."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from guanaco_assets.weights.families.decoder import Decoder, Module
from guanaco_assets.weights.families.experts import ExpertCount, Mixture
from guanaco_assets.weights.families.layout import (
    HeadSize,
    Hyperparameter,
    LayerCount,
    Layout,
    Size,
    Tiling,
    Weight,
    text_part,
    without_vision,
)
from guanaco_assets.weights.families.rope import Rope

_F32_BYTES = 4
# Transformers always normalizes a linear layer's queries and keys with this, and the engine with rms_norm_eps.
_EPSILON = 1e-6


class _PartialRope(Rope):
    partial_rotary_factor: float = Field(default=1, gt=0, le=1)


class Qwen35(Decoder):
    gguf_architecture = "qwen35"

    vocab_size: Size = 248_320
    hidden_size: Size = 4096
    intermediate_size: Size = 12_288
    num_hidden_layers: LayerCount = 32
    num_attention_heads: HeadSize = 16
    num_key_value_heads: Size | None = 4
    head_dim: HeadSize | None = 256
    max_position_embeddings: Size = 32_768
    hidden_act: Literal["silu", "swish"] = "silu"
    output_gate_type: Literal["silu", "swish"] = "silu"
    attention_bias: Literal[False] = False
    rope_scaling: _PartialRope | None = None
    rope_parameters: _PartialRope | None = None
    partial_rotary_factor: float = Field(default=0.25, gt=0, le=1)
    layer_types: list[Literal["full_attention", "linear_attention"]] | None = None  # type: ignore[assignment]
    full_attention_interval: Size = 4
    linear_conv_kernel_dim: Annotated[HeadSize, Field(gt=1)] = 4
    linear_key_head_dim: HeadSize = 128
    linear_value_head_dim: HeadSize = 128
    linear_num_key_heads: HeadSize = 16
    linear_num_value_heads: HeadSize = 32

    _text_part = model_validator(mode="before")(text_part)

    @model_validator(mode="after")
    def _the_engine_runs_it(self) -> Self:
        if self.linear_num_value_heads % self.linear_num_key_heads:
            raise ValueError("linear_num_value_heads should be a multiple of linear_num_key_heads")
        if self.linear_key_head_dim != self.linear_value_head_dim:
            raise ValueError("llama.cpp needs linear_key_head_dim and linear_value_head_dim to be equal")
        if len(set(self.linear_layers)) < 2:
            raise ValueError("llama.cpp needs layer_types to have both linear_attention and full_attention")
        if self.rms_norm_eps != _EPSILON:
            raise ValueError(f"llama.cpp runs linear attention as transformers does only if rms_norm_eps is {_EPSILON}")
        return self

    @property
    def linear_layers(self) -> list[bool]:
        if self.layer_types:
            return [kind == "linear_attention" for kind in self.layer_types]
        return [(layer + 1) % self.full_attention_interval > 0 for layer in range(self.num_hidden_layers)]

    @property
    def linear_values(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim

    @property
    def linear_channels(self) -> int:
        """Queries, keys and values, in that order."""
        return 2 * self.linear_num_key_heads * self.linear_key_head_dim + self.linear_values

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        # In a text, a token's time, height and width are one position, so mrope_section makes no difference to
        # transformers. The engine leaves a wave unturned unless the three take turns to the end.
        sections = [len(range(axis, self.rotated // 2, 3)) for axis in range(3)]
        return {
            **super().hyperparameters(),
            "rope.dimension_sections": [*sections, 0],
            "attention.recurrent_layers": self.linear_layers,
            "ssm.conv_kernel": self.linear_conv_kernel_dim,
            "ssm.inner_size": self.linear_values,
            "ssm.state_size": self.linear_key_head_dim,
            "ssm.time_step_rank": self.linear_num_value_heads,
            "ssm.group_count": self.linear_num_key_heads,
        }

    def modules_of(self, layer: int) -> list[Module]:
        changes: dict[str, dict[str, Any]] = {
            "ffn_norm": {"target": "post_attention_norm"},
            # Each head's queries are followed by the gate of its output.
            "attn_q": {"shape": (2 * self.num_attention_heads * self.head_size, self.hidden_size)},
        }
        modules = [one._replace(**changes.get(one.target, {})) for one in (*self.modules(), *self.head_norms())]
        return (
            [one for one in modules if not one.source.startswith("self_attn.")]
            if self.linear_layers[layer]
            else modules
        )

    def weights(self) -> Iterator[Weight]:
        for weight in super().weights():  # These norms multiply by 1 + weight. That of a linear layer does not.
            yield replace(weight, plus=1) if weight.target.endswith("norm.weight") else weight
        for layer, is_linear in enumerate(self.linear_layers):
            for weight in self._linear_attention() if is_linear else ():
                source, target = f"layers.{layer}.linear_attn.{weight.source}", f"blk.{layer}.{weight.target}"
                yield replace(weight, source=source, target=target)

    def _linear_attention(self) -> list[Weight]:
        width, heads, size = self.hidden_size, self.linear_num_value_heads, self.linear_value_head_dim
        values, channels, kernel = self.linear_values, self.linear_channels, self.linear_conv_kernel_dim
        by_head = Tiling(self.linear_num_key_heads, heads // self.linear_num_key_heads)
        by_value = replace(by_head, head_size=size)
        by_channel = replace(by_value, first=channels - values)
        return [
            Weight("in_proj_qkv.weight", "attn_qkv.weight", (channels, width), tiled_rows=by_channel),
            Weight("in_proj_z.weight", "attn_gate.weight", (values, width), tiled_rows=by_value),
            Weight("in_proj_a.weight", "ssm_alpha.weight", (heads, width), tiled_rows=by_head),
            Weight("in_proj_b.weight", "ssm_beta.weight", (heads, width), tiled_rows=by_head),
            Weight(
                "conv1d.weight", "ssm_conv1d.weight", (channels, 1, kernel), tiled_rows=by_channel, full_precision=True
            ),
            Weight("dt_bias", "ssm_dt.bias", (heads,), tiled_rows=by_head),
            Weight("A_log", "ssm_a", (heads,), tiled_rows=by_head, is_logarithm=True, times=-1),
            Weight("norm.weight", "ssm_norm.weight", (size,)),
            Weight("out_proj.weight", "ssm_out.weight", (width, values), tiled_columns=by_value),
        ]

    def gpu_splits(self) -> tuple[int, ...]:
        return tuple(gpus for gpus in super().gpu_splits() if self.linear_num_key_heads % gpus == 0)

    def layout(self) -> Layout:
        linear = sum(self.linear_layers)
        # The convolution's last inputs, and a square matrix for each value head.
        state = (self.linear_conv_kernel_dim - 1) * self.linear_channels + self.linear_values * self.linear_key_head_dim
        return replace(
            without_vision(super().layout(), "visual|mtp"),  # The second only drafts tokens.
            kv_values_per_token=2 * (self.num_hidden_layers - linear) * self.kv_heads * self.head_size,
            state_bytes_per_slot=linear * state * _F32_BYTES,
        )


class Qwen35Moe(Qwen35, Mixture):
    gguf_architecture = "qwen35moe"

    hidden_size: Size = 2048
    num_hidden_layers: LayerCount = 40
    num_key_value_heads: Size | None = 2
    moe_intermediate_size: Size = 512
    shared_expert_intermediate_size: Size = 512
    num_experts: ExpertCount = 256
    num_experts_per_tok: Size = 8

    @property
    def experts(self) -> int:
        return self.num_experts

    @property
    def inner_size(self) -> int:
        return self.moe_intermediate_size

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {**super().hyperparameters(), "expert_shared_feed_forward_length": self.shared_expert_intermediate_size}

    def modules(self) -> list[Module]:
        width, inner = self.hidden_size, self.shared_expert_intermediate_size
        return [
            *super().modules(),
            Module("mlp.shared_expert.gate_proj", "ffn_gate_shexp", (inner, width)),
            Module("mlp.shared_expert.up_proj", "ffn_up_shexp", (inner, width)),
            Module("mlp.shared_expert.down_proj", "ffn_down_shexp", (width, inner)),
            Module("mlp.shared_expert_gate", "ffn_gate_inp_shexp", (1, width), full_precision=True),
        ]

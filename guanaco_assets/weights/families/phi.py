"""Phi-3, Phi-3.5, Phi-4 and Phi-4-mini."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from guanaco_assets.weights.families.decoder import Decoder, Module
from guanaco_assets.weights.families.layout import Hyperparameter, Positive, Size
from guanaco_assets.weights.families.rope import Rope


class _LongRope(Rope):
    """Slows each wave by a factor of its own. The first configs called it `su` or `yarn`."""

    rope_type: Literal["default", "longrope", "su", "yarn"] = Field(  # type: ignore[assignment]
        default="default", validation_alias=AliasChoices("rope_type", "type")
    )
    partial_rotary_factor: float = Field(default=1, gt=0, le=1)
    short_factor: tuple[Positive, ...] = ()
    long_factor: tuple[Positive, ...] = ()
    attention_factor: None = None

    @model_validator(mode="after")
    def _scaling_is_complete(self) -> Self:
        if "factor" in self.model_fields_set:
            raise ValueError("factor should be left out, as it follows from max_position_embeddings")
        return self

    def hyperparameters(self, context_length: int) -> dict[str, Hyperparameter]:
        return {}

    # The engines pick the factors by the size of their slots, which may pass the context, and not by the length of
    # the text. So both are given the short ones twice.
    def scaling(self, context_length: int) -> dict[str, Any] | None:
        factors = {name: list(self.short_factor) for name in ("short_factor", "long_factor")}
        return None if self.rope_type == "default" else {"rope_type": "longrope", **factors}

    def computed(self, theta: float, head_size: int) -> dict[str, list[float]]:
        names = () if self.rope_type == "default" else ("rope_factors_long.weight", "rope_factors_short.weight")
        return {name: list(self.short_factor) for name in names}


class Phi3(Decoder):
    gguf_architecture = "phi3"
    transformers_names = ("Phi3ForCausalLM", "phi3")

    max_position_embeddings: Size = 4096
    original_max_position_embeddings: Annotated[Size, Field(gt=1)] = 4096
    rms_norm_eps: Positive = 1e-5
    hidden_act: Literal["silu", "swish"] = "silu"
    sliding_window: Size | None = None
    rope_scaling: _LongRope | None = None
    rope_parameters: _LongRope | None = None
    partial_rotary_factor: float = Field(default=1, gt=0, le=1)

    @model_validator(mode="after")
    def _heads_and_waves_fit(self) -> Self:
        self.require_heads_to_fill_the_width()
        rope, waves = self.rope, self.rotated // 2
        if self.is_scaled and not len(rope.short_factor) == len(rope.long_factor) == waves:
            raise ValueError(f"short_factor and long_factor should each hold {waves} numbers")
        return self

    @property
    def rope(self) -> _LongRope:
        return self.rope_scaling or self.rope_parameters or _LongRope()

    @property
    def is_scaled(self) -> bool:
        return self.rope.rope_type != "default"

    @property
    def context_length(self) -> int:
        """The engines cannot change to the long factors within a text, and llama.cpp has no window for Phi."""
        longest = self.max_position_embeddings
        unscaled = self.original_max_position_embeddings if self.is_scaled else longest
        return min(longest, unscaled, self.sliding_window or longest)

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        original = self.original_max_position_embeddings
        stretch = max(self.max_position_embeddings / original, 1) if self.is_scaled else 1
        return {
            "rope.scaling.attn_factor": math.sqrt(1 + math.log(stretch) / math.log(original)),
            "attention.sliding_window": 0,
        }

    def modules(self) -> list[Module]:
        width, fused = self.hidden_size, (self.num_attention_heads + 2 * self.kv_heads) * self.head_size
        apart = ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up")
        return [
            *(module for module in super().modules() if module.target not in apart),
            Module("self_attn.qkv_proj", "attn_qkv", (fused, width)),
            Module("mlp.gate_up_proj", "ffn_up", (2 * self.intermediate_size, width)),
        ]

    def transformers_config(self, theta: float) -> dict[str, Any]:
        return {**super().transformers_config(theta), "partial_rotary_factor": self.rotated_share, "pad_token_id": None}

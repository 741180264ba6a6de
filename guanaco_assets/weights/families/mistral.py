"""Mistral 7B, Nemo and Small, Ministral 8B and 3, and the text part of those that see images."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, model_validator

from guanaco_assets.weights.families.decoder import Decoder
from guanaco_assets.weights.families.layout import (
    Family,
    HeadSize,
    Hyperparameter,
    Layout,
    Positive,
    Size,
    without_vision,
)
from guanaco_assets.weights.families.rope import Rope

_DRAWS_NO_ATTENTION = -1e30


class Mistral(Decoder):
    gguf_architecture = "llama"
    transformers_names = ("MistralForCausalLM", "mistral")
    rotates_pairs = True

    num_key_value_heads: Size | None = 8
    max_position_embeddings: Size = 131_072
    hidden_act: Literal["silu", "swish"] = "silu"
    sliding_window: Size | None = 4096

    def transformers_config(self, theta: float) -> dict[str, Any]:
        """Only transformers' `ministral` reads layer_types, and vLLM only if they differ."""
        config = super().transformers_config(theta)
        if self.sliding_window and len(set(self.layer_types or ())) > 1:
            return {**config, "model_type": "ministral"}
        slides = "sliding_attention" in config.pop("layer_types", ["sliding_attention"])
        return {**config, "sliding_window": self.sliding_window if slides else None}

    def layout(self) -> Layout:
        layout, layers = super().layout(), self.num_hidden_layers
        sliding = self.sliding_layers([True] * layers)
        if self.sliding_window is None or self.sliding_window >= self.context_length or not any(sliding):
            return layout
        # The engine's `llama` ignores a window. Its `granite_swa` is the same network with a window, a scale on
        # the logits and attention sinks, and the last two can be made to do nothing.
        sink = [_DRAWS_NO_ATTENTION] * self.num_attention_heads
        return replace(
            layout,
            gguf_architecture="granite_swa",
            hyperparameters={
                **layout.hyperparameters,
                "attention.sliding_window": self.sliding_window,
                "attention.sliding_window_pattern": sliding,
                "logit_scale": 1.0,
            },
            computed={**layout.computed, **{f"blk.{layer}.attn_sinks.weight": sink for layer in range(layers)}},
        )


class _RopeWithTemperature(Rope):
    """Past the original length, the queries grow with the logarithm of the position."""

    original_max_position_embeddings: Size
    llama_4_scaling_beta: float = Field(ge=0, lt=100)


class Ministral3(Decoder):
    gguf_architecture = "mistral3"
    transformers_names = ("Ministral3ForCausalLM", "ministral3")
    rotates_pairs = True

    num_key_value_heads: Size | None = 8
    head_dim: HeadSize | None = 128
    max_position_embeddings: Size = 262_144
    rms_norm_eps: Positive = 1e-5
    hidden_act: Literal["silu", "swish"] = "silu"
    sliding_window: None = None
    rope_scaling: None = None
    rope_parameters: _RopeWithTemperature

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {
            "attention.temperature_scale": self.rope_parameters.llama_4_scaling_beta,
            "rope.scaling.original_context_length": self.rope_parameters.original_max_position_embeddings,
        }

    def transformers_config(self, theta: float) -> dict[str, Any]:
        """No release of transformers that spells rope the older way knows this family."""
        config, rope = super().transformers_config(theta), self.rope_parameters
        beta = rope.llama_4_scaling_beta
        original = {"original_max_position_embeddings": rope.original_max_position_embeddings}
        scaling = config.pop("rope_scaling") or {"rope_type": "default"}
        return {
            **config,
            "rope_parameters": {**scaling, **original, "rope_theta": theta, "llama_4_scaling_beta": beta},
            "llama_4_scaling": {**original, "beta": beta},  # where vLLM looks
        }


class _MistralText(Mistral):
    model_type: Literal["mistral"] = Field(exclude=True)


class _Ministral3Text(Ministral3):
    model_type: Literal["ministral3"] = Field(exclude=True)


class Mistral3(Family):
    """Mistral Small 3.1 and 3.2, and Ministral 3 as it is published."""

    text_config: _MistralText | _Ministral3Text = Field(discriminator="model_type")

    @model_validator(mode="before")
    @classmethod
    def _outer_config_ties(cls, config: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(text := config.get("text_config"), dict):
            return config
        tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings", True))
        return {"text_config": {"model_type": "mistral", **text, "tie_word_embeddings": tied}}

    def layout(self) -> Layout:
        return without_vision(self.text_config.layout())

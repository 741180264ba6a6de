"""What all Gemmas share, Gemma 2, and the text part of Gemma 3."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from guanaco_assets.weights.families.decoder import Decoder, Module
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


class Gemma(Decoder):
    half_type = "BF16"  # Its activations overflow F16.

    hidden_size: Size = 2304
    intermediate_size: Size = 9216
    num_hidden_layers: LayerCount = 26
    num_attention_heads: HeadSize = 8
    num_key_value_heads: Size | None = 4
    head_dim: HeadSize | None = 256
    sliding_window: Size = 4096
    hidden_activation: Literal["gelu_pytorch_tanh", "gelu_new", "gelu_fast"] = "gelu_pytorch_tanh"
    attention_bias: Literal[False] = False
    use_bidirectional_attention: Literal[False] | None = None

    def sliding_pattern(self, full_every: int) -> list[bool]:
        return self.sliding_layers([(layer + 1) % full_every > 0 for layer in range(self.num_hidden_layers)])

    def modules(self) -> list[Module]:
        return [
            *(module for module in super().modules() if module.target != "ffn_norm"),
            Module("post_attention_layernorm", "post_attention_norm", (self.hidden_size,)),
            Module("pre_feedforward_layernorm", "ffn_norm", (self.hidden_size,)),
            Module("post_feedforward_layernorm", "post_ffw_norm", (self.hidden_size,)),
        ]


class _EarlierGemma(Gemma):
    # The last tensor that the queries pass through.
    query_tensor: ClassVar[str]
    layers_of_27b: ClassVar[int]

    query_pre_attn_scalar: Size = 256

    def window(self, full_every: int) -> dict[str, Hyperparameter]:
        return {
            "attention.sliding_window": self.sliding_window,
            "attention.sliding_window_pattern": self.sliding_pattern(full_every),
        }

    def weights(self) -> Iterator[Weight]:
        # The engine guesses query_pre_attn_scalar from the number of layers, so the queries make up the difference.
        is_27b = self.num_hidden_layers == self.layers_of_27b
        guess = self.hidden_size // self.num_attention_heads if is_27b else self.head_size
        for weight in super().weights():
            yield replace(
                weight,
                plus=1 if weight.target.endswith("norm.weight") else 0,  # Gemma's norms multiply by 1 + weight.
                times=math.sqrt(guess / self.query_pre_attn_scalar) if self.query_tensor in weight.target else 1,
            )


class Gemma2(_EarlierGemma):
    gguf_architecture = "gemma2"
    transformers_names = ("Gemma2ForCausalLM", "gemma2")
    query_tensor = ".attn_q."
    layers_of_27b = 46

    vocab_size: Size = 256_000
    max_position_embeddings: Size = 8192
    tie_word_embeddings: Literal[True] = True  # The engine has no place for a separate head.
    attn_logit_softcapping: Positive = 50.0
    final_logit_softcapping: Positive = 30.0

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {
            **self.window(full_every=2),
            "attn_logit_softcapping": self.attn_logit_softcapping,
            "final_logit_softcapping": self.final_logit_softcapping,
        }


class LocalRope(Rope):
    rope_type: Literal["default"] = "default"


class Gemma3(_EarlierGemma):
    gguf_architecture = "gemma3"
    transformers_names = ("Gemma3ForCausalLM", "gemma3_text")
    query_tensor = ".attn_q_norm."
    layers_of_27b = 62
    default_theta = 1_000_000.0

    vocab_size: Size = 262_208
    max_position_embeddings: Size = 131_072
    tie_word_embeddings: bool = True
    sliding_window_pattern: Size = 6
    sliding_attention: LocalRope | None = None
    rope_local_base_freq: Positive | None = None
    final_logit_softcapping: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _text_part(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Newer configs have a rope for each kind of layer."""
        config = text_part(config)
        if isinstance(ropes := config.get("rope_parameters"), dict) and "full_attention" in ropes:
            return config | ropes | {"rope_parameters": ropes["full_attention"]}
        return config

    @property
    def local_theta(self) -> float | None:
        return (self.sliding_attention or Rope()).rope_theta or self.rope_local_base_freq

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {
            **self.window(self.sliding_window_pattern),
            "rope.freq_base_swa": self.local_theta or Decoder.default_theta,
            "final_logit_softcapping": self.final_logit_softcapping or 0.0,
        }

    def transformers_config(self, theta: float) -> dict[str, Any]:
        return {**super().transformers_config(theta), "rope_local_base_freq": self.local_theta or Decoder.default_theta}

    def modules(self) -> list[Module]:
        return [*super().modules(), *self.head_norms()]

    def layout(self) -> Layout:
        layout = without_vision(super().layout())
        assumed = f"config.json has no rope_local_base_freq; using {Decoder.default_theta:,.0f}, as transformers does."
        return replace(
            layout,
            tokens_without_rows=("<image_soft_token>",),
            warnings=layout.warnings if self.local_theta else (*layout.warnings, assumed),
        )

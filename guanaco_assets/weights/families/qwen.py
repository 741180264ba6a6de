"""Qwen2, Qwen2.5 and Qwen3."""

from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from guanaco_assets.weights.families.decoder import Decoder, Module, with_biases
from guanaco_assets.weights.families.layout import HeadSize, Size


class _Qwen(Decoder):
    num_key_value_heads: Size | None = 32
    max_position_embeddings: Size = 32_768
    hidden_act: Literal["silu", "swish"] = "silu"
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096
    max_window_layers: NonNegativeInt = 28

    @property
    def context_length(self) -> int:
        """The engine has no window for Qwen, which makes no difference to a text that fits in one."""
        late_layers = [layer >= self.max_window_layers for layer in range(self.num_hidden_layers)]
        if self.use_sliding_window and self.sliding_window and any(self.sliding_layers(late_layers)):
            return min(self.sliding_window, self.max_position_embeddings)
        return self.max_position_embeddings


class Qwen2(_Qwen):
    gguf_architecture = "qwen2"
    transformers_names = ("Qwen2ForCausalLM", "qwen2")

    @model_validator(mode="after")
    def _heads_fill_the_width(self) -> Self:
        self.require_heads_to_fill_the_width()
        return self

    def modules(self) -> list[Module]:
        return with_biases(super().modules(), "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")


class Qwen3(_Qwen):
    gguf_architecture = "qwen3"
    transformers_names = ("Qwen3ForCausalLM", "qwen3")

    head_dim: HeadSize | None = 128
    attention_bias: Literal[False] = False

    def modules(self) -> list[Module]:
        return [*super().modules(), *self.head_norms()]

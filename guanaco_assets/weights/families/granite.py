"""Granite 3, and those of Granite 4.0 that have neither Mamba layers nor experts."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from guanaco_assets.weights.families.decoder import Module
from guanaco_assets.weights.families.layout import Hyperparameter, Positive, Size
from guanaco_assets.weights.families.llama import Llama

# The older and the newer name of a layer that is not Mamba's.
_ATTENTION = ("attention", "full_attention")
_DENSE_ONES = "Of Granite 4.0, only those with no -h- in their names are supported, such as granite-4.0-micro"


class Granite(Llama):
    """A Llama with four multipliers."""

    gguf_architecture = "granite"
    transformers_names = ("GraniteForCausalLM", "granite")

    # Transformers gives Granite no window, but vLLM would if this named one.
    layer_types: list[Any] | None = Field(default=None, exclude=True)
    embedding_multiplier: Positive = 1.0
    attention_multiplier: Positive = 1.0
    residual_multiplier: Positive = 1.0
    logits_scaling: Positive = 1.0

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {
            "embedding_scale": self.embedding_multiplier,
            "attention.scale": self.attention_multiplier,
            "residual_scale": self.residual_multiplier,
            "logit_scale": self.logits_scaling,
        }


class Granite4(Granite):
    """With no experts, the feed-forward that they would share is the only one."""

    transformers_names = ("GraniteMoeHybridForCausalLM", "granitemoehybrid")
    half_type = "BF16"  # At a text's first token, the 350M's feed-forward passes F16's largest number.

    shared_intermediate_size: Size = 1024
    position_embedding_type: Literal["rope"]
    mlp_bias: Literal[False] = Field(default=False, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _is_dense(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Where either key is left out, transformers builds what is refused here."""
        kinds = config.get("layer_types")
        if not isinstance(kinds, list) or any(kind not in _ATTENTION for kind in kinds):
            raise ValueError(f"It has Mamba layers, since layer_types is not all attention. {_DENSE_ONES}")
        if config.get("num_local_experts") != 0:
            raise ValueError(f"It has experts, since num_local_experts is not 0. {_DENSE_ONES}")
        return config

    @model_validator(mode="after")
    def _heads_fill_the_width(self) -> Self:
        self.require_heads_to_fill_the_width()  # vLLM reads no head_dim here.
        return self

    @property
    def inner_size(self) -> int:
        return self.shared_intermediate_size

    def hyperparameters(self) -> Mapping[str, Hyperparameter]:
        return {**super().hyperparameters(), "feed_forward_length": self.inner_size}

    def modules(self) -> list[Module]:
        width, inner = self.hidden_size, self.inner_size
        return [
            *(module for module in super().modules() if not module.source.startswith("mlp.")),
            Module("shared_mlp.input_linear", "ffn_gate", (2 * inner, width), second_half="ffn_up"),
            Module("shared_mlp.output_linear", "ffn_down", (width, inner), large_inputs=True),
        ]

    def transformers_config(self, theta: float) -> dict[str, Any]:
        return {
            **super().transformers_config(theta),
            "layer_types": [_ATTENTION[0]] * self.num_hidden_layers,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "mamba_n_heads": 1,  # Unused, but transformers wants it to divide the width.
        }

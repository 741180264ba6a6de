"""SmolLM3: a Llama in which every fourth layer has no position embedding."""

from typing import Any, Literal, Self

from pydantic import model_validator

from guanaco_assets.weights.families.decoder import Decoder
from guanaco_assets.weights.families.layout import Size

# llama.cpp reads no pattern from the file.
_ENGINES_INTERVAL = 4


class SmolLm3(Decoder):
    gguf_architecture = "smollm3"
    transformers_names = ("SmolLM3ForCausalLM", "smollm3")
    rotates_pairs = True
    default_theta = 2_000_000.0

    num_key_value_heads: Size | None = 4
    max_position_embeddings: Size = 32_768
    hidden_act: Literal["silu", "swish"] = "silu"
    tie_word_embeddings: bool = True
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    use_sliding_window: bool = False
    # Despite its name, 1 marks a layer that has rope.
    no_rope_layers: list[bool] | None = None
    no_rope_layer_interval: Size = 4

    @model_validator(mode="after")
    def _layers_are_the_engines(self) -> Self:
        stated = self._rope_layers(self.no_rope_layer_interval) if self.no_rope_layers is None else self.no_rope_layers
        if stated[: self.num_hidden_layers] != self._rope_layers(_ENGINES_INTERVAL):
            raise ValueError(
                "llama.cpp leaves rope out of every fourth layer and no other, so no_rope_layers should repeat "
                "1, 1, 1, 0 over all the layers, or be left out with a no_rope_layer_interval of 4"
            )
        if any(self.sliding_layers([self.use_sliding_window])):
            raise ValueError(
                "llama.cpp has no sliding window for SmolLM3, so use_sliding_window should be false and "
                "layer_types all full_attention"
            )
        return self

    def _rope_layers(self, interval: int) -> list[bool]:
        return [number % interval != 0 for number in range(1, self.num_hidden_layers + 1)]

    def transformers_config(self, theta: float) -> dict[str, Any]:
        return {
            **super().transformers_config(theta),
            "no_rope_layers": [*map(int, self._rope_layers(_ENGINES_INTERVAL))],
            "pad_token_id": None,  # The default one may lie beyond the embedding.
        }

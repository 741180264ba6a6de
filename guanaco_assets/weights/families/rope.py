"""Rotary position embeddings, as old and new configs spell them."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from guanaco_assets.weights.families.layout import Hyperparameter, Positive, Size


class Rope(BaseModel):
    """The value of `rope_scaling` or `rope_parameters`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # `dynamic` changes nothing within max_position_embeddings, and no text is longer.
    rope_type: Literal["default", "dynamic", "linear", "llama3", "yarn"] = Field(
        default="default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: Positive | None = None
    partial_rotary_factor: float = Field(default=1, ge=1, le=1)
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size | None = None
    # The engine's YaRN has only the usual values of these.
    beta_fast: Literal[32] | None = None
    beta_slow: Literal[1] | None = None
    truncate: Literal[True] = True
    attention_factor: Positive | None = None
    # Transformers takes a 0 as it takes none.
    mscale: Positive | Literal[0] | None = None
    mscale_all_dim: Positive | Literal[0] | None = None

    @model_validator(mode="after")
    def _scaling_is_complete(self) -> Self:
        if self.rope_type != "default" and "factor" not in self.model_fields_set:
            raise ValueError(f"{self.rope_type} scaling needs a factor")
        if self.rope_type == "llama3" and not self.original_max_position_embeddings:
            raise ValueError("llama3 scaling needs original_max_position_embeddings")
        if self.high_freq_factor < self.low_freq_factor:
            raise ValueError("high_freq_factor should not be below low_freq_factor")
        return self

    @property
    def _own_attention_factor(self) -> float | None:
        """What YaRN multiplies queries and keys by, if that is not the usual."""
        if self.attention_factor is None and self.mscale and self.mscale_all_dim:
            return self._sharpening(self.mscale) / self._sharpening(self.mscale_all_dim)
        return self.attention_factor

    def _sharpening(self, strength: float = 1) -> float:
        return 1 + 0.1 * strength * math.log(max(self.factor, 1))

    def hyperparameters(self, context_length: int) -> dict[str, Hyperparameter]:
        if self.rope_type not in ("linear", "yarn"):
            return {}
        scaling: dict[str, Hyperparameter] = {"rope.scaling.type": self.rope_type, "rope.scaling.factor": self.factor}
        if self.rope_type == "yarn":
            scaling["rope.scaling.original_context_length"] = self.original_max_position_embeddings or context_length
            if own := self._own_attention_factor:  # The engine multiplies this by the usual one.
                scaling["rope.scaling.attn_factor"] = own / self._sharpening()
        return scaling

    def scaling(self, context_length: int) -> dict[str, Any] | None:
        """For config.json. vLLM would apply `dynamic` scaling to short texts too, so that is left out."""
        original = {"original_max_position_embeddings": self.original_max_position_embeddings or context_length}
        bands = {"low_freq_factor": self.low_freq_factor, "high_freq_factor": self.high_freq_factor}
        yarn = {**original, "attention_factor": factor} if (factor := self._own_attention_factor) else original
        own: dict[str, Mapping[str, float]] = {"linear": {}, "yarn": yarn, "llama3": {**original, **bands}}
        if self.rope_type not in own:
            return None
        return {"rope_type": self.rope_type, "factor": self.factor, **own[self.rope_type]}

    def computed(self, theta: float, head_size: int) -> dict[str, list[float]]:
        if self.rope_type != "llama3":
            return {}
        wavelengths = (math.tau * theta ** (pair / head_size) for pair in range(0, head_size, 2))
        return {"rope_freqs.weight": [self._llama3_slowdown(wavelength) for wavelength in wavelengths]}

    def _llama3_slowdown(self, wavelength: float) -> float:
        """Slow waves are slowed by `factor`, fast ones not at all, and those between by a blend."""
        turns = (self.original_max_position_embeddings or 0) / wavelength
        if turns >= self.high_freq_factor:
            return 1.0
        if turns <= self.low_freq_factor:
            return self.factor
        kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        return 1 / (kept + (1 - kept) / self.factor)

"""The families that Guanaco converts. Any other model is served as it is, or as a ready GGUF."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.validation import problems
from guanaco_assets.weights.families.experts import Mixtral, Qwen3Moe
from guanaco_assets.weights.families.gemma import Gemma2, Gemma3
from guanaco_assets.weights.families.gemma4 import Gemma4, Gemma4Unified
from guanaco_assets.weights.families.gpt2 import Gpt2
from guanaco_assets.weights.families.granite import Granite, Granite4
from guanaco_assets.weights.families.layout import OUTPUT_HEAD, SCORE_HEAD, Family, Layout, Weight
from guanaco_assets.weights.families.llama import Llama
from guanaco_assets.weights.families.mistral import Ministral3, Mistral, Mistral3
from guanaco_assets.weights.families.phi import Phi3
from guanaco_assets.weights.families.qwen import Qwen2, Qwen3
from guanaco_assets.weights.families.qwen35 import Qwen35, Qwen35Moe
from guanaco_assets.weights.families.smollm import SmolLm3

Config = TypeVar("Config", bound=BaseModel)

WRITES_TEXT = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
# How pydantic's names end for values that no engine could use. The others may be a variant that only we lack.
_MALFORMED = ("_type", "_parsing", "_from_float", "greater_than", "less_than", "finite_number")

LANGUAGE_MODELS: dict[str, type[Family]] = {
    "LlamaForCausalLM": Llama,
    "MistralForCausalLM": Mistral,
    "Mistral3ForConditionalGeneration": Mistral3,
    "MinistralForCausalLM": Mistral,
    "Ministral3ForCausalLM": Ministral3,
    "MixtralForCausalLM": Mixtral,
    "Phi3ForCausalLM": Phi3,
    "Qwen2ForCausalLM": Qwen2,
    "Qwen3ForCausalLM": Qwen3,
    "Qwen3MoeForCausalLM": Qwen3Moe,
    "Qwen3_5ForCausalLM": Qwen35,
    "Qwen3_5ForConditionalGeneration": Qwen35,
    "Qwen3_5MoeForCausalLM": Qwen35Moe,
    "Qwen3_5MoeForConditionalGeneration": Qwen35Moe,
    "Gemma2ForCausalLM": Gemma2,
    "Gemma3ForCausalLM": Gemma3,
    "Gemma3ForConditionalGeneration": Gemma3,
    "Gemma4ForCausalLM": Gemma4,
    "Gemma4ForConditionalGeneration": Gemma4,
    "Gemma4UnifiedForCausalLM": Gemma4Unified,
    "Gemma4UnifiedForConditionalGeneration": Gemma4Unified,
    "SmolLM3ForCausalLM": SmolLm3,
    "GraniteForCausalLM": Granite,
    "GraniteMoeHybridForCausalLM": Granite4,
    "GPT2LMHeadModel": Gpt2,
}
REWARD_MODELS: dict[str, type[Family]] = {
    "LlamaForSequenceClassification": Llama,
    "MistralForSequenceClassification": Mistral,
    "Qwen2ForSequenceClassification": Qwen2,
    "Qwen3ForSequenceClassification": Qwen3,
    "Gemma2ForSequenceClassification": Gemma2,
    "Gemma3TextForSequenceClassification": Gemma3,
    "GPT2ForSequenceClassification": Gpt2,
}


class _Labels(BaseModel):
    num_labels: int | None = None
    id2label: dict[str, Any] | None = None


class UnconvertibleError(RefusedError):
    """The model may be sound, and have another way in. The message gives only the cause."""


class AlreadyQuantizedError(UnconvertibleError):
    pass


class NotCausalError(UnconvertibleError):
    """Its name is not that of a model that writes text, though vLLM lists a few of those."""


def architecture_in(config: Mapping[str, Any], label: str) -> str:
    match config.get("architectures"):
        case [str(architecture), *_]:
            return architecture
    raise RefusedError(
        f"config.json in {label} names no architecture. Set `architectures` to its class, such as LlamaForCausalLM."
    )


def with_changes(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    text = config.get("text_config")
    return {**config, **changes, **({"text_config": {**text, **changes}} if isinstance(text, dict) else {})}


def describe(config: Mapping[str, Any], label: str, *, reward: bool | None = False) -> tuple[str, Layout]:
    """The architecture's name, and the layout that the config calls for. With `reward` None, either kind will do."""
    architecture, own_code = architecture_in(config, label), config.get("auto_map")
    if reward is None:
        reward = "ForSequenceClassification" in architecture
    families = REWARD_MODELS if reward else LANGUAGE_MODELS
    if architecture not in families:
        raise _why_not(architecture, bool(own_code), reward, label)
    if config.get("quantization_config") or config.get("quantization"):  # the second is MLX's
        raise AlreadyQuantizedError(f"{label} is already quantized.")
    layout = _parse(families[architecture], config, label).layout()
    if own_code:
        unrun = f"The repo's own code (auto_map in config.json) is not run. It is served as a standard {architecture}."
        layout = replace(layout, warnings=(*layout.warnings, unrun))
    return architecture, _with_score_head(layout, _parse(_Labels, config, label), label) if reward else layout


def _why_not(architecture: str, own_code: bool, reward: bool, label: str) -> RefusedError:
    it_is = f"{label} is a {architecture[:80]}"
    if reward:
        return RefusedError(
            f"{it_is}, which cannot score replies. As reward_repo, name one of {', '.join(REWARD_MODELS)}."
        )
    if architecture in REWARD_MODELS:
        return RefusedError(f"{it_is}, not a causal language model. Name it as reward_repo.")
    if own_code:
        return UnconvertibleError(f"{it_is}, and needs its own code (auto_map in config.json), which is never run.")
    if not architecture.endswith(WRITES_TEXT):
        return NotCausalError(f"{it_is}, not a causal language model, so it cannot write replies.")
    return UnconvertibleError(f"{it_is}, which Guanaco does not convert.")


def _parse(shape: type[Config], config: Mapping[str, Any], label: str) -> Config:
    try:
        return shape.model_validate(config)
    except ValidationError as error:
        faults = " ".join(problems(error, shape)[:10])
        cause = f"config.json in {label} describes a model that cannot be converted. {faults}"
        if all(fault["type"].endswith(_MALFORMED) for fault in error.errors()):
            raise RefusedError(f"{cause} Fix the config.") from None
        raise UnconvertibleError(cause) from None


def _with_score_head(layout: Layout, labels: _Labels, label: str) -> Layout:
    count = len(labels.id2label or ()) or labels.num_labels or 2  # transformers saves no count when it is 2
    if count not in (1, 2):
        raise RefusedError(
            f"{label} has {count} labels, so no one number says how good a reply is. "
            "Use a reward model with one label, or with two of which the second is the good one."
        )
    return replace(
        layout,
        weights=[weight for weight in layout.weights if weight.source != OUTPUT_HEAD],
        unused=rf"{layout.unused}|^lm_head\.",
        score_head=Weight(SCORE_HEAD, SCORE_HEAD, (count, layout.width)),
    )

"""How the factors of a stack of experts are laid out, which depends on the release that trained them."""

import re
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, LoraConfig

# Transformers marks their stacks as `is_transposed`, which peft heeds from 0.19.0.
MARKED_AS_TRANSPOSED = ("gpt_oss", "aria")
# Before 2026.9.6, Unsloth trained these with each expert's columns of lora_B together. peft interleaves them.
_GROUPED_BY_UNSLOTH = (
    *("deepseek_v3", "ernie4_5_moe", "ernie4_5_vl_moe", "gemma4", "glm4_moe", "glm4_moe_lite", "gpt_oss"),
    *("lfm2_moe", "mixtral", "qwen3_5_moe", "qwen3_moe", "qwen3_next", "qwen3_vl_moe"),
)
_GROUPED, _INTERLEAVED = "grouped_by_expert", "rank_major"
TAKEN_AS_GROUPED = (
    "The adapter was saved by Unsloth with no lora_B_layout, so its experts are merged as Unsloth trained them before "
    f"2026.9.6, which is not as peft reads them. To follow peft, set lora_B_layout to {_INTERLEAVED} in "
    f"{ADAPTER_CONFIG_FILE}."
)


def is_transposed(lora: LoraConfig, model_type: str) -> bool | None:
    """Whether peft added the transpose of `b @ a` to each expert. None if the adapter does not tell."""
    marked = model_type in MARKED_AS_TRANSPOSED
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})(.?dev)?", lora.peft_version or "")
    if not found:  # It is saved from 0.18.0.
        return marked or None
    release = tuple(map(int, found.groups()[:3]))
    if found[4] and (0, 18, 1) < release <= (0, 19, 1):
        return None
    if release == (0, 19, 0):
        return not marked
    return release < (0, 19, 0) or marked


def stated_as_grouped(lora: LoraConfig, parameter: str, label: str) -> bool | None:
    """None if the adapter does not say. Unsloth does, and keeps a copy where peft's own saving preserves it."""
    stated = (
        _inside(holder, *path)
        for holder in (lora.model_extra, _inside(lora.model_extra, "auto_mapping"))
        for path in (("unsloth_fused_expert_lora", "parameters", parameter, "lora_B_layout"), ("lora_B_layout",))
    )
    layout = next(filter(None, stated), None)
    if layout not in (None, _GROUPED, _INTERLEAVED):
        raise RefusedError(
            f"The adapter in {label} gives lora_B_layout as {str(layout)[:40]}, and only {_INTERLEAVED} and {_GROUPED} "
            "can be merged here. Merge it with the trainer that saved it, and submit the result."
        )
    return layout == _GROUPED if layout else None


def is_from_early_unsloth(lora: LoraConfig, model_type: str) -> bool:
    """For an adapter that states no layout. Unsloth's own loader decides it so."""
    return bool(_inside(lora.model_extra, "auto_mapping", "unsloth_fixed")) and model_type in _GROUPED_BY_UNSLOTH


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value

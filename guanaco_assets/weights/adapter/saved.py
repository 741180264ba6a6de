"""Sorts the tensors in adapter_model.safetensors by what they do."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, LoraConfig, mlx_refusal
from guanaco_assets.weights.adapter.places import common_name
from guanaco_assets.weights.matching import require_floats, unwrapped
from guanaco_assets.weights.source.shards import SourceTensor

_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
_NEW_ROWS = re.compile(r"(.+?)(?:\.token_adapter)?\.trainable_tokens_delta")
# A module that peft wraps keeps its own tensors under one of these.
_WRAPPED = re.compile(r"\.(token_adapter|base_layer|original_module|modules_to_save)(?=\.|$)")
# save_pretrained() takes the adapter's name out of each tensor's, but a trainer that saves a state dict leaves it in.
_ADAPTERS_NAME = re.compile(r"\.(?:lora_(?:embedding_)?[AB]|trainable_tokens_delta)\.(?!weight$)([^.]+)(?:\.weight)?$")
_BEFORE_THE_NAME = r"\.(lora_\w+|trainable_tokens_delta|modules_to_save)"
_GATHER_IT = (
    "DeepSpeed's ZeRO-3 and FSDP split the tensors among GPUs, and they were saved without being gathered. "
    "Save with trainer.save_model(), and under ZeRO-3 set stage3_gather_16bit_weights_on_model_save."
)


@dataclass(frozen=True)
class Factors:
    a: SourceTensor
    b: SourceTensor
    magnitude: SourceTensor | None
    of_embedding: bool


@dataclass(frozen=True)
class SavedAdapter:
    """Names are those of the module tree that peft saw."""

    # Tensors that replace the base's.
    whole: dict[str, SourceTensor]
    # By module. peft wraps a module once for each parameter that it adapts, and the innermost comes first.
    factors: dict[str, list[Factors]]
    # By module: the rows of trained tokens.
    new_rows: dict[str, SourceTensor]


def sort_tensors(saved: Mapping[str, SourceTensor], lora: LoraConfig, label: str) -> SavedAdapter:
    own = _by_module_name(saved, label)
    whole: dict[str, SourceTensor] = {}
    new_rows: dict[str, SourceTensor] = {}
    wrappers: dict[str, dict[str, SourceTensor]] = defaultdict(dict)
    for name in sorted(own, key=_precedence):
        tensor, factor = own[name], _FACTOR.fullmatch(name)
        if name.endswith((".lora_a", ".lora_b")):
            raise mlx_refusal(label)
        if 0 in tensor.shape or (factor and factor[2] != "magnitude_vector" and len(tensor.shape) < 2):
            raise RefusedError(f"{tensor.name[:120]} in {label} has the shape {list(tensor.shape)}. {_GATHER_IT}")
        require_floats(tensor, label)
        if factor:
            wrappers[factor[1]][factor[2]] = tensor
        elif rows := _NEW_ROWS.fullmatch(name):
            new_rows[rows[1]] = tensor
        else:
            whole[_WRAPPED.sub("", name)] = tensor
    factors: dict[str, list[Factors]] = defaultdict(list)
    for wrapper in sorted(wrappers, key=lambda name: -name.count(".base_layer")):
        factors[_WRAPPED.sub("", wrapper)].append(_paired(wrappers[wrapper], lora, label))
    return SavedAdapter(whole, dict(factors), new_rows)


def _by_module_name(saved: Mapping[str, SourceTensor], label: str) -> dict[str, SourceTensor]:
    adapters = sorted({found[1] for name in saved if (found := _ADAPTERS_NAME.search(name))})
    if len(adapters) > 1:
        raise RefusedError(
            f"{label} holds several adapters, such as {adapters[0][:40]} and {adapters[1][:40]}. "
            "Save the one that you want with save_pretrained()."
        )
    named = re.compile(rf"{_BEFORE_THE_NAME}\.{re.escape(adapters[0] if adapters else 'default')}(?=\.|$)")
    own: dict[str, SourceTensor] = {}
    first: dict[str, SourceTensor] = {}
    for saved_name, tensor in saved.items():
        name = named.sub(r".\1", unwrapped(saved_name))
        if (other := first.setdefault(common_name(name), tensor)) is not tensor:
            raise RefusedError(
                f"{label} holds one tensor under two names, {other.name[:80]} and {saved_name[:80]}. "
                "Save it again with one."
            )
        own[name] = tensor
    return own


def _precedence(name: str) -> tuple[bool, bool]:
    """A resized module is saved up to three times, and peft loads the one with the plainest name."""
    return ".original_module." not in name, ".modules_to_save." not in name


def _paired(tensors: dict[str, SourceTensor], lora: LoraConfig, label: str) -> Factors:
    some, magnitude = next(iter(tensors.values())).name[:120], tensors.pop("magnitude_vector", None)
    if tensors.keys() not in ({"A", "B"}, {"embedding_A", "embedding_B"}):
        raise RefusedError(f"The adapter in {label} has only half of {some}. Save it again.")
    if bool(magnitude) != lora.use_dora:
        raise RefusedError(
            f"{some} in {label} has {'a' if magnitude else 'no'} lora_magnitude_vector, but use_dora in "
            f"{ADAPTER_CONFIG_FILE} is {str(lora.use_dora).lower()}. Fix use_dora, or save the adapter again."
        )
    a, b = (tensors[kind] for kind in sorted(tensors))
    return Factors(a, b, magnitude, "embedding_A" in tensors)

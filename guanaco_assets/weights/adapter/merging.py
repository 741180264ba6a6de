"""Lays an adapter's tensors over its base's. The numbers are merged later, as each block of rows is read."""

import re
from collections.abc import Mapping
from dataclasses import replace

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import MERGE_IT, LoraConfig, matching_deadline
from guanaco_assets.weights.families.layout import EMBEDDING, OUTPUT_HEAD, Layout
from guanaco_assets.weights.matching import by_plain_name, require_floats, unwrapped
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.reading import LowRankSum, WithNewRows

Tensors = dict[str, SourceTensor]

_FACTOR = re.compile(r"(.+)\.(lora_[AB]\.weight|lora_embedding_[AB])")
_NEW_ROWS = re.compile(r"(.+?)(?:\.token_adapter)?\.trainable_tokens_delta")
# A module that peft wraps keeps its own tensors under one of these.
_WRAPPED = re.compile(r"\.(token_adapter|base_layer|original_module|modules_to_save)(?=\.)")
_OTHER_BASE = "If it was trained on another model, name that in base_repo."


def with_adapter(
    base: Mapping[str, SourceTensor], saved: Mapping[str, SourceTensor], config: LoraConfig, layout: Layout, label: str
) -> Tensors:
    """The base's tensors, by their plain names, as the adapter makes them.

    Tied embeddings come back as two tensors, since an adapter may change one and not the other.
    """
    own, merged = by_plain_name(saved, layout, label), dict(base)
    if not own:
        raise RefusedError(f"The adapter in {label} holds no tensors for the text model. Save it again.")
    for tensor in own.values():
        require_floats(tensor, label)
    embedding, shared = layout.embedding_source, merged.get(layout.embedding_source) or merged.get(OUTPUT_HEAD)
    twins = {embedding: OUTPUT_HEAD, OUTPUT_HEAD: embedding} if layout.head == EMBEDDING and shared else {}
    for name in twins:
        assert shared
        merged.setdefault(name, replace(shared, name=name))

    changes = {name: own.pop(name) for name in list(own) if _FACTOR.fullmatch(name) or _NEW_ROWS.fullmatch(name)}
    whole = {_WRAPPED.sub("", name): own[name] for name in sorted(own, key=_precedence)}
    for name, tensor in whole.items():
        _require_place(name, tensor, merged, label)
        merged[name] = tensor
        if name in twins and twins[name] not in whole and (config.ensure_weight_tying or not _is_copy(name, config)):
            merged[twins[name]] = replace(tensor, name=twins[name])

    conv1d, deadline = {weight.source for weight in layout.weights if weight.transposed}, matching_deadline()
    for saved_name, tensor in changes.items():
        if factor := _FACTOR.fullmatch(saved_name):
            name, kind = f"{factor[1]}.weight", factor[2]
            a, b = (changes.get(f"{factor[1]}.{re.sub('[AB]', letter, kind)}") for letter in "AB")
            if not (a and b):
                raise RefusedError(f"The adapter in {label} has only half of {tensor.name[:120]}. Save it again.")
            if tensor is a:
                _require_place(name, a, merged, label)
                rank, scale = config.rank_and_scale(unwrapped(a.name).removesuffix(f".{kind}"), deadline)
                transposed = "embedding" in kind or name in conv1d
                merged[name] = _summed(merged[name], a, b, rank, scale, transposed, label)
        elif rows := _NEW_ROWS.fullmatch(saved_name):
            name = f"{rows[1]}.weight"
            _require_place(name, tensor, merged, label)
            numbers = _trained_rows(config, unwrapped(tensor.name), embedding)
            merged[name] = _with_rows(merged[name], tensor, numbers, label)
            twin = twins.get(name)
            if twin and not _is_copy(twin, config) and not any(one.startswith(twin[:-6]) for one in changes):
                merged[twin] = _with_rows(merged[twin], tensor, numbers, label)
    return merged


def _precedence(name: str) -> tuple[bool, bool]:
    """A resized module is saved up to three times, and peft loads the one with the plainest name."""
    return ".original_module." not in name, ".modules_to_save." not in name


def _is_copy(name: str, config: LoraConfig) -> bool:
    """Whether peft trained a copy of the module, which is then tied to nothing."""
    return name.rpartition(".")[0].endswith(tuple(one.rpartition(".")[2] for one in config.modules_to_save or ()))


def _require_place(name: str, tensor: SourceTensor, base: Tensors, label: str) -> None:
    if name not in base:
        raise RefusedError(f"{label} holds {tensor.name[:120]}, which its base has no place for. {_OTHER_BASE}")
    if type(base[name]) is not SourceTensor:
        raise RefusedError(f"The adapter in {label} changes {name} in two ways. {MERGE_IT}")


def _summed(
    base: SourceTensor, a: SourceTensor, b: SourceTensor, rank: int, scale: float, transposed: bool, label: str
) -> LowRankSum:
    shape = base.shape[::-1] if transposed else base.shape
    if len(shape) != 2 or (b.shape[:1], a.shape[1:]) != (shape[:1], shape[1:]):
        raise RefusedError(
            f"{a.name[:120]} and its lora_B in {label} do not fit the base's {list(base.shape)}. {_OTHER_BASE}"
        )
    if (a.shape[0], *b.shape[1:]) != (rank, rank):
        raise RefusedError(
            f"{a.name[:120]} in {label} has the rank {a.shape[0]}, but adapter_config.json gives {rank}. "
            "Mend r or rank_pattern, or save the adapter again."
        )
    return LowRankSum(**vars(base), a=a, b=b, scale=scale, transposed=transposed)


def _trained_rows(config: LoraConfig, saved_name: str, embedding: str) -> tuple[int, ...]:
    listed = config.trainable_token_indices or []
    if not isinstance(listed, dict):
        return tuple(listed)
    # A tied head has the rows that are listed for the embedding.
    names = (f".{saved_name}", f".{embedding}")
    return tuple(next((rows for name in names for module, rows in listed.items() if f".{module}." in name), ()))


def _with_rows(base: SourceTensor, values: SourceTensor, numbers: tuple[int, ...], label: str) -> WithNewRows:
    if not numbers or values.shape != (len(numbers), *base.shape[1:]) or max(numbers) >= base.shape[0]:
        raise RefusedError(
            f"trainable_token_indices in {label} does not fit {values.name[:120]} and the base's matrix of "
            f"{list(base.shape)}. Save the adapter with save_embedding_layers=True."
        )
    return WithNewRows(**vars(base), numbers=numbers, values=values)

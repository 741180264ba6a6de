"""Merges an adapter into a base that no family describes, going only by its tensors' names and its config."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import LoraConfig
from guanaco_assets.weights.adapter.merging import Merged, Network, model_type_in, with_adapter
from guanaco_assets.weights.adapter.places import common_name
from guanaco_assets.weights.families.layout import OUTPUT_HEAD, text_part
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.reading import Adapted

_EMBEDDING = re.compile(r"(decoder\.)?(embed_tokens|embed_in|wte|(word_|tok_)?embeddings?)\.weight")
_CONV1D = re.compile(r"\.(c_attn|q_attn|c_proj|c_fc)\.weight$")
_WITH_CONV1D = ("gpt2", "openai-gpt")
# vLLM computes their logits from the embedding, whatever the config says.
_ALWAYS_TIED = ("gemma2", "gemma3n", "cohere", "cohere2", "cohere2_moe", "lfm2", "lfm2_moe")


def merged_by_name(
    base: Mapping[str, SourceTensor],
    saved: Mapping[str, SourceTensor],
    lora: LoraConfig,
    config: Mapping[str, Any],
    label: str,
) -> Merged:
    """The tensors keep the base's names. A tied head is added only if it no longer equals the embedding."""
    network = _network(base, config)
    merged = with_adapter(base, saved, lora, network, label)
    tensors, changes = merged.tensors, merged.changes
    ends = [name for name in (network.embedding, network.head) if network.tied and name in tensors]
    dtypes = {name: base[one].dtype for name in ends for one in ends if one in base}
    dtypes |= {name: one.dtype for name, one in base.items() if tensors[name] is not one}
    if ends and _came_apart(tensors[ends[0]], tensors[ends[1]], [base[name] for name in ends if name in base], lora):
        if network.model_type in _ALWAYS_TIED:
            raise RefusedError(
                f"The adapter in {label} makes the output head differ from the embedding, and vLLM has no place for a "
                f"separate head in {network.model_type}. Train it with the two tied, by ensure_weight_tying=True."
            )
        changes["tie_word_embeddings"] = False
    else:
        tensors = {name: tensors[name] for name in base}
        dtypes = {name: dtypes[name] for name, one in base.items() if tensors[name] is not one}
    tensors |= {name: replace(Adapted(**vars(tensors[name])), base_dtype=dtype) for name, dtype in dtypes.items()}
    return Merged(tensors, changes, merged.warnings)


def _came_apart(embedding: SourceTensor, head: SourceTensor, before: list[SourceTensor], lora: LoraConfig) -> bool:
    if replace(embedding, name=head.name) == head or [embedding, head] == before:
        return False
    # peft saves a matrix that stayed tied under each of its names.
    return not (lora.ensure_weight_tying and type(embedding) is type(head) is SourceTensor)


def _network(base: Mapping[str, SourceTensor], config: Mapping[str, Any]) -> Network:
    text, model_type = text_part(dict(config)), model_type_in(config)
    common = {name: common_name(name) for name in base}
    head = next((name for name in base if common[name] == OUTPUT_HEAD), None)
    named = [name for name in base if _EMBEDDING.fullmatch(common[name])]
    sized = [name for name, one in base.items() if name != head and one.shape[:-1] == (text.get("vocab_size"),)]
    embedding = next(iter(named or sized), "")
    # Each class has its own default, but a checkpoint without a head must be tied.
    tied = text.get("tie_word_embeddings") if head else named or len(sized) == 1
    return Network(
        embedding=embedding,
        head=head or "language_model." * embedding.startswith("language_model.model.") + OUTPUT_HEAD,
        tied=bool(tied and embedding),
        model_type=model_type,
        conv1d={name for name in base if model_type in _WITH_CONV1D and _CONV1D.search(name)},
    )

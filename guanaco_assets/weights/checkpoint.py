"""Reads all of a model but its numbers, and checks that the parts agree."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, read_lora_config
from guanaco_assets.weights.adapter.merging import Network, with_adapter
from guanaco_assets.weights.adapter.untrained import untrained_warnings
from guanaco_assets.weights.families import UnconvertibleError, describe, with_changes
from guanaco_assets.weights.families.layout import EMBEDDING, OUTPUT_HEAD, Layout, Weight
from guanaco_assets.weights.matching import match_tensors, model_tensors, same_matrix
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.source.shards import INDEX_FILE, SINGLE_FILE, SourceTensor, has_weights, read_shards
from guanaco_assets.weights.tensors.reading import reader_of
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE
from guanaco_assets.weights.tokenizer.reading import Tokenization, read_tokenization, require_usual_size
from guanaco_assets.weights.tokenizer.vocabulary import Vocabulary
from guanaco_assets.weights.values import ADAPTER_FILE, CONFIG_FILE, GENERATION_CONFIG_FILE, TOKENIZER_FILE, ModelFacts

_STORED_AS_THEY_ARE = (CONFIG_FILE, SETTINGS_FILE, GENERATION_CONFIG_FILE, TEMPLATE_FILE)
_CHECKPOINTS_NAMED = 20
_F16_BYTES = 2


@dataclass(frozen=True)
class Checkpoint:
    """A model of a family that Guanaco converts."""

    # Intake fills in the commit, and where the model is.
    facts: ModelFacts
    layout: Layout
    tensors: list[tuple[Weight, SourceTensor]]
    score_head: SourceTensor | None
    tokenization: Tokenization
    # The content of the files that are stored beside the weights.
    companions: dict[str, bytes]

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenization.vocabulary


def read_checkpoint(
    source: Source, *, reward: bool | None = False, adapted: bool = False, at_hand: bool = True, for_vllm: bool = False
) -> Checkpoint:
    label, files = source.label, MetadataReader(source)
    if not has_weights(source):
        raise RefusedError(f"{label} {_why_no_weights(source)}")
    if CONFIG_FILE not in source.names:
        raise RefusedError(f"{label} has no {CONFIG_FILE}. Save the model with save_pretrained().")
    config = files.read_object(CONFIG_FILE)
    architecture, layout = describe(config, label, reward=reward)
    if for_vllm and not layout.transformers_config:
        raise UnconvertibleError(f"{label} is a {architecture}, which is converted only for llama.cpp. Resubmit it.")
    shards = read_shards(source, None if SINGLE_FILE in source.names else files.read_object(INDEX_FILE))
    found, sizes = model_tensors(shards.tensors, layout, label), shards.sizes
    changes: dict[str, Any] = {}
    warnings: list[str] = []
    mended = []
    if adapted:
        lora = read_lora_config(files.read_object(ADAPTER_CONFIG_FILE), label)
        own = read_shards(source, None, ADAPTER_FILE)
        merged = with_adapter(found, own.tensors, lora, Network.of(layout, config), label)
        found, changes, sizes = merged.tensors, merged.changes, sizes | own.sizes
        warnings += [*merged.warnings, *untrained_warnings(found, source, whole=at_hand)]

    if layout.head == EMBEDDING and (head := found.pop(OUTPUT_HEAD, None)):
        # The one matrix may be saved under either name, or both. If the two differ, transformers keeps both.
        embedding = found.setdefault(layout.embedding_source, head)
        differs = not same_matrix(embedding, head, reader_of(source), whole=at_hand)
        if differs:
            found[OUTPUT_HEAD], changes["tie_word_embeddings"] = head, False
        if differs or (embedding is not head and not at_hand):
            mended.append("separate head")
        if differs and config.get("tie_word_embeddings") and not adapted:
            warnings.append(
                f"{CONFIG_FILE} ties the embeddings, but {OUTPUT_HEAD} differs from them, so both are kept."
            )
    if changes:
        config, layout = _changed(config, changes, architecture, label, reward)
    require_usual_size(layout.vocab_size, label)
    tensors = match_tensors(layout, found, label)
    score_head = tensors.pop()[1] if layout.score_head else None

    tokenization = read_tokenization(files, config, layout)
    if not tokenization.vocabulary.is_convertible:
        raise UnconvertibleError(
            f"The tokenizer of {label} is neither byte-level BPE nor SentencePiece BPE with byte fallback."
        )
    companions = {name: files.read(name) for name in _STORED_AS_THEY_ARE if name in source.names}
    if changes:
        companions[CONFIG_FILE] = json.dumps(config, indent=2).encode()
    sizes = {name: len(data) for name, data in files.contents.items()} | sizes
    facts = ModelFacts(
        commit="",
        architecture=architecture,
        is_reward=score_head is not None,
        num_parameters=sum(math.prod(weight.shape) for weight, _ in tensors),
        context_length=layout.context_length,
        download_bytes=sum(sizes.values()),
        kv_bytes_per_token=layout.kv_values_per_token * _F16_BYTES,
        state_bytes_per_slot=layout.state_bytes_per_slot,
        linear_parameters=sum(math.prod(weight.shape) for weight in layout.linear_weights),
        gpu_splits=layout.gpu_splits,
        layers=layout.layers,
        width=layout.width,
        kv_heads=layout.kv_heads,
        source_files=sizes,
        mended=(*mended, *["added tokens"] * tokenization.has_gained_tokens),
        warnings=(*layout.warnings, *warnings, *tokenization.warnings),
        **tokenization.facts,
    )
    companions[TOKENIZER_FILE] = tokenization.content
    return Checkpoint(facts, layout, tensors, score_head, tokenization, companions)


def _changed(
    config: dict[str, Any], changes: dict[str, Any], architecture: str, label: str, reward: bool | None
) -> tuple[dict[str, Any], Layout]:
    """The config that is true of the tensors, and its layout."""
    if "tie_word_embeddings" in changes and architecture == "Gemma2ForCausalLM":
        raise RefusedError(
            f"{OUTPUT_HEAD} in {label} differs from the embedding, and neither engine has a place for a separate head "
            "in Gemma 2. Train it with the two tied."
        )
    config = with_changes(config, changes)
    return config, describe(config, label, reward=reward)[1]


def _why_no_weights(source: Source) -> str:
    if ADAPTER_CONFIG_FILE in source.names:
        return "is itself an adapter. Name a whole model as the base."
    if shards := sorted(name for name in source.names if re.fullmatch(r"model-\d+-of-\d+\.safetensors", name)):
        return f"has shards such as {shards[0]}, but no {INDEX_FILE}. Add that file."
    marks = tuple(f"/{name}" for name in (SINGLE_FILE, INDEX_FILE, ADAPTER_CONFIG_FILE))
    if nested := {name.rpartition("/")[0] for name in source.names if name.endswith(marks)}:
        by_step = sorted(nested, key=lambda name: (len(name), name))
        listed = ", ".join([*["…"] * (len(by_step) > _CHECKPOINTS_NAMED), *by_step[-_CHECKPOINTS_NAMED:]])
        return (
            f"has no weights at its top, but holds {listed}. Submit one of them, such as "
            f"{by_step[-1]}: add it to the path, or set subfolder."
        )
    if any(re.fullmatch(r"consolidated.*\.safetensors", name) for name in source.names):
        return "holds weights only in Mistral's own format. Submit the model as transformers saves it."
    if any(name.endswith((".bin", ".pt", ".pth")) for name in source.names):
        return (
            f"has no {SINGLE_FILE}, only pickle files, which can run code and are never opened. "
            "Save the model as safetensors."
        )
    return f"has no {SINGLE_FILE} or {INDEX_FILE}. Check the source, or save the model as safetensors."

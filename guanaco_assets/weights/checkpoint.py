"""Reads all of a model but its numbers, and checks that the parts agree."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.submission.defaults import sampling_in
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, read_lora_config
from guanaco_assets.weights.adapter.merging import Network, with_adapter
from guanaco_assets.weights.adapter.untrained import untrained_warnings
from guanaco_assets.weights.families import describe
from guanaco_assets.weights.families.layout import EMBEDDING, OUTPUT_HEAD, Layout, Weight
from guanaco_assets.weights.matching import match_tensors, model_tensors, same_matrix
from guanaco_assets.weights.source.files import MetadataReader, Source, parse_object
from guanaco_assets.weights.source.shards import INDEX_FILE, SINGLE_FILE, SourceTensor, has_weights, read_shards
from guanaco_assets.weights.tensors.reading import reader_of
from guanaco_assets.weights.tokenizer.added_tokens import whole_tokenizer
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE, chat_template, special_tokens
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE
from guanaco_assets.weights.tokenizer.vocabulary import Vocabulary, read_vocabulary, without_stray_padding
from guanaco_assets.weights.values import ADAPTER_FILE, TOKENIZER_FILE

CONFIG_FILE = "config.json"
GENERATION_CONFIG_FILE = "generation_config.json"
_STORED_AS_THEY_ARE = (CONFIG_FILE, SETTINGS_FILE, GENERATION_CONFIG_FILE, TEMPLATE_FILE)
_MAX_VOCAB_SIZE = 2_000_000
_CHECKPOINTS_NAMED = 20


@dataclass(frozen=True)
class Checkpoint:
    architecture: str
    layout: Layout
    tensors: list[tuple[Weight, SourceTensor]]
    score_head: SourceTensor | None
    vocabulary: Vocabulary
    chat_template: str | None
    special_tokens: dict[str, str]
    sampling: dict[str, float]
    # The content of the files that are stored beside the weights.
    companions: dict[str, bytes]
    file_sizes: dict[str, int]
    warnings: tuple[str, ...]
    # What it has that an earlier release converted wrongly.
    mended: tuple[str, ...]

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight, _ in self.tensors)


def read_checkpoint(
    source: Source, *, reward: bool | None = False, adapted: bool = False, at_hand: bool = True
) -> Checkpoint:
    """If `adapted`, the source holds an adapter beside its base. Unless `at_hand`, no more than a few rows are read."""
    try:
        return _read(source, reward, adapted, at_hand)
    except RefusedError as error:
        # Messages quote the repo's own names, which could hold terminal codes or half a character.
        raise type(error)(printable(str(error))) from None


def _read(source: Source, reward: bool | None, adapted: bool, at_hand: bool) -> Checkpoint:
    label, files = source.label, MetadataReader(source)
    if not has_weights(source):
        raise RefusedError(f"{label} {_why_no_weights(source)}")
    if CONFIG_FILE not in source.names:
        raise RefusedError(f"{label} has no {CONFIG_FILE}. Save the model with save_pretrained().")
    config = files.read_object(CONFIG_FILE)
    architecture, layout = describe(config, label, reward=reward)
    shards = read_shards(source, None if SINGLE_FILE in source.names else files.read_object(INDEX_FILE))
    found, sizes = model_tensors(shards.tensors, layout, label), shards.sizes
    changes: dict[str, Any] = {}
    warnings: list[str] = []
    mended = []
    if adapted:
        lora = read_lora_config(files.read_object(ADAPTER_CONFIG_FILE), label)
        own = read_shards(source, None, ADAPTER_FILE)
        merged = with_adapter(found, own.tensors, lora, Network.of(layout), label)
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
    if layout.vocab_size > _MAX_VOCAB_SIZE:
        raise RefusedError(f"vocab_size in {label} is over the limit of {_MAX_VOCAB_SIZE:,}. Mend the config.")
    tensors = match_tensors(layout, found, label)
    score_head = tensors.pop()[1] if layout.score_head else None

    tokenizer, settings = whole_tokenizer(files, layout.vocab_size), files.read_object(SETTINGS_FILE)
    model_configs = [files.read_object(GENERATION_CONFIG_FILE), config]
    if isinstance(config.get("text_config"), dict):
        model_configs.append(config["text_config"])
    parsed = parse_object(tokenizer.content, f"{TOKENIZER_FILE} in {label}")
    companions = {name: files.read(name) for name in _STORED_AS_THEY_ARE if name in source.names}
    if changes:
        companions[CONFIG_FILE] = json.dumps(config, indent=2).encode()
    vocabulary = read_vocabulary(parsed, settings, model_configs, layout, label)
    return Checkpoint(
        architecture=architecture,
        layout=layout,
        tensors=tensors,
        score_head=score_head,
        vocabulary=vocabulary,
        chat_template=chat_template(files, settings),
        special_tokens=special_tokens(settings, vocabulary),
        sampling=sampling_in(model_configs[0]),
        companions={TOKENIZER_FILE: without_stray_padding(tokenizer.content, parsed, layout.vocab_size), **companions},
        file_sizes={name: len(data) for name, data in files.contents.items()} | sizes,
        warnings=tuple(map(printable, (*layout.warnings, *warnings, *tokenizer.warnings))),
        mended=(*mended, *["added tokens"] * tokenizer.has_gained_tokens),
    )


def _changed(
    config: dict[str, Any], changes: dict[str, Any], architecture: str, label: str, reward: bool | None
) -> tuple[dict[str, Any], Layout]:
    """The config that is true of the tensors, and its layout."""
    if "tie_word_embeddings" in changes and architecture == "Gemma2ForCausalLM":
        raise RefusedError(
            f"{OUTPUT_HEAD} in {label} differs from the embedding, and neither engine has a place for a separate head "
            "in Gemma 2. Train it with the two tied."
        )
    config = config | changes
    if isinstance(config.get("text_config"), dict):
        config["text_config"] = config["text_config"] | changes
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
    if any(name.endswith(".gguf") for name in source.names):
        return "holds GGUF files and no safetensors. Submit the model that they were made from."
    if any(name.endswith((".bin", ".pt", ".pth")) for name in source.names):
        return (
            f"has no {SINGLE_FILE}, only pickle files, which can run code and are never opened. "
            "Save the model as safetensors."
        )
    return f"has no {SINGLE_FILE} or {INDEX_FILE}. Check the source, or save the model as safetensors."

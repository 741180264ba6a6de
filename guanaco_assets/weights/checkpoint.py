"""Reads all of a model but its numbers, and checks that the parts agree."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.weights.families import describe
from guanaco_assets.weights.families.layout import EMBEDDING, OUTPUT_HEAD, Layout, Weight
from guanaco_assets.weights.source.files import MetadataReader, Source, parse_object, read_whole
from guanaco_assets.weights.source.shards import FLOAT_BYTES, INDEX_FILE, SINGLE_FILE, SourceTensor, read_shards
from guanaco_assets.weights.tokenizer.chat_template import TEMPLATE_FILE, chat_template, special_tokens
from guanaco_assets.weights.tokenizer.files import SETTINGS_FILE, tokenizer_json
from guanaco_assets.weights.tokenizer.vocabulary import Vocabulary, read_vocabulary, without_stray_padding
from guanaco_assets.weights.values import TOKENIZER_FILE

CONFIG_FILE = "config.json"
GENERATION_CONFIG_FILE = "generation_config.json"
_STORED_AS_THEY_ARE = (CONFIG_FILE, SETTINGS_FILE, GENERATION_CONFIG_FILE, TEMPLATE_FILE)
_MAX_VOCAB_SIZE = 2_000_000
# What GPTQ, AWQ, EXL2, bitsandbytes and FP8 keep beside, or in place of, a matrix.
_OF_QUANTIZERS = (".qweight", ".q_weight", ".scales", ".absmax", ".SCB", ".weight_scale", ".weight_scale_inv")


@dataclass(frozen=True)
class Checkpoint:
    architecture: str
    layout: Layout
    tensors: list[tuple[Weight, SourceTensor]]
    score_head: SourceTensor | None
    vocabulary: Vocabulary
    chat_template: str | None
    special_tokens: dict[str, str]
    # The content of the files that are stored beside the weights.
    companions: dict[str, bytes]
    file_sizes: dict[str, int]

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight, _ in self.tensors)


def read_checkpoint(source: Source, *, reward: bool | None = False) -> Checkpoint:
    try:
        return _read(source, reward)
    except RefusedError as error:
        # Messages quote the repo's own names, which could hold terminal codes or half a character.
        raise RefusedError(printable(str(error))) from None


def _read(source: Source, reward: bool | None) -> Checkpoint:
    label, files = source.label, MetadataReader(source)
    if SINGLE_FILE not in source.names and INDEX_FILE not in source.names:
        raise RefusedError(f"{label} {_why_no_weights(source)}")
    if CONFIG_FILE not in source.names:
        raise RefusedError(f"{label} has no {CONFIG_FILE}. Save the model with save_pretrained().")
    config = files.read_object(CONFIG_FILE)
    architecture, layout = describe(config, label, reward=reward)
    if layout.vocab_size > _MAX_VOCAB_SIZE:
        raise RefusedError(f"vocab_size in {label} is over the limit of {_MAX_VOCAB_SIZE:,}. Mend the config.")
    shards = read_shards(source, None if SINGLE_FILE in source.names else files.read_object(INDEX_FILE))
    tensors = _match_tensors(layout, shards.tensors, label)
    score_head = tensors.pop()[1] if layout.score_head else None

    tokenizer, settings = tokenizer_json(files), files.read_object(SETTINGS_FILE)
    model_configs = [files.read_object(GENERATION_CONFIG_FILE), config]
    if isinstance(config.get("text_config"), dict):
        model_configs.append(config["text_config"])
    parsed = parse_object(tokenizer, f"{TOKENIZER_FILE} in {label}")
    companions = {name: files.read(name) for name in _STORED_AS_THEY_ARE if name in source.names}
    vocabulary = read_vocabulary(parsed, settings, model_configs, layout, label)
    return Checkpoint(
        architecture=architecture,
        layout=layout,
        tensors=tensors,
        score_head=score_head,
        vocabulary=vocabulary,
        chat_template=chat_template(files, settings),
        special_tokens=special_tokens(settings, vocabulary),
        companions={TOKENIZER_FILE: without_stray_padding(tokenizer, parsed, layout.vocab_size), **companions},
        file_sizes={name: len(data) for name, data in files.contents.items()} | shards.sizes,
    )


def _why_no_weights(source: Source) -> str:
    if "adapter_config.json" in source.names:
        adapter = parse_object(read_whole(source, "adapter_config.json"), f"The adapter in {source.label}")
        base = str(adapter.get("base_model_name_or_path") or "its base model")[:200]
        return f"holds only a LoRA adapter. Merge it into {base} and submit the result."
    if shards := sorted(name for name in source.names if re.fullmatch(r"model-\d+-of-\d+\.safetensors", name)):
        return f"has shards such as {shards[0]}, but no {INDEX_FILE}. Add that file."
    if nested := sorted(name for name in source.names if name.endswith((f"/{SINGLE_FILE}", f"/{INDEX_FILE}"))):
        return f"has no weights at its top. Set subfolder, for example to {nested[0].rpartition('/')[0]}."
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


def _match_tensors(
    layout: Layout, tensors: Mapping[str, SourceTensor], label: str
) -> list[tuple[Weight, SourceTensor]]:
    """A score head comes last."""
    found = {
        re.sub(f"^{layout.optional_prefix}", "", name): tensor
        for name, tensor in tensors.items()
        if not re.search(layout.unused, name)
    }
    if packed := next((name for name in found if name.endswith(_OF_QUANTIZERS)), None):
        raise RefusedError(
            f"{label} is already quantized: it holds {packed[:80]}. Submit the 16-bit model that it was made from."
        )
    if adapter := next((name for name in found if ".lora_" in name), None):
        raise RefusedError(
            f"{label} holds an unmerged LoRA adapter, such as {adapter[:80]}. Call merge_and_unload(), and save again."
        )
    by_target = {weight.target: weight for weight in layout.weights}
    if layout.head == EMBEDDING and OUTPUT_HEAD in found:  # the one matrix may be saved under either name, or both
        found.setdefault(by_target[EMBEDDING].source, found.pop(OUTPUT_HEAD))

    matched = []
    for weight in filter(None, (*layout.weights, layout.score_head)):
        tensor = found.pop(weight.source, None)
        if tensor is None and weight.source == OUTPUT_HEAD:
            raise RefusedError(
                f"{label} has no output head ({OUTPUT_HEAD}), and its embeddings are not tied. "
                "Save it as a causal language model, or set tie_word_embeddings if they are tied."
            )
        if tensor is None:
            raise RefusedError(
                f"{label} lacks the tensor {weight.source}, which {CONFIG_FILE} calls for. Save the model again."
            )
        if tensor.dtype not in FLOAT_BYTES:
            raise RefusedError(f"{tensor.name} in {label} is of type {tensor.dtype[:20]}. Save it as BF16, F16 or F32.")
        if tensor.shape != weight.shape:
            raise RefusedError(
                f"{tensor.name} in {label} has the shape {list(tensor.shape)}, but {CONFIG_FILE} calls for "
                f"{list(weight.shape)}. Mend the config, or save the model again."
            )
        matched.append((weight, tensor))
    if found:
        raise RefusedError(
            f"{label} holds tensors that {CONFIG_FILE} has no place for, such as {min(found)[:80]}. "
            "Mend the config, or save the model without them."
        )
    return matched

"""Checks what needs no family, and chooses the files that vLLM is given."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.by_name import merged_by_name
from guanaco_assets.weights.adapter.config import ADAPTER_CONFIG_FILE, read_lora_config
from guanaco_assets.weights.adapter.untrained import untrained_warnings
from guanaco_assets.weights.as_is.config import harmless
from guanaco_assets.weights.as_is.listing import Listing
from guanaco_assets.weights.as_is.network import Network
from guanaco_assets.weights.as_is.quantizers import MODELOPT_FILE, quantizer_of
from guanaco_assets.weights.families import WRITES_TEXT, AlreadyQuantizedError, architecture_in, with_changes
from guanaco_assets.weights.matching import require_unquantized, same_matrix
from guanaco_assets.weights.ready import Ready
from guanaco_assets.weights.safetensors.transformers_files import transformers_files
from guanaco_assets.weights.source.files import MetadataReader, Source
from guanaco_assets.weights.source.shards import FLOAT_BYTES, INDEX_FILE, SINGLE_FILE, SourceTensor, read_shards
from guanaco_assets.weights.tensors.reading import reader_of
from guanaco_assets.weights.tokenizer.reading import read_tokenization
from guanaco_assets.weights.values import ADAPTER_FILE, CONFIG_FILE, ModelFacts


@dataclass(frozen=True)
class _Tokens:
    vocab_size: int
    own_tokenizer: str | None
    # Gemma 3's tokenizer has it beyond the embedding of the models that see no images.
    tokens_without_rows: tuple[str, ...] = ("<image_soft_token>",)
    reply_markup: tuple[str, ...] = ()


def read_as_is(source: Source, listing: Listing | None, *, adapted: bool = False, at_hand: bool = True) -> Ready:
    """With no `listing`, intake has already found that vLLM can serve it."""
    label, files = source.label, MetadataReader(source)
    config = files.read_object(CONFIG_FILE)
    architecture = architecture_in(config, label)
    warnings = _require_listed(architecture, config, listing, label) if listing else []
    modelopt = files.read_object(MODELOPT_FILE)
    quantizer = quantizer_of(config, modelopt, label)
    shards = read_shards(source, None if SINGLE_FILE in source.names else files.read_object(INDEX_FILE))
    tensors, sizes, copied = shards.tensors, shards.sizes, {name: name for name in shards.sizes}
    if not quantizer:
        require_unquantized(tensors, label)
    if adapted and quantizer:
        raise AlreadyQuantizedError(f"{label} is already quantized.")
    if adapted:
        own = read_shards(source, None, ADAPTER_FILE)
        lora = read_lora_config(files.read_object(ADAPTER_CONFIG_FILE), label)
        merged = merged_by_name(tensors, own.tensors, lora, config, label)
        tensors, sizes, copied = dict(merged.tensors), sizes | own.sizes, {}
        config = with_changes(config, merged.changes)
        warnings += [*merged.warnings, *untrained_warnings(tensors, source, whole=at_hand)]

    bits = quantizer.bits if quantizer else 16
    network = Network(config, tensors, bits, label)
    head, embedding = network.head, network.embedding
    may_differ = network.is_tied and type(head) is SourceTensor and head.dtype in FLOAT_BYTES
    # Told that they are tied, vLLM would ignore a head that transformers keeps.
    if may_differ and head and embedding and not same_matrix(embedding, head, reader_of(source), whole=at_hand):
        config = with_changes(config, {"tie_word_embeddings": False})
        network = Network(config, tensors, bits, label)
        warnings.append(f"{CONFIG_FILE} ties the embeddings, but {head.name} differs from them, so both are kept.")
    network.require_whole()
    if not quantizer and network.number_type not in FLOAT_BYTES:
        raise RefusedError(
            f"The weights of {label} are of type {network.number_type[:20]}, and {CONFIG_FILE} has no "
            "quantization_config. Add it, or save the model as BF16, F16 or F32."
        )

    is_gemma4 = str(config.get("model_type")).startswith("gemma4")
    tokenization = read_tokenization(files, config, _Tokens(network.vocab_size, "gemma4" if is_gemma4 else None))
    config, doubted = harmless(config, label)
    if doubted:
        warnings.append(
            f"vLLM is not given these keys of {CONFIG_FILE}, since their values could name code or a file: "
            f"{', '.join(name[:40] for name in doubted[:10])}."
        )
    documents: dict[str, Any] = {MODELOPT_FILE: harmless(modelopt, label)[0]} if modelopt else {}
    if copied and SINGLE_FILE not in copied:
        documents[INDEX_FILE] = {"metadata": {}, "weight_map": {name: one.file for name, one in tensors.items()}}
    sizes = {name: len(data) for name, data in files.contents.items()} | sizes
    facts = ModelFacts(
        commit="",
        architecture=architecture,
        num_parameters=network.parameters,
        linear_parameters=network.linear_parameters,
        context_length=network.context_length,
        download_bytes=sum(sizes.values()),
        kv_bytes_per_token=2 * network.kv_values_per_token,
        state_bytes_per_slot=4 * network.state_values,
        gpu_splits=network.gpu_splits,
        layers=network.layers,
        width=network.width,
        kv_heads=network.kv_heads,
        has_experts=network.has_experts,
        text_bytes=network.stored_bytes,
        ready_format="safetensors",
        quantized_as=quantizer.name if quantizer else network.number_type,
        source_files=sizes,
        warnings=(*warnings, *network.warnings(), *tokenization.warnings),
        **tokenization.facts,
    )
    companions = transformers_files(config, tokenization) | {
        name: json.dumps(one).encode() for name, one in documents.items()
    }
    return Ready(facts, copied, companions, tensors if adapted else {})


def _require_listed(architecture: str, config: Mapping[str, Any], listing: Listing, label: str) -> list[str]:
    """Returns warnings."""
    name, engine, kind = architecture[:80], f"vLLM {listing.version}", config.get("model_type")
    known_kind = kind is None or str(kind) in listing.model_types
    known = architecture in listing.architectures
    if config.get("auto_map") and not (known and known_kind):
        raise RefusedError(
            f"{label} needs its own code (auto_map in config.json), which is never run, and {engine} cannot serve a "
            f"{name} without it. Submit a GGUF of it, or install a vLLM that has it built in."
        )
    if config.get("is_encoder_decoder") or not (known or architecture.endswith(WRITES_TEXT)):
        raise RefusedError(f"{label} is a {name}, not a causal language model. Submit a model that writes replies.")
    if known and known_kind:
        unrun = f"The repo's own code (auto_map in config.json) is not run. It is served as vLLM's own {name}."
        return [unrun] if config.get("auto_map") else []
    unknown = f"{engine} does not list {f'its model_type, {str(kind)[:80]}' if known else name}"
    if listing.package:
        raise RefusedError(f"{label} cannot be served: {unknown}. Install a newer vLLM, or submit a GGUF of it.")
    return [f"{unknown}, and the vLLM that will serve it could not be asked. Unless that is newer, it will not start."]

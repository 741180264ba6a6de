"""Writes the part of a GGUF file that comes before the tensors' data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter, LlamaFileType

from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.profiles import Profile
from guanaco_assets.weights.tokenizer.vocabulary import END_ROLES, Vocabulary

_QUANTIZATION_VERSION = 2


@dataclass(frozen=True)
class TargetTensor:
    name: str
    shape: tuple[int, ...]
    type_name: str

    def bytes_for(self, values: int) -> int:
        block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[self.type_name]]
        return values // block_values * block_bytes


def write_header(
    output: OutputFile, checkpoint: Checkpoint, profile: Profile, tensors: Sequence[TargetTensor]
) -> dict[str, int]:
    """Begins the file with all but the tensors' data, and returns the offset at which each tensor's data belongs."""
    architecture = checkpoint.layout.gguf_architecture
    draft = output.path.with_suffix(".header")  # The library writes only to a path.
    writer = GGUFWriter(draft, architecture)
    writer.add_file_type(LlamaFileType[f"MOSTLY_{profile.file_type}"])
    writer.add_quantization_version(_QUANTIZATION_VERSION)
    for name, value in checkpoint.layout.hyperparameters.items():
        key = f"{architecture}.{name}"
        if isinstance(value, str):
            writer.add_string(key, value)
        elif isinstance(value, list):
            writer.add_array(key, value)
        elif isinstance(value, int):
            writer.add_uint32(key, value)
        else:
            writer.add_float32(key, value)
    _add_vocabulary(writer, checkpoint.vocabulary)
    sizes = {tensor.name: tensor.bytes_for(math.prod(tensor.shape)) for tensor in tensors}
    for tensor in tensors:
        kind = GGMLQuantizationType[tensor.type_name]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), sizes[tensor.name], kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    header = draft.read_bytes()
    draft.unlink()

    offsets, end = {}, writer.ggml_pad(len(header), writer.data_alignment)
    fixed = {0: header.ljust(end, b"\0")}
    for name, size in sizes.items():
        offsets[name], padding = end, -size % writer.data_alignment
        if padding:
            fixed[end + size] = bytes(padding)
        end += size + padding
    output.begin(end)
    for offset, data in fixed.items():
        output.write(offset, data)
    return offsets


def _add_vocabulary(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    writer.add_tokenizer_model("gpt2" if vocabulary.byte_level else "llama")
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types([int(kind) for kind in vocabulary.kinds])
    if vocabulary.byte_level:
        writer.add_token_merges([f"{left} {right}" for left, right in vocabulary.merges])
    else:
        # SentencePiece joins the pair with the best score first, which is the earliest merge.
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(vocabulary.merges)))}
        last = len(vocabulary.merges)
        writer.add_token_scores([-float(ranks.get(token, last)) for token in vocabulary.tokens])
    writer.add_add_bos_token(vocabulary.bos_id is not None)
    # With no BOS named, llama.cpp would take whatever token has the id that it guesses.
    writer.add_bos_token_id(vocabulary.eos_ids[0] if vocabulary.bos_id is None else vocabulary.bos_id)
    for role, token_id in zip(END_ROLES, vocabulary.eos_ids, strict=False):
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", token_id)

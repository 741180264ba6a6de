"""Streams a checkpoint into a GGUF file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter, LlamaFileType

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.families.layout import Layout, Weight
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.profiles import FALLBACKS, Profile
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.blocks import copy_tensors, row_blocks
from guanaco_assets.weights.tensors.encodings import ENCODERS, Floats
from guanaco_assets.weights.tensors.reading import RowReader, Rows
from guanaco_assets.weights.tensors.rounding import Rounding, judge_rounding
from guanaco_assets.weights.tokenizer.vocabulary import END_ROLES, Vocabulary
from guanaco_assets.weights.values import WeightsCheck

_QUANTIZATION_VERSION = 2


@dataclass(frozen=True)
class TargetTensor:
    name: str
    shape: tuple[int, ...]
    type_name: str

    def bytes_for(self, values: int) -> int:
        block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[self.type_name]]
        return values // block_values * block_bytes


@dataclass(frozen=True)
class GgufFile:
    path: Path
    tensors: Mapping[str, TargetTensor]
    offsets: Mapping[str, int]


def convert(
    checkpoint: Checkpoint, source: RowReader, profile: Profile, output: OutputFile, report: Report
) -> tuple[GgufFile, WeightsCheck]:
    """Converts a checkpoint into the GGUF file `output`, which is of no use unless the check passed."""
    layout, computed = checkpoint.layout, checkpoint.layout.computed
    targets = {
        name: _target(name, weight, layout, profile) for weight, _ in checkpoint.tensors for name in weight.targets
    }
    extras = [TargetTensor(name, (len(values),), "F32") for name, values in computed.items()]
    offsets = _write_header(output, checkpoint, profile, [*extras, *targets.values()])
    for name, values in computed.items():
        output.write(offsets[name], np.array(values, "<f4").tobytes())

    copies = [
        _TensorCopy(weight, tensor, targets[name], output, offsets[name], place * weight.rows_per_target)
        for weight, tensor in checkpoint.tensors
        for place, name in enumerate(weight.targets)
    ]
    check = judge_rounding(copy_tensors(copies, source, report), profile.error_limit)
    return GgufFile(output.path, targets, offsets), check


def score_direction(head: SourceTensor, source: RowReader) -> Floats:
    """What a reward model's last hidden state is multiplied by. Two labels give the log-odds of the second."""
    rows = source(head, range(head.shape[0]))()
    with np.errstate(all="ignore"):
        direction: Floats = rows[0] if len(rows) == 1 else rows[1] - rows[0]
    if not np.isfinite(direction).all() or not direction.any():
        raise RefusedError(
            f"{head.name} holds non-finite values, or gives every reply the same score. "
            "Use a checkpoint of the reward model that was trained, and did not diverge."
        )
    return direction


def _write_header(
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
    writer.add_tokenizer_model(vocabulary.model)
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types([int(kind) for kind in vocabulary.kinds])
    if vocabulary.model != "llama":
        writer.add_token_merges([f"{left} {right}" for left, right in vocabulary.merges])
    else:
        # SentencePiece joins the pair with the best score first, which is the earliest merge.
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(vocabulary.merges)))}
        last = len(vocabulary.merges)
        writer.add_token_scores([-float(ranks.get(token, last)) for token in vocabulary.tokens])
    if vocabulary.suppressed_ids:
        writer.add_array("tokenizer.ggml.suppress_tokens", vocabulary.suppressed_ids)
    writer.add_add_bos_token(vocabulary.bos_id is not None)
    # With no BOS named, llama.cpp would take whatever token has the id that it guesses.
    writer.add_bos_token_id(vocabulary.eos_ids[0] if vocabulary.bos_id is None else vocabulary.bos_id)
    for role, token_id in zip(END_ROLES, vocabulary.eos_ids, strict=False):
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", token_id)


def _target(name: str, weight: Weight, layout: Layout, profile: Profile) -> TargetTensor:
    shape = weight.target_shape
    if weight.full_precision or len(shape) == 1:
        return TargetTensor(name, shape, "F32")
    type_name = profile.matrix_type(name, layout)
    while shape[-1] % GGML_QUANT_SIZES[GGMLQuantizationType[type_name]][0]:
        type_name = FALLBACKS[type_name]
    return TargetTensor(name, shape, "F32" if type_name == "F16" and weight.large_inputs else type_name)


@dataclass(frozen=True)
class _TensorCopy:
    weight: Weight
    tensor: SourceTensor
    target: TargetTensor
    output: OutputFile
    offset: int
    # The row of the source at which the target begins.
    first_row: int

    @property
    def row_values(self) -> int:
        return math.prod(self.weight.shape[1:])

    def blocks(self) -> list[range]:
        # A transposed matrix goes whole: only GPT-2 has them, and its largest is 40 MB.
        weight = self.weight
        together = weight.shape[0] if weight.transposed else weight.rotary_head_size or 1
        blocks = row_blocks((weight.rows_per_target, *weight.shape[1:]), together)
        return [range(self.first_row + rows.start, self.first_row + rows.stop) for rows in blocks]

    def convert_rows(self, rows: range, read: Rows) -> Rounding:
        with np.errstate(all="ignore"):  # bad values are counted, not warned of
            values = read()
            if self.weight.is_logarithm:
                values = np.exp(values)
            if self.weight.plus or self.weight.times != 1:
                values = (values + np.float32(self.weight.plus)) * np.float32(self.weight.times)
            if self.weight.transposed:
                values = values.T
            if head := self.weight.rotary_head_size:
                values = values.reshape(-1, 2, head // 2, self.row_values).swapaxes(1, 2)
            if tiling := self.weight.tiled_columns:
                values = values[:, tiling.order()]
            values = values.ravel()
            encoded, restored = ENCODERS[self.target.type_name](values)
            self._write(rows, encoded.tobytes())
            return Rounding.between(values, restored)

    def _write(self, rows: range, data: bytes) -> None:
        starts, places = [0], [self.weight.expert * self.weight.shape[0] + rows.start - self.first_row]
        if tiling := self.weight.tiled_rows:  # Each stretch of rows that stay together goes to its own place.
            moved = tiling.order().argsort()[rows.start : rows.stop]
            starts += (np.flatnonzero(np.diff(moved) != 1) + 1).tolist()
            places = moved[starts].tolist()
        for place, (start, stop) in zip(places, pairwise([*starts, len(rows)]), strict=True):
            self.output.write(self.offset + self._bytes(place), data[self._bytes(start) : self._bytes(stop)])

    def _bytes(self, rows: int) -> int:
        """One row of a transposed matrix's source need not be a whole number of blocks."""
        return self.target.bytes_for(rows * self.row_values)

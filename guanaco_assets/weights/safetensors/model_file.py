"""Streams a checkpoint into the one safetensors file that vLLM and transformers load."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.families.layout import OUTPUT_HEAD, Layout, Weight
from guanaco_assets.weights.output import OutputFile, read_at
from guanaco_assets.weights.profiles import profile_named
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.safetensors.schemes import W4A16, Fp8, Plain, Scheme
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.blocks import copy_tensors, row_blocks
from guanaco_assets.weights.tensors.encodings import Floats, number_type
from guanaco_assets.weights.tensors.reading import RowReader, Rows
from guanaco_assets.weights.tensors.rounding import Rounding, judge_rounding
from guanaco_assets.weights.tensors.safetensors_header import Entry, write_header
from guanaco_assets.weights.values import WeightsCheck

_SHAPE = "_shape"
_LEAST_GROUP = 32


@dataclass(frozen=True)
class SafetensorsFile:
    path: Path
    half: str
    scheme: Fp8 | W4A16 | None
    copies: Mapping[str, "_TensorCopy"]

    def read_rows(self, tensor: SourceTensor, rows: range) -> Rows:
        """What the file holds in place of those rows of the checkpoint."""
        return partial(self.copies[tensor.name].stored_rows, rows)


def write_safetensors(
    checkpoint: Checkpoint, source: RowReader, profile: str, output: OutputFile, report: Report
) -> tuple[SafetensorsFile, WeightsCheck]:
    """Converts a checkpoint into the file `output`, which is of no use unless the check passed."""
    layout = checkpoint.layout
    half = layout.half_type or ("F16" if checkpoint.tensors[0][1].dtype == "F16" else "BF16")
    quantizing = _scheme(profile, layout, half)
    schemes: dict[Weight, Scheme] = {
        weight: quantizing if quantizing and weight.is_linear else Plain(half) for weight in layout.weights
    }
    offsets = _write_header(output, layout, schemes)
    copies = {
        tensor.name: _TensorCopy(tensor, schemes[weight], output, offsets[weight])
        for weight, tensor in checkpoint.tensors
    }
    check = judge_rounding(copy_tensors(list(copies.values()), source, report), profile_named(profile).error_limit)
    return SafetensorsFile(output.path, half, quantizing, copies), check


def _scheme(profile: str, layout: Layout, half: str) -> Fp8 | W4A16 | None:
    if profile == "f16" or not layout.linear_weights:
        return None
    if profile == "q8":
        return Fp8(half)
    if layout.group_size < _LEAST_GROUP:
        raise RefusedError(f"vLLM's 4-bit kernels need widths that are multiples of {_LEAST_GROUP}. Choose q8.")
    return W4A16(half, layout.group_size)


def _write_header(output: OutputFile, layout: Layout, schemes: Mapping[Weight, Scheme]) -> dict[Weight, dict[str, int]]:
    """Returns where each part of each weight begins."""
    entries: dict[str, Entry] = {}
    names: dict[Weight, dict[str, str]] = {}
    for weight, scheme in schemes.items():
        parts = {
            suffix: Entry(kind, (weight.shape[0], width)[: len(weight.shape)])
            for suffix, (kind, width) in scheme.row_parts(math.prod(weight.shape[1:])).items()
        }
        if isinstance(scheme, W4A16):
            parts[_SHAPE] = Entry("I64", (2,))
        name = weight.source if weight.source == OUTPUT_HEAD else layout.prefix + weight.source
        names[weight] = {suffix: name + suffix for suffix in parts}
        entries |= {name + suffix: entry for suffix, entry in parts.items()}
    starts = write_header(output, entries)
    offsets = {weight: {suffix: starts[name] for suffix, name in own.items()} for weight, own in names.items()}
    for weight, found in offsets.items():
        if _SHAPE in found:
            output.write(found[_SHAPE], np.array(weight.shape, "<i8").tobytes())
    return offsets


@dataclass(frozen=True)
class _TensorCopy:
    tensor: SourceTensor
    scheme: Scheme
    output: OutputFile
    offsets: Mapping[str, int]

    def blocks(self) -> list[range]:
        return row_blocks(self.tensor.shape)

    def convert_rows(self, rows: range, read: Rows) -> Rounding:
        with np.errstate(all="ignore"):  # bad values are counted, not warned of
            values = read()
            parts = self.scheme.encode(values)
            for suffix, part in parts.items():
                self.output.write(self.offsets[suffix] + rows.start * part[0].nbytes, part.tobytes())
            return Rounding.between(values, self.scheme.decode(parts))

    def stored_rows(self, rows: range) -> Floats:
        parts = {}
        for suffix, (kind, width) in self.scheme.row_parts(math.prod(self.tensor.shape[1:])).items():
            row_bytes = width * number_type(kind).itemsize
            data = read_at(self.output.path, self.offsets[suffix] + rows.start * row_bytes, len(rows) * row_bytes)
            parts[suffix] = np.frombuffer(data, number_type(kind)).reshape(len(rows), width)
        return self.scheme.decode(parts)

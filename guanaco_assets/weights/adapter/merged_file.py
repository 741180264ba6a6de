"""Streams a base, with an adapter merged in by name, into one safetensors file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.profiles import PROFILES
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.blocks import TensorCopy, copy_tensors, row_blocks
from guanaco_assets.weights.tensors.encodings import ENCODERS
from guanaco_assets.weights.tensors.reading import Adapted, Rows, read_bytes, reader_of
from guanaco_assets.weights.tensors.rounding import Rounding, judge_rounding
from guanaco_assets.weights.tensors.safetensors_header import TYPE_BITS, Entry, write_header
from guanaco_assets.weights.values import WeightsCheck

_BYTES_COPIED_AT_ONCE = 1 << 20


def write_merged(
    tensors: Mapping[str, SourceTensor], source: Source, output: OutputFile, report: Report
) -> WeightsCheck:
    """Each tensor keeps the base's number type. Those that the adapter left alone are copied, and not checked.

    The file is of no use unless the check passed.
    """
    entries = {}
    # The file is written in the order in which the base is read, so that it can be hashed on the way.
    for name, tensor in sorted(tensors.items(), key=lambda item: (item[1].file, item[1].offset)):
        dtype = (isinstance(tensor, Adapted) and tensor.base_dtype) or tensor.dtype
        if dtype not in TYPE_BITS:
            raise RefusedError(
                f"{name[:120]} in {source.label} is of type {dtype[:20]}, which safetensors does not have. "
                "Save the model again."
            )
        entries[name] = Entry(dtype, tensor.shape)
    offsets = write_header(output, entries)
    copies: list[TensorCopy] = [
        _MergedCopy(_as_matrix(tensor, name), entries[name].dtype, output, offsets[name])
        if isinstance(tensor, Adapted)
        else _ByteCopy(replace(tensor, name=name, dtype="U8", shape=(entries[name].size,)), output, offsets[name])
        for name, tensor in tensors.items()
    ]
    read_rows = reader_of(source)

    def read(tensor: SourceTensor, rows: range) -> Callable[[], NDArray[Any]]:
        if isinstance(tensor, Adapted):
            return read_rows(tensor, rows)
        data = read_bytes(source, tensor.file, tensor.offset + rows.start, len(rows))
        return lambda: np.frombuffer(data, np.uint8)

    return judge_rounding(copy_tensors(copies, read, report), PROFILES["f16"].error_limit)


def _as_matrix(tensor: Adapted, name: str) -> Adapted:
    """A block then holds a few rows of a stack, not a whole expert."""
    columns = tensor.addends[0].product.columns if tensor.addends else math.prod(tensor.shape[1:][-1:])
    return replace(tensor, name=name, shape=(math.prod(tensor.shape) // columns, columns))


@dataclass(frozen=True)
class _MergedCopy:
    tensor: SourceTensor
    dtype: str
    output: OutputFile
    offset: int

    def blocks(self) -> list[range]:
        return row_blocks(self.tensor.shape)

    def convert_rows(self, rows: range, read: Rows) -> Rounding:
        with np.errstate(all="ignore"):  # bad values are counted, not warned of
            values = read()
            encoded, restored = ENCODERS[self.dtype](values)
            self.output.write(self.offset + rows.start * encoded[0].nbytes, encoded.tobytes())
            return Rounding.between(values, restored)


@dataclass(frozen=True)
class _ByteCopy:
    """The rows of its `tensor` are single bytes."""

    tensor: SourceTensor
    output: OutputFile
    offset: int

    def blocks(self) -> list[range]:
        every = range(self.tensor.shape[0])
        return [every[first : first + _BYTES_COPIED_AT_ONCE] for first in every[::_BYTES_COPIED_AT_ONCE]]

    def convert_rows(self, rows: range, read: Callable[[], NDArray[Any]]) -> Rounding:
        self.output.write(self.offset + rows.start, read().tobytes())
        return Rounding(len(rows))

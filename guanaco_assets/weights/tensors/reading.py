"""Reads rows of a checkpoint's tensors as float32, with an adapter's changes merged in."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.encodings import Floats, decode

RowReader = Callable[[SourceTensor, range], Floats]


@dataclass(frozen=True)
class LowRankSum(SourceTensor):
    """A stored matrix plus `scale * b @ a`, or plus its transpose."""

    a: SourceTensor
    b: SourceTensor
    scale: float
    transposed: bool


@dataclass(frozen=True)
class WithNewRows(SourceTensor):
    """A stored matrix in which the rows of `values` replace those that `numbers` names."""

    numbers: tuple[int, ...]
    values: SourceTensor


def reader_of(source: Source) -> RowReader:
    def stored(tensor: SourceTensor, rows: range) -> Floats:
        row_bytes = math.prod(tensor.shape[1:]) * FLOAT_BYTES[tensor.dtype]
        data, _ = source.read(tensor.file, tensor.offset + rows.start * row_bytes, len(rows) * row_bytes)
        if len(data) < len(rows) * row_bytes:
            raise RefusedError(f"{tensor.file} in {source.label} changed while it was being read. Submit it again.")
        return decode(data, tensor.dtype).reshape(len(rows), -1)

    one_thread_reads = threading.Lock()

    @lru_cache(maxsize=1)  # Tensors are converted one after another.
    def factors(tensor: LowRankSum) -> tuple[Floats, Floats]:
        a, b = (stored(factor, range(factor.shape[0])) for factor in (tensor.a, tensor.b))
        return (a.T, b.T) if tensor.transposed else (b, a)

    def read_rows(tensor: SourceTensor, rows: range) -> Floats:
        values = stored(tensor, rows)
        if isinstance(tensor, LowRankSum):
            with one_thread_reads:
                left, right = factors(tensor)
            return values + (left[rows.start : rows.stop] * np.float32(tensor.scale)) @ right
        if isinstance(tensor, WithNewRows):
            values = values.copy()
            for place, number in enumerate(tensor.numbers):
                if number in rows:
                    values[number - rows.start] = stored(tensor.values, range(place, place + 1))
        return values

    return read_rows

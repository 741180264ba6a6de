"""Reads rows of a checkpoint's tensors as float32, with an adapter's changes merged in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.encodings import Floats, decode

Rows = Callable[[], Floats]
# Reads the bytes at once, and leaves the arithmetic to whichever thread calls the result.
RowReader = Callable[[SourceTensor, range], Rows]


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
    def stored(tensor: SourceTensor, rows: range) -> Rows:
        row_bytes = math.prod(tensor.shape[1:]) * FLOAT_BYTES[tensor.dtype]
        data, _ = source.read(tensor.file, tensor.offset + rows.start * row_bytes, len(rows) * row_bytes)
        if len(data) < len(rows) * row_bytes:
            raise RefusedError(f"{tensor.file} in {source.label} changed while it was being read. Submit it again.")
        return lambda: decode(data, tensor.dtype).reshape(len(rows), -1)

    @lru_cache(maxsize=1)  # Tensors are converted one after another.
    def whole(factor: SourceTensor) -> Floats:
        return stored(factor, range(factor.shape[0]))()

    @lru_cache(maxsize=1)
    def transposes(tensor: LowRankSum) -> tuple[Floats, Floats]:
        a, b = (stored(factor, range(factor.shape[0]))() for factor in (tensor.a, tensor.b))
        return a.T, b.T

    def read_rows(tensor: SourceTensor, rows: range) -> Rows:
        base = stored(tensor, rows)
        if isinstance(tensor, LowRankSum):
            if tensor.transposed:
                left, right = transposes(tensor)
                return partial(_summed, base, left[rows.start : rows.stop], right, tensor.scale)
            return partial(_summed, base, stored(tensor.b, rows)(), whole(tensor.a), tensor.scale)
        if isinstance(tensor, WithNewRows):
            new = {
                number - rows.start: stored(tensor.values, range(place, place + 1))
                for place, number in enumerate(tensor.numbers)
                if number in rows
            }
            return partial(_replaced, base, new)
        return base

    return read_rows


def _summed(base: Rows, left: Floats, right: Floats, scale: float) -> Floats:
    values: Floats = (left * np.float32(scale)) @ right
    values += base()
    return values


def _replaced(base: Rows, new: dict[int, Rows]) -> Floats:
    values = base().copy()
    for number, row in new.items():
        values[number] = row()
    return values

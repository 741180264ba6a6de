"""Reads rows of a checkpoint's tensors as float32, with an adapter's changes merged in."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.disk import disk_faults
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import FLOAT_BYTES, SourceTensor
from guanaco_assets.weights.tensors.encodings import Floats, decode

Rows = Callable[[], Floats]
# Reads the bytes at once, and leaves the arithmetic to whichever thread calls the result.
RowReader = Callable[[SourceTensor, range], Rows]
# Changes some rows of a matrix in place.
_Change = Callable[[Floats], None]

_VALUES_SET_ASIDE_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Product:
    """`scale * b @ a`, or its transpose. The factors of several `experts` give one such matrix for each."""

    a: SourceTensor
    b: SourceTensor
    scale: float
    transposed: bool
    experts: int = 1
    # DoRA's: the length to which each output's weights are scaled, once the product is added.
    magnitude: SourceTensor | None = None
    # Whether each expert's columns of `b` lie together. Otherwise the experts take turns.
    grouped: bool = False

    @property
    def columns(self) -> int:
        return self.b.shape[0] if self.transposed else math.prod(self.a.shape[1:])


@dataclass(frozen=True)
class Addend:
    """These `rows` of one expert's product are added to a tensor's, from its row `at`. A stack's rows count on."""

    product: Product
    expert: int
    rows: range
    at: int


@dataclass(frozen=True)
class Adapted(SourceTensor):
    """A stored tensor, and what an adapter does to it."""

    addends: tuple[Addend, ...] = ()
    # The rows of `new_rows` replace those that `numbers` names.
    numbers: tuple[int, ...] = ()
    new_rows: SourceTensor | None = None
    # The base's number type, where the stored tensor may be the adapter's own.
    base_dtype: str | None = None


def read_bytes(source: Source, file: str, start: int, length: int) -> bytes:
    data, _ = source.read(file, start, length)
    if len(data) < length:
        raise RefusedError(f"{file} in {source.label} changed while it was being read. Submit it again.")
    return data


def reader_of(source: Source) -> RowReader:
    return _Reader(source).read_rows


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._aside: _SetAside | None = None
        # Tensors are converted one after another, but separate experts take turns between two stacks' factors.
        self._whole = lru_cache(maxsize=4)(self._read_factor)
        self._column_scales = lru_cache(maxsize=1)(self._measure_columns)

    def read_rows(self, tensor: SourceTensor, rows: range) -> Rows:
        if not isinstance(tensor, Adapted):
            return self._stored(tensor, rows)
        if tensor.new_rows:
            new = {
                number - rows.start: self._stored(tensor.new_rows, range(place, place + 1))
                for place, number in enumerate(tensor.numbers)
                if number in rows
            }
            return partial(_replaced, self._stored(tensor, rows), new)
        if any(one.product.magnitude and one.product.transposed for one in tensor.addends):
            scales, summed = self._column_scales(tensor), self._summed(tensor, rows)
            return lambda: summed() * scales
        return self._summed(tensor, rows)

    def _stored(self, tensor: SourceTensor, rows: range) -> Rows:
        data = self._bytes(tensor, rows)
        return lambda: decode(data, tensor.dtype).reshape(len(rows), -1)

    def _bytes(self, tensor: SourceTensor, rows: range) -> bytes:
        row_bytes = math.prod(tensor.shape[1:]) * FLOAT_BYTES[tensor.dtype]
        start, length = rows.start * row_bytes, len(rows) * row_bytes
        if self._aside and self._aside.place == (tensor.file, tensor.offset) and start + length <= self._aside.size:
            return self._aside.read(start, length)
        return read_bytes(self._source, tensor.file, tensor.offset + start, length)

    def _read_factor(self, factor: SourceTensor, experts: int = 1, grouped: bool = False) -> Floats:
        """One matrix for each of the `experts` that share its columns."""
        values = self._stored(factor, range(factor.shape[0]))()
        if grouped:
            return np.ascontiguousarray(values.reshape(len(values), experts, -1).transpose(1, 0, 2))
        return np.ascontiguousarray(values.reshape(len(values), -1, experts).transpose(2, 0, 1))

    def _summed(self, tensor: Adapted, rows: range) -> Rows:
        base = self._stored(tensor, rows)
        if not tensor.addends:
            return base
        columns = tensor.addends[0].product.columns
        in_a_row = math.prod(tensor.shape[1:]) // columns
        first, stop, changes = rows.start * in_a_row, rows.stop * in_a_row, []
        for addend in tensor.addends:
            if shared := range(max(first, addend.at), min(stop, addend.at + len(addend.rows))):
                own = addend.rows[shared.start - addend.at : shared.stop - addend.at]
                changes.append((slice(shared.start - first, shared.stop - first), self._change(addend, own)))
        return partial(_changed, base, columns, changes)

    def _change(self, addend: Addend, rows: range) -> _Change:
        product, chosen = addend.product, slice(rows.start, rows.stop)
        a = self._whole(product.a).reshape(product.experts, -1, math.prod(product.a.shape[1:]))[addend.expert]
        if product.transposed:
            b = self._whole(product.b, product.experts, product.grouped)[addend.expert]
            return partial(_add, a.T[chosen], b.T, product.scale, None)
        if product.experts > 1:
            b = self._whole(product.b, product.experts, product.grouped)[addend.expert, chosen]
        else:  # A head's has a row for each token.
            b = self._stored(product.b, rows)()
        lengths = self._whole(product.magnitude).ravel()[chosen] if product.magnitude else None
        return partial(_add, b, a, product.scale, lengths)

    def _measure_columns(self, tensor: Adapted) -> Floats:
        """DoRA scales the columns of an embedding or a Conv1D, so every row is needed before the first is known."""
        magnitude, (count, width) = tensor.addends[0].product.magnitude, tensor.shape
        assert magnitude
        aside = self._aside = _SetAside(tensor)
        squares, step = np.zeros(width), max(1, _VALUES_SET_ASIDE_AT_ONCE // width)
        with np.errstate(all="ignore"):  # bad values are counted later, not warned of
            for first in range(0, count, step):
                rows = range(first, min(first + step, count))
                aside.append(self._bytes(tensor, rows))
                squares += np.square(self._summed(tensor, rows)()).sum(axis=0, dtype=np.float64)
            return np.asarray(self._whole(magnitude).ravel() / np.sqrt(squares), np.float32)


class _SetAside:
    """A tensor's bytes in a temporary file, since a download passes only once and an embedding can take gigabytes."""

    def __init__(self, tensor: SourceTensor) -> None:
        self.place, self.size = (tensor.file, tensor.offset), 0
        with disk_faults(Path(gettempdir())):
            self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> None:
        with disk_faults(Path(gettempdir())):
            self._file.seek(self.size)
            self.size += self._file.write(data)
            self._file.flush()

    def read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)


def _changed(base: Rows, columns: int, changes: list[tuple[slice, _Change]]) -> Floats:
    values: Floats = np.require(base(), requirements="W")
    for rows, change in changes:
        change(values.reshape(-1, columns)[rows])
    return values


def _add(left: Floats, right: Floats, scale: float, lengths: Floats | None, values: Floats) -> None:
    values += (left * np.float32(scale)) @ right
    if lengths is not None:
        values *= (lengths / np.sqrt(np.einsum("ij,ij->i", values, values)))[:, None]


def _replaced(base: Rows, new: dict[int, Rows]) -> Floats:
    values = base().copy()
    for number, row in new.items():
        values[number] = row()
    return values

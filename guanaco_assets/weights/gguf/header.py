"""Parses the header of a GGUF file, and holds all that it says of sizes to the file's own."""

import math
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGUFValueType
from numpy.typing import NDArray

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import MAX_METADATA_BYTES, Source, refuse_lfs_pointer

_T = TypeVar("_T")

MAX_TENSORS = 100_000
_MAX_KEYS = 10_000
_MAX_STRINGS = 3_000_000  # Gemma 4's tokens and merges are 777,000.
_MAX_ESCAPED_BYTES = 1_000_000
_MAX_DIMENSIONS, _MAX_NAME_BYTES = 4, 63  # ggml's limits
# A later part's header fits in the first read, and most vocabularies in the second.
_FIRST_READ, _SECOND_READ = 2**18, 2**23
_LENGTH = struct.Struct("<Q")
_NUMBERS: dict[int, np.dtype[Any]] = {
    kind: np.dtype(kind.name.lower()).newbyteorder("<")
    for kind in GGUFValueType
    if kind not in (GGUFValueType.STRING, GGUFValueType.ARRAY)
}


class TensorType(NamedTuple):
    name: str
    block_values: int
    block_bytes: int


# The engine has a type that the `gguf` package does not have yet.
TENSOR_TYPES = {42: TensorType("Q2_0", 64, 18)} | {
    int(kind): TensorType(kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()
}


class Tensor(NamedTuple):
    name: str
    # In ggml's order: the length of a row comes first.
    shape: tuple[int, ...]
    kind: TensorType
    offset: int

    @property
    def values(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    """Each method that reads a value gives None if the key is absent, and refuses a value of another type."""

    label: str
    file_size: int
    values: dict[str, Any]
    tensors: dict[str, Tensor]

    def damaged(self, fault: str) -> RefusedError:
        return _damaged(self.label, fault)

    def text(self, key: str) -> str | None:
        return self._typed(key, str, "a string")

    def texts(self, key: str) -> list[str] | None:
        return self._typed(key, list, "a list of strings")

    def flag(self, key: str) -> bool | None:
        return self._typed(key, bool, "true or false")

    def count(self, key: str) -> int | None:
        value = self.values.get(key)
        if isinstance(value, float) and value.is_integer():  # as the first files of Gemma 3n have one
            value = int(value)
        if value is not None and not (type(value) is int and 0 <= value < 2**32):
            raise self.damaged(f"{key} is not a count")
        return value

    def numbers(self, key: str, length: int) -> list[Any] | None:
        """The first `length` of a list."""
        found: NDArray[Any] | None = self._typed(key, np.ndarray, "a list of numbers")
        if found is not None and len(found) < length:
            raise self.damaged(f"{key} has {len(found):,} entries, where {length:,} are needed")
        return None if found is None else list(found[:length].tolist())

    def _typed(self, key: str, kind: type[_T], words: str) -> _T | None:
        value = self.values.get(key)
        if value is None or isinstance(value, kind):
            return value
        raise self.damaged(f"{key} is not {words}")


def read_header(source: Source, name: str) -> Header:
    reader = _Reader(source, name)
    reader.check_version()
    tensor_count, key_count = reader.count("tensors", MAX_TENSORS), reader.count("keys", _MAX_KEYS)
    header = Header(reader.label, reader.file_size, {}, {})
    for _ in range(key_count):
        key = reader.string()
        if not key or key in header.values:
            raise header.damaged(f"it has the key {key[:80]!r} twice" if key else "one of its keys is empty")
        header.values[key] = reader.value(key[:80])
    for _ in range(tensor_count):
        tensor = reader.tensor()
        if header.tensors.setdefault(tensor.name, tensor) is not tensor:
            raise header.damaged(f"it has the tensor {tensor.name} twice")
    _check_layout(header, reader.position)
    return header


def _check_layout(header: Header, header_size: int) -> None:
    """llama.cpp wants the tensors in the header's order, with only padding between them."""
    alignment = header.count("general.alignment")
    alignment = GGUF_DEFAULT_ALIGNMENT if alignment is None else alignment
    if alignment.bit_count() != 1:
        raise header.damaged(f"its alignment, {alignment:,}, is not a power of two")
    start, end, before = header_size + -header_size % alignment, header_size, "the header"
    for tensor in header.tensors.values():
        expected = end + -end % alignment - start
        if tensor.offset != expected:
            fault = "overlaps" if tensor.offset < expected else "leaves a gap after"
            raise header.damaged(
                f"{tensor.name} {fault} {before}: its offset is {tensor.offset:,}, but the shapes and types put it "
                f"at {expected:,}"
            )
        end = start + expected + tensor.values // tensor.kind.block_values * tensor.kind.block_bytes
        before = tensor.name
    sizes = f"its header describes {end:,} bytes, but the file has {header.file_size:,}"
    if header.file_size < end:
        raise _truncated(header.label, sizes)
    if header.file_size > end + -end % alignment:
        raise header.damaged(sizes)


def _damaged(label: str, fault: str) -> RefusedError:
    return RefusedError(f"{label} is damaged: {fault}. Download it again, or convert the model again.")


def _truncated(label: str, fault: str) -> RefusedError:
    return RefusedError(
        f"{label} is truncated, or its header is wrong: {fault}. Download it again, or convert the model again."
    )


class _Reader:
    """Reads ahead in growing steps, since each may be a request to a server."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name
        self.label = f"{name} in {source.label}"
        self._data, self.file_size = source.read(name, 0, _FIRST_READ)
        self.position = 0
        self._strings_left, self._escapes_left = _MAX_STRINGS, _MAX_ESCAPED_BYTES

    def check_version(self) -> None:
        refuse_lfs_pointer(self._data, self.label)
        if not self._data.startswith(b"GGUF"):
            raise RefusedError(
                f"{self.label} is not a GGUF file: it {'does not begin with GGUF' if self._data else 'is empty'}. "
                "Download it again, or convert the model with llama.cpp's convert_hf_to_gguf.py."
            )
        _, version = self._unpack("<II")
        if version and not version & 0xFFFF:
            raise RefusedError(
                f"{self.label} is big-endian. Use a little-endian file, or convert it with gguf-convert-endian."
            )
        if version not in (2, 3):
            fix = "Convert the model again." if version < 2 else "Download it again, or upgrade Guanaco."
            raise RefusedError(f"{self.label} is in version {version:,} of GGUF, and only 2 and 3 are read. {fix}")

    def count(self, what: str, limit: int) -> int:
        count: int = self._unpack("<Q")[0]
        if count > limit:
            raise _damaged(self.label, f"its header claims {count:,} {what}, far more than any model has")
        return count

    def string(self) -> str:
        return self._strings(1)[0]

    def value(self, key: str) -> Any:
        [kind], count = self._unpack("<I"), None
        if kind == GGUFValueType.ARRAY:
            [kind], count = self._unpack("<I"), self.count(f"entries in {key}", _MAX_STRINGS)
        if kind == GGUFValueType.STRING:
            return self.string() if count is None else self._strings(count)
        if kind not in _NUMBERS:
            raise _damaged(self.label, f"{key} has the type {kind:,}, which no value may have")
        numbers = np.frombuffer(self._take(_NUMBERS[kind].itemsize * (1 if count is None else count)), _NUMBERS[kind])
        return numbers.item() if count is None else numbers

    def tensor(self) -> Tensor:
        name, [dimensions] = self.string(), self._unpack("<I")
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise _damaged(self.label, f"the name of the tensor {name[:_MAX_NAME_BYTES]!r} is too long")
        if dimensions > _MAX_DIMENSIONS:
            raise _damaged(self.label, f"{name} has {dimensions:,} dimensions")
        *shape, number, offset = self._unpack(f"<{dimensions}QIQ")
        if number not in TENSOR_TYPES:
            raise RefusedError(
                f"{name} in {self.label} has the type {number:,}, which the bundled llama.cpp does not have. "
                "Choose a file with another quantization, such as Q4_K_M."
            )
        tensor = Tensor(name, tuple(shape) or (1,), TENSOR_TYPES[number], offset)
        if max(tensor.shape) >= 2**63 or tensor.shape[0] % tensor.kind.block_values:
            raise _damaged(self.label, f"{name} has the shape {shape}, which {tensor.kind.name} cannot hold")
        return tensor

    def _strings(self, count: int) -> list[str]:
        self._strings_left -= count
        if self._strings_left < 0:
            raise _damaged(self.label, f"its header claims over {_MAX_STRINGS:,} strings, far more than any model has")
        found, end = [], self.position
        data = self._reach(end + count * _LENGTH.size)
        for _ in range(count):  # This loop is most of the time that a header takes, so it calls no method as a rule.
            start = end + _LENGTH.size
            if start > len(data):
                data = self._reach(start)
            end = start + _LENGTH.unpack_from(data, end)[0]
            if end > len(data):
                data = self._reach(end)
            try:
                found.append(data[start:end].decode())
            except UnicodeDecodeError:
                found.append(self._escaped(data[start:end]))
        self.position = end
        return found

    def _escaped(self, string: bytes) -> str:
        """A token may be part of a character. Escaping keeps two such apart, but is slow."""
        self._escapes_left -= len(string)
        if self._escapes_left < 0:
            raise _damaged(self.label, "the strings in its header are not UTF-8")
        return string.decode(errors="backslashreplace")

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, length: int) -> bytes:
        start, self.position = self.position, self.position + length
        return self._reach(self.position)[start : self.position]

    def _reach(self, end: int) -> bytes:
        """The start of the file, at least as far as `end`."""
        have = len(self._data)
        if have < end <= self.file_size:
            if end > MAX_METADATA_BYTES:
                raise _damaged(self.label, f"its header claims to be over {MAX_METADATA_BYTES / 1e6:g} MB long")
            stop = min(max(end, 2 * have, _SECOND_READ), self.file_size, MAX_METADATA_BYTES)
            self._data += self._source.read(self._name, have, stop - have)[0]
        if end > len(self._data):
            raise _truncated(self.label, f"the header runs to byte {end:,}, but the file has {self.file_size:,}")
        return self._data

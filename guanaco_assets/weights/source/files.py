"""The interfaces for reading a model's files, and their implementation for a folder on this machine."""

import hashlib
import json
import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from guanaco_assets.errors import RefusedError
from guanaco_assets.process import usable_cores
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.disk import disk_faults
from guanaco_assets.weights.ranges import Pieces
from guanaco_assets.weights.values import PROCESSOR_TEMPLATE_FILE, FileHash, sha256_of

MAX_METADATA_BYTES = 100_000_000
_TICK_NANOSECONDS = 50_000_000
# A large GGUF model has a folder for each quantization. The others serve only to name a run's checkpoints.
_ONE_LEVEL_DOWN = ("*/*.[gG][gG][uU][fF]", "*/*.safetensors*", "*/adapter_config.json")


class SourceGoneError(RefusedError):
    """The source is not there, or may not be read."""


class Source(Protocol):
    @property
    def label(self) -> str:
        """How messages name the model."""

    @property
    def names(self) -> Collection[str]: ...

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes from `start`, and the size of the whole file."""


class Origin(Source, Protocol):
    """A place where a model was saved."""

    def commit_of(self, names: Iterable[str]) -> str:
        """Forty hex digits that change when these files do."""


class RemoteOrigin(Origin, Protocol):
    def cached(self, name: str, size: int) -> Path | None:
        """The file, if the user has it on this machine already."""

    def request(self, name: str, start: int, stop: int | None) -> Pieces:
        """The bytes from `start`, over one connection, at least as far as `stop` or else to the end."""

    def serves_ranges(self, name: str) -> bool: ...

    def sha256(self, name: str) -> str | None:
        """The file's hash, if the server states it."""


class LocalSource:
    def __init__(self, label: str, paths: Mapping[str, Path]) -> None:
        self.label = label
        self.paths = paths
        self.names = paths.keys()
        # Those that were computed here, or earlier if a caller adds them.
        self.hashes: dict[str, FileHash] = {}

    @classmethod
    def in_folder(cls, folder: Path, subfolder: str) -> "LocalSource":
        folder = folder / subfolder
        if not folder.is_dir():
            raise SourceGoneError(f"There is no folder {folder}. Check the path.")
        with disk_faults(folder):
            paths = (*folder.iterdir(), *(path for pattern in _ONE_LEVEL_DOWN for path in folder.glob(pattern)))
            files = (path for path in paths if path.parent != folder or path.is_file())
            return cls(str(folder), {path.relative_to(folder).as_posix(): path for path in files})

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        path = self.paths[name]
        with disk_faults(path), path.open("rb") as file:
            size = path.stat().st_size
            file.seek(start)
            return file.read(min(length, size)), size

    def commit_of(self, names: Iterable[str]) -> str:
        # Earlier releases did not read this file, and it changes no weights, so theirs keep their keys.
        hashed = sorted(set(names) - {PROCESSOR_TEMPLATE_FILE})
        with disk_faults(Path(self.label)), ThreadPoolExecutor(usable_cores()) as pool:
            self.hashes = dict(zip(hashed, pool.map(self._hash, hashed), strict=True))
        # A GGUF file one level down has the same commit when its own folder is named.
        digests = sorted((name.rpartition("/")[2], self.hashes[name].sha256) for name in hashed)
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:40]

    def stamp(self, name: str) -> tuple[int, ...]:
        stat = self.paths[name].stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _hash(self, name: str) -> FileHash:
        stamp = self.stamp(name)
        if (known := self.hashes.get(name)) and known.stamp == stamp:
            return known
        # A write within the same tick of the file system's clock would leave the stamp as it is.
        changed = stamp[-1]
        is_settled = time.time_ns() - changed > (_TICK_NANOSECONDS if changed % 10**9 else 2 * 10**9)
        return FileHash(sha256=sha256_of(self.paths[name]), stamp=stamp if is_settled else ())


class MetadataReader:
    """Reads a source's small files, each once, and remembers which were needed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.contents: dict[str, bytes] = {}

    def read(self, name: str) -> bytes:
        if name not in self.contents:
            self.contents[name] = read_whole(self.source, name)
        return self.contents[name]

    def read_object(self, name: str) -> dict[str, Any]:
        """A JSON file's content. Empty if there is no such file."""
        return parse_object(self.read(name), f"{name} in {self.source.label}") if name in self.source.names else {}


def subfolder_of(ref: ModelRef) -> str:
    """The subfolder with no slash at either end; empty for none."""
    subfolder = (ref.subfolder or "").strip("/")
    if subfolder and not {"", ".", ".."}.isdisjoint(subfolder.split("/")):
        raise RefusedError(f"The subfolder {subfolder!r} is not a path inside the repo. Write it like: a/b")
    return subfolder


def read_whole(source: Source, name: str) -> bytes:
    data, size = source.read(name, 0, MAX_METADATA_BYTES)
    if size > MAX_METADATA_BYTES:
        raise RefusedError(
            f"{name} in {source.label} is over the limit of {MAX_METADATA_BYTES / 1e6:g} MB. "
            "Check that it is the right file."
        )
    refuse_lfs_pointer(data, f"{name} in {source.label}")
    return data


def refuse_lfs_pointer(data: bytes, what: str) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise RefusedError(f"{what} is a Git LFS pointer, not the file. Run `git lfs pull` there.")


def parse_object(data: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        fault = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise RefusedError(f"{what} is not valid JSON: {fault}. Save the model again.") from None
    if not isinstance(value, dict):
        raise RefusedError(f"{what} does not hold a JSON object. Save the model again.")
    return value

"""Where a large file is written: on this machine, or straight into the store."""

from pathlib import Path
from typing import Protocol

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.values import StoredFile


class OutputFile(Protocol):
    """Each byte must be written once, in any order and from any thread."""

    @property
    def path(self) -> Path:
        """Where it is, or would be, on this machine."""

    def begin(self, size: int, sha256: str | None = None) -> None:
        """A hash that is known already is not computed again."""

    def write(self, offset: int, data: bytes) -> None: ...

    def finish(self, report: Report) -> StoredFile: ...


class LocalFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def begin(self, size: int, sha256: str | None = None) -> None:
        self._known = StoredFile(name=self.path.name, size=size, sha256=sha256) if sha256 else None
        self._size = size
        self._written: list[tuple[int, int]] = []
        with self.path.open("wb") as file:
            file.truncate(size)

    def write(self, offset: int, data: bytes) -> None:
        write_at(self.path, offset, data)
        self._written.append((offset, offset + len(data)))

    def finish(self, report: Report) -> StoredFile:
        # A gap would read as zeros, which no check of the rounding sees.
        written = sorted(self._written)
        starts, stops = [start for start, _ in written], [stop for _, stop in written]
        assert [*starts, self._size] == [0, *stops], f"Not every byte of {self.path.name} was written once."
        return self._known or StoredFile.of(self.path)


def read_at(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise RefusedError(f"{path} changed while it was being read. Submit the model again.")
    return data


def write_at(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)

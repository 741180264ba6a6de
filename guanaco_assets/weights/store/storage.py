"""The interface that a folder and an S3 bucket each implement for the weights store."""

import hashlib
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Protocol

from guanaco_assets.weights.disk import size_text
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.ranges import PIECE_BYTES, Chunk, Chunks
from guanaco_assets.weights.values import Manifest, StoredFile


class Storage(Protocol):
    """Holds files by name.

    Names are relative and use `/`. A prefix is empty or ends in `/`, so `m-v1/` never meets `m-v10/`.
    """

    def uri(self, prefix: str) -> str: ...

    def read(self, name: str) -> bytes | None: ...

    def create(self, name: str, content: bytes, staging_prefix: str) -> bool:
        """Writes atomically, unless the name is taken. A crash leaves litter only under `staging_prefix`."""

    def upload(self, path: Path, name: str) -> None: ...

    def new_file(self, path: Path, name: str) -> AbstractContextManager[OutputFile]:
        """A file that is either stored as `name` when it is finished, or lies at `path` to be uploaded."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of each file under the prefix, by the rest of its name."""

    def remove(self, name: str) -> None: ...

    def remove_all(self, prefix: str) -> None:
        """Removes all that is under the prefix, finished or not."""

    def local_copy(self, manifest: Manifest, prefix: str, report: Report) -> Path:
        """A folder on this machine with the manifest's files, verified. Raises `DamagedFileError`."""


class DamagedFileError(Exception):
    """Says which file is not as its manifest describes it."""


def verify(folder: Path, manifest: Manifest, report: Report = lambda _: None) -> None:
    def read(file: StoredFile) -> Chunks:
        path = folder / file.name
        require_size(file, path.stat().st_size if path.is_file() else None)
        with path.open("rb") as opened:
            yield from iter(partial(opened.read, PIECE_BYTES), b"")

    for _ in verified(manifest, read, "verifying", report):
        pass


def verified(
    manifest: Manifest, read: Callable[[StoredFile], Chunks], activity: str, report: Report
) -> Generator[tuple[str, Chunk], None, None]:
    """Each file's name and bytes, which are hashed as they pass."""
    progress, done = Progress(f"{activity} {size_text(manifest.size_bytes)} of weights", manifest.size_bytes, report), 0
    for file in manifest.files:
        digest = hashlib.sha256()
        with closing(read(file)) as chunks:
            for chunk in chunks:
                digest.update(chunk)
                yield file.name, chunk
                done += len(chunk)
                progress.reach(done)
        if digest.hexdigest() != file.sha256:
            raise DamagedFileError(f"{file.name} does not match its SHA-256")


def require_size(file: StoredFile, size: int | None) -> None:
    if size is None:
        raise DamagedFileError(f"{file.name} is missing")
    if size != file.size:
        raise DamagedFileError(f"{file.name} has {size:,} bytes, not {file.size:,}")

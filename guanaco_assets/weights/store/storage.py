"""The interface that a folder and an S3 bucket each implement for the weights store."""

from pathlib import Path
from typing import Protocol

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

    def sizes(self, prefix: str) -> dict[str, int]:
        """The size of each file under the prefix, by the rest of its name."""

    def remove(self, name: str) -> None: ...

    def remove_all(self, prefix: str) -> None:
        """Removes all that is under the prefix, finished or not."""

    def local_copy(self, manifest: Manifest, prefix: str) -> Path:
        """A folder on this machine with the manifest's files, verified. Raises `DamagedFileError`."""


class DamagedFileError(Exception):
    """Says which file is not as its manifest describes it."""


def verify(folder: Path, manifest: Manifest) -> None:
    for file in manifest.files:
        path = folder / file.name
        if not path.is_file():
            raise DamagedFileError(f"{file.name} is missing")
        if (size := path.stat().st_size) != file.size:
            raise DamagedFileError(f"{file.name} has {size:,} bytes, not {file.size:,}")
        if StoredFile.of(path).sha256 != file.sha256:
            raise DamagedFileError(f"{file.name} does not match its SHA-256")

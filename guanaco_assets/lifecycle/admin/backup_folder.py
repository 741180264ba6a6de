"""What a backup's folder holds, and how its parts are read and written.

The registry is copied row by row, so a backup is a SQLite file whichever database it came from or goes to.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ValidationError

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.registry import Registry, Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.weights.store.folder_storage import FolderStorage
from guanaco_assets.weights.store.weights_store import DamagedWeightsError, WeightsStore
from guanaco_assets.weights.values import StoredFile

CONTENTS, REGISTRY, _WEIGHTS = "backup.json", "registry.db", "weights"


class Contents(BaseModel):
    """Written last, so a folder that lacks it is no backup."""

    at: float
    files: list[StoredFile]
    weights: list[str]
    bucket: str | None  # Where the weights are, if they were left there.


@dataclass(frozen=True)
class Summary:
    timestamp: str
    submissions: int
    battles: int
    weights: int
    settings_file: bool
    notes: list[str]  # What was left out, or is left to do.


def whole_backup(folder: Path) -> Contents:
    try:
        contents = Contents.model_validate_json((folder / CONTENTS).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        raise RefusedError(
            f"{folder} is no backup, or one that was never finished: it has no whole {CONTENTS}. "
            "Name a folder that `guanaco backup` made."
        ) from None
    for file in contents.files:
        if not (folder / file.name).is_file() or StoredFile.of(folder / file.name) != file:
            raise RefusedError(f"{folder / file.name} is missing, or has changed since the backup. Use another backup.")
    return contents


@contextmanager
def registry_in(folder: Path) -> Iterator[Registry]:
    with closing(Registry(f"sqlite:///{folder.absolute() / REGISTRY}")) as registry:
        yield registry
    (folder / f"{REGISTRY}.lock").unlink(missing_ok=True)


def store_in(folder: Path) -> WeightsStore:
    return WeightsStore(FolderStorage(folder / _WEIGHTS))


def copy_weights(key: str, source: WeightsStore, target: WeightsStore, work: Path) -> None:
    files, manifest = source.fetch(key), source.manifest(key)
    if not (manifest and manifest.writer):
        raise DamagedWeightsError(f"The weights at {source.uri(key)} were deleted meanwhile.")
    # The store links files where it can, and a link would share whatever befalls the original.
    with TemporaryDirectory(dir=work) as copies:
        for file in manifest.files:
            shutil.copyfile(files / file.name, Path(copies, file.name))
        target.put(manifest, Path(copies), manifest.writer)


def write_private(file: Path, content: bytes) -> None:
    file.touch(0o600, exist_ok=False)
    with file.open("wb") as opened:
        opened.write(content)
        opened.flush()
        os.fsync(opened.fileno())


def bucket_of(settings: Settings) -> str | None:
    return settings.weights_location if settings.weights_location.startswith("s3://") else None


def counts(registry: Transaction) -> tuple[int, int]:
    return sum(registry.submissions.counts().values()), registry.battles.count()

"""Copies the registry, the settings file and local weights into a folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.backup_folder import (
    CONTENTS,
    REGISTRY,
    Contents,
    Report,
    Summary,
    bucket_of,
    copy_weights,
    counts,
    registry_in,
    store_in,
    write_private,
)
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.measurement.background import PROGRESS
from guanaco_assets.registry.copying import copy_registry
from guanaco_assets.settings import PREFIX, Settings
from guanaco_assets.settings.loading import FILE, read_variables
from guanaco_assets.weights.disk import require_space
from guanaco_assets.weights.store.weights_store import DamagedWeightsError
from guanaco_assets.weights.values import StoredFile


def back_up(installation: Installation, folder: Path, report: Report) -> Summary:
    settings, copied, notes = installation.settings, [], _not_backed_up(installation.settings)
    if not settings.database_url and not (settings.home / REGISTRY).is_file():
        raise RefusedError(f"There is no registry in {settings.home}, so nothing to back up. Check {PREFIX}HOME.")
    with _new_private_folder(folder):
        report(f"{PROGRESS}copying the registry")
        with registry_in(folder) as copy, copy.write() as target, installation.registry.read() as source:
            copy_registry(source, target)
            submissions, battles = counts(source)
        if has_file := (settings.home / FILE).is_file():
            write_private(folder / FILE, (settings.home / FILE).read_bytes())
        # After the registry, which refers to weights only once they are stored.
        entries = [] if bucket_of(settings) else [one for one in installation.store.entries() if one.complete]
        require_space([(folder, sum(one.size_bytes for one in entries))])
        for entry in entries:
            report(f"{PROGRESS}copying {entry.key}")
            try:
                copy_weights(entry.key, installation.store, store_in(folder), folder)
                copied.append(entry.key)
            except (DamagedWeightsError, FileNotFoundError) as error:  # Damaged, or pruned meanwhile.
                notes.append(f"{entry.key} is left out. {error}")
        files = [StoredFile.of(folder / name) for name in (REGISTRY, FILE)[: 1 + has_file]]
        contents = Contents(at=source.now, files=files, weights=copied, bucket=bucket_of(settings))
        write_private(folder / CONTENTS, contents.model_dump_json(indent=2).encode())
    return Summary(timestamp(contents.at), submissions, battles, len(copied), has_file, notes)


def _not_backed_up(settings: Settings) -> list[str]:
    notes = []
    if settings.database_url:
        notes.append("The registry was read from PostgreSQL. It can be restored into an empty database, or as SQLite.")
    if bucket := bucket_of(settings):
        notes.append(f"The weights stay in {bucket}, and are not in the backup. Protect the bucket by its own means.")
    if variables := [PREFIX + name.upper() for name in read_variables() if name != "home"]:
        notes.append(f"Variables are not in the backup. Set these again for a restore: {', '.join(variables)}.")
    if own := [str(file) for file in (settings.conversations_file, settings.definitions) if file]:
        notes.append(f"Your own files are not in the backup: {', '.join(own)}.")
    return notes


@contextmanager
def _new_private_folder(folder: Path) -> Iterator[None]:
    """Emptied again if the block fails."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RefusedError(f"{folder} is not an empty folder, and a backup overwrites nothing. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / REGISTRY).touch(0o600, exist_ok=False)  # Of two backups into one folder, the second stops here.
    try:
        yield
    except BaseException:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise

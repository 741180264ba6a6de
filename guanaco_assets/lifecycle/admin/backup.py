"""Copies the registry, the settings file and local weights into a folder, and back into a home that has no data.

The registry is copied row by row, so a backup is a SQLite file whichever database it came from or goes to.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ValidationError

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.admin.take_over import take_over
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.ownership import claim, claim_all
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Registry, Transaction, copy_registry, holds_data
from guanaco_assets.settings import PREFIX, Settings, load_settings
from guanaco_assets.settings.in_use import running_servers
from guanaco_assets.settings.loading import FILE, read_variables
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.disk import require_space
from guanaco_assets.weights.store.folder_storage import FolderStorage
from guanaco_assets.weights.store.weights_store import DamagedWeightsError, WeightsStore
from guanaco_assets.weights.values import StoredFile

CONTENTS, REGISTRY, _WEIGHTS = "backup.json", "registry.db", "weights"
_RESTORED = "restored from a backup"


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


def _whole_backup(folder: Path) -> Contents:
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
def _registry_in(folder: Path) -> Iterator[Registry]:
    with closing(Registry(f"sqlite:///{folder.absolute() / REGISTRY}")) as registry:
        yield registry
    (folder / f"{REGISTRY}.lock").unlink(missing_ok=True)


def _store_in(folder: Path) -> WeightsStore:
    return WeightsStore(FolderStorage(folder / _WEIGHTS))


def _copy_weights(key: str, source: WeightsStore, target: WeightsStore, work: Path) -> None:
    files, manifest = source.fetch(key), source.manifest(key)
    if not (manifest and manifest.writer):
        raise DamagedWeightsError(f"The weights at {source.uri(key)} were deleted meanwhile.")
    # The store links files where it can, and a link would share whatever befalls the original.
    with TemporaryDirectory(dir=work) as copies:
        for file in manifest.files:
            shutil.copyfile(files / file.name, Path(copies, file.name))
        target.put(manifest, Path(copies), manifest.writer)


def _write_private(file: Path, content: bytes) -> None:
    file.touch(0o600, exist_ok=False)
    with file.open("wb") as opened:
        opened.write(content)
        opened.flush()
        os.fsync(opened.fileno())


def _bucket_of(settings: Settings) -> str | None:
    return settings.weights_location if settings.weights_location.startswith("s3://") else None


def _counts(registry: Transaction) -> tuple[int, int]:
    return sum(registry.submissions.counts().values()), registry.battles.count()


def back_up(installation: Installation, folder: Path, report: Report) -> Summary:
    settings, copied, notes = installation.settings, [], _not_backed_up(installation.settings)
    if not settings.database_url and not (settings.home / REGISTRY).is_file():
        raise RefusedError(f"There is no registry in {settings.home}, so nothing to back up. Check {PREFIX}HOME.")
    installation.identity()  # A copy must know whose marks it may take over.
    with _new_private_folder(folder):
        report(f"{PROGRESS}copying the registry")
        with _registry_in(folder) as copy, copy.write() as target, installation.registry.read() as source:
            copy_registry(source, target)
            submissions, battles = _counts(source)
        if has_file := (settings.home / FILE).is_file():
            _write_private(folder / FILE, (settings.home / FILE).read_bytes())
        # After the registry, which refers to weights only once they are stored.
        entries = [] if _bucket_of(settings) else [one for one in installation.store.entries() if one.complete]
        require_space([(folder, sum(one.size_bytes for one in entries))])
        for entry in entries:
            report(f"{PROGRESS}copying {entry.key}")
            try:
                _copy_weights(entry.key, installation.store, _store_in(folder), folder)
                copied.append(entry.key)
            except (DamagedWeightsError, FileNotFoundError) as error:  # Damaged, or pruned meanwhile.
                notes.append(f"{entry.key} is left out. {error}")
        files = [StoredFile.of(folder / name) for name in (REGISTRY, FILE)[: 1 + has_file]]
        contents = Contents(at=source.now, files=files, weights=copied, bucket=_bucket_of(settings))
        _write_private(folder / CONTENTS, contents.model_dump_json(indent=2).encode())
    return Summary(timestamp(contents.at), submissions, battles, len(copied), has_file, notes)


def _not_backed_up(settings: Settings) -> list[str]:
    notes = []
    if settings.database_url:
        notes.append("The registry was read from PostgreSQL. It can be restored into an empty database, or as SQLite.")
    if bucket := _bucket_of(settings):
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


def restore_backup(home: Path, folder: Path, report: Report, *, taking_over: bool = False) -> Summary:
    """The registry comes last, in one transaction, so a restore that was cut short can be run again."""
    contents, notes = _whole_backup(folder), []
    if servers := running_servers(home):
        raise RefusedError(f"`guanaco {servers[0]}` is running for {home}. Stop it, or set another {PREFIX}HOME.")
    if (home / REGISTRY).exists() and not (home / FILE).exists():
        # The backup's settings might name another database, and so hide this one.
        with closing(Registry(f"sqlite:///{home / REGISTRY}")) as present, present.read() as registry:
            _require_empty(registry, present, home)
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    has_file = any(file.name == FILE for file in contents.files)
    with ExitStack() as undo:
        if has_file and not (home / FILE).exists():
            undo.callback((home / FILE).unlink, missing_ok=True)
            _write_private(home / FILE, (folder / FILE).read_bytes())
        elif has_file and (home / FILE).read_bytes() != (folder / FILE).read_bytes():
            has_file = False
            notes.append(f"The home's own {FILE} was kept. The backup's differs, and is {folder / FILE}.")
        installation = Installation(load_settings(str(home)))
        with closing(installation.registry):
            submissions, battles, queued = _restore_into(installation, folder, contents, report, taking_over)
            undo.pop_all()
            ownership = _take_over(installation) if taking_over else _stand_beside(installation)
    notes.append(
        f"The registry is at {installation.registry}, and weights in {installation.settings.weights_location}."
    )
    if contents.bucket:
        notes.append(f"The backup holds no weights: they were left in {contents.bucket}.")
    notes += ownership
    notes.append(f"Start `guanaco up`{f' to deploy what was live or queued ({len(queued):,})' if queued else ''}.")
    return Summary(timestamp(contents.at), submissions, battles, len(contents.weights), has_file, notes)


def _take_over(installation: Installation) -> list[str]:
    try:
        return [take_over(installation)]
    except GuanacoError as error:
        raise GuanacoError(
            f"The backup is restored, but it has not taken over. {error} Then run `guanaco restore --take-over`."
        ) from None


def _stand_beside(installation: Installation) -> list[str]:
    notes = [
        f"This home, {installation.identity()}, is a copy, and leaves the original's Pods and weights alone. "
        "If the original is gone for good, run `guanaco restore --take-over`."
    ]
    if url := installation.settings.url:
        notes.append(f"Commands such as `teardown` go to {url}, which may be the original. For a drill, unset url.")
    if installation.settings.webhook_url:
        notes.append("It posts its alerts to the webhook too. For a drill, unset webhook_url.")
    with installation.registry.read() as registry:
        has_weights = bool(registry.weights.keys_in_use())
    try:
        if has_weights:
            claim_all(installation)
    except GuanacoError as error:
        notes.append(f"The original may prune its weights until the reaper has marked them. {error}")
    return notes


def _restore_into(
    installation: Installation, folder: Path, contents: Contents, report: Report, taking_over: bool
) -> tuple[int, int, list[str]]:
    with installation.registry.read() as registry:
        _require_empty(registry, installation.registry, installation.settings.home)
    serving = installation.serving
    if installation.settings.backend.sees_local_files and not taking_over:
        for name in filter(serving.running, serving.names()):
            raise RefusedError(
                f"{name} of another registry is running in {installation.settings.home}, and the reaper would end it. "
                f"Set {PREFIX}HOME to a new folder, or add --take-over if that registry is gone."
            )
    identity = installation.identity()  # Its own, which a restore that is run again finds on the weights.
    installation.scratch.mkdir(parents=True, exist_ok=True)
    # A copy, since opening a registry may migrate it, and the backup must stay as it is.
    with TemporaryDirectory(dir=installation.scratch) as work:
        for key in contents.weights:
            report(f"{PROGRESS}copying {key}")
            try:
                claim(installation, key)
                _drop_if_damaged(installation, key)
                _copy_weights(key, _store_in(folder), installation.store, Path(work))
            except DamagedWeightsError as error:
                fault = str(error).partition(". ")[0]
                raise RefusedError(
                    f"{fault}, so the registry was not restored. Use another backup, or take {key} out of "
                    f"{folder / CONTENTS} to have those weights made anew from their source."
                ) from None
        report(f"{PROGRESS}copying the registry")
        shutil.copyfile(folder / REGISTRY, Path(work, REGISTRY))
        with _registry_in(Path(work)) as copy, copy.read() as source, installation.registry.write() as target:
            _require_empty(target, installation.registry, installation.settings.home)
            copy_registry(source, target)
            original = target.identity.ensure()
            target.identity.set(identity, restored_from=None if original == identity else original)
            target.weights.relocate(installation.store.uri)
            return *_counts(target), _start_afresh(target, contents.at, taking_over)


def _drop_if_damaged(installation: Installation, key: str) -> None:
    """The store may be the backed-up installation's own, and it keeps whatever it has under a key."""
    try:
        if installation.store.manifest(key):  # With none, another home may be writing them.
            installation.store.fetch(key)
    except DamagedWeightsError:
        installation.store.delete(key)


def _start_afresh(registry: Transaction, backed_up_at: float, taking_over: bool) -> list[str]:
    """No process of the backed-up installation is here. Returns the models that wait to be deployed."""
    registry.leases.release_all(backed_up_at, _RESTORED)
    for job in () if taking_over else registry.leases.unswept():
        registry.leases.mark_swept(job)  # The original may still be at that upload.
    registry.moments.set(Moment.DAEMON_STOPPED, registry.now)
    registry.moments.set(Moment.NEXT_MARKING, 0)
    for submission in (one for one in registry.submissions.longest_in(Status.DEPLOYED) if one.needs_endpoint):
        # As a restart, which gets its place back before a newcomer takes it.
        registry.submissions.change_status(submission, Status.PENDING, "restore", _RESTORED, restarts=1)
    return [one.id for one in registry.submissions.longest_in(Status.PENDING)]


def _require_empty(transaction: Transaction, registry: Registry, home: Path) -> None:
    if holds_data(transaction):
        mend = (
            f"Set {PREFIX}HOME to a new folder, or tear down this home's live models and move {home} aside"
            if transaction.connection.dialect.name == "sqlite"
            else f"Name an empty database: copy the backup's {FILE} into {home}, and change its database_url"
        )
        raise RefusedError(f"The registry at {registry} has data, and nothing was changed. {mend}.")

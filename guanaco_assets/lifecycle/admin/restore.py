"""Brings a backup into a home that has no data."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.backup_folder import (
    CONTENTS,
    REGISTRY,
    Contents,
    Report,
    Summary,
    copy_weights,
    counts,
    registry_in,
    store_in,
    whole_backup,
    write_private,
)
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.measurement.background import PROGRESS
from guanaco_assets.registry.copying import copy_registry, holds_data
from guanaco_assets.registry.moments import Moment
from guanaco_assets.registry.registry import Registry, Transaction
from guanaco_assets.settings import PREFIX, load_settings
from guanaco_assets.settings.in_use import running_servers
from guanaco_assets.settings.loading import FILE
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.store.weights_store import DamagedWeightsError

_RESTORED = "restored from a backup"


def restore_backup(home: Path, folder: Path, report: Report) -> Summary:
    """The registry comes last, in one transaction, so a restore that was cut short can be run again."""
    contents, notes = whole_backup(folder), []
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
            write_private(home / FILE, (folder / FILE).read_bytes())
        elif has_file and (home / FILE).read_bytes() != (folder / FILE).read_bytes():
            has_file = False
            notes.append(f"The home's own {FILE} was kept. The backup's differs, and is {folder / FILE}.")
        installation = Installation(load_settings(str(home)))
        with closing(installation.registry):
            submissions, battles, queued = _restore_into(installation, folder, contents, report)
        undo.pop_all()
    notes.append(
        f"The registry is at {installation.registry}, and weights in {installation.settings.weights_location}."
    )
    if contents.bucket:
        notes.append(f"The backup holds no weights: they were left in {contents.bucket}.")
    if not Path(installation.settings.weights_location).is_relative_to(installation.settings.home):
        notes.append(
            "Run only one of the two installations: each would take the other's weights and Pods for leftovers."
        )
    notes.append(f"Start `guanaco up`{f' to deploy what was live or queued ({len(queued):,})' if queued else ''}.")
    return Summary(timestamp(contents.at), submissions, battles, len(contents.weights), has_file, notes)


def _restore_into(
    installation: Installation, folder: Path, contents: Contents, report: Report
) -> tuple[int, int, list[str]]:
    with installation.registry.read() as registry:
        _require_empty(registry, installation.registry, installation.settings.home)
    installation.scratch.mkdir(parents=True, exist_ok=True)
    # A copy, since opening a registry may migrate it, and the backup must stay as it is.
    with TemporaryDirectory(dir=installation.scratch) as work:
        for key in contents.weights:
            report(f"{PROGRESS}copying {key}")
            try:
                _drop_if_damaged(installation, key)
                copy_weights(key, store_in(folder), installation.store, Path(work))
            except DamagedWeightsError as error:
                fault = str(error).partition(". ")[0]
                raise RefusedError(
                    f"{fault}, so the registry was not restored. Use another backup, or take {key} out of "
                    f"{folder / CONTENTS} to have those weights made anew from their source."
                ) from None
        report(f"{PROGRESS}copying the registry")
        shutil.copyfile(folder / REGISTRY, Path(work, REGISTRY))
        with registry_in(Path(work)) as copy, copy.read() as source, installation.registry.write() as target:
            _require_empty(target, installation.registry, installation.settings.home)
            copy_registry(source, target)
            target.weights.relocate(installation.store.uri)
            return *counts(target), _start_afresh(target, contents.at)


def _drop_if_damaged(installation: Installation, key: str) -> None:
    """The store may be the backed-up installation's own, and it keeps whatever it has under a key."""
    try:
        installation.store.fetch(key)
    except DamagedWeightsError:
        installation.store.delete(key)


def _start_afresh(registry: Transaction, backed_up_at: float) -> list[str]:
    """No process of the backed-up installation is here. Returns the models that wait to be deployed."""
    registry.leases.release_all(backed_up_at, _RESTORED)
    registry.moments.set(Moment.DAEMON_STOPPED, registry.now)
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

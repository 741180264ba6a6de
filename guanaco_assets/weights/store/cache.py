"""Keeps local copies of weights from S3, for an engine to load."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from guanaco_assets.weights.disk import disk_faults, require_space
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.ranges import Chunks
from guanaco_assets.weights.store.storage import DamagedFileError, verified, verify
from guanaco_assets.weights.values import Manifest, StoredFile


class WeightsCache:
    """A folder of downloaded weights.

    `<key>/` appears whole or not at all. Whoever holds the key's lock owns `.partial/<key>/`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._partials = root / ".partial"

    def get(self, manifest: Manifest, download: Callable[[StoredFile], Chunks], report: Report) -> Path:
        folder, partial = self._root / manifest.key, self._partials / manifest.key
        self.sweep()
        with disk_faults(self._root), self._lock(manifest.key):
            with suppress(DamagedFileError):  # an absent or damaged copy is downloaded
                verify(folder, manifest, report)
                return folder
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            require_space([(self._root, manifest.size_bytes)])
            partial.mkdir(parents=True)
            try:
                for file in manifest.files:
                    (partial / file.name).touch()
                with closing(verified(manifest, download, "fetching", report)) as chunks:
                    for name, chunk in chunks:
                        with (partial / name).open("ab") as copy:
                            copy.write(chunk)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return folder

    def forget(self, key: str) -> None:
        shutil.rmtree(self._root / key, ignore_errors=True)

    def sweep(self) -> None:
        """Removes the downloads of processes that died, which the kernel shows by freeing their locks."""
        with disk_faults(self._root):
            for partial in self._partials.glob("*"):
                with suppress(Timeout), self._lock(partial.name).acquire(timeout=0):
                    shutil.rmtree(partial, ignore_errors=True)

    def _lock(self, key: str) -> FileLock:
        locks = self._root / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        return FileLock(locks / key)

"""Keeps a store's files in a folder."""

import os
import shutil
import uuid
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from guanaco_assets.weights.disk import disk_faults
from guanaco_assets.weights.output import LocalFile, OutputFile
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.store.storage import verify
from guanaco_assets.weights.values import Manifest


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def uri(self, prefix: str) -> str:
        return str(self._root / prefix)

    def read(self, name: str) -> bytes | None:
        with disk_faults(self._root):
            try:
                return (self._root / name).read_bytes()
            except FileNotFoundError:
                return None

    def create(self, name: str, content: bytes, staging_prefix: str) -> bool:
        staged = self._root / staging_prefix / f".{uuid.uuid4().hex}"
        with disk_faults(self._root):
            staged.parent.mkdir(parents=True, exist_ok=True)
            try:
                staged.write_bytes(content)
                _flush(staged)
                os.link(staged, self._root / name)  # unlike a rename, this never replaces
            except FileExistsError:
                return False
            finally:
                staged.unlink(missing_ok=True)
            _flush((self._root / name).parent)
        return True

    def upload(self, path: Path, name: str) -> None:
        target = self._root / name
        with disk_faults(self._root):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            try:
                os.link(path, target)
            except OSError:  # another disk
                shutil.copyfile(path, target)
            # A manifest that outlives a power cut must not refer to files that did not.
            _flush(target)
            _flush(target.parent)

    def new_file(self, path: Path, name: str) -> AbstractContextManager[OutputFile]:
        return nullcontext(LocalFile(path))

    def sizes(self, prefix: str) -> dict[str, int]:
        top = self._root / prefix
        sizes = {}
        with disk_faults(self._root):
            for folder, _, names in os.walk(top):
                for path in (Path(folder, name) for name in names):
                    with suppress(FileNotFoundError):
                        sizes[path.relative_to(top).as_posix()] = path.stat().st_size
        return sizes

    def remove(self, name: str) -> None:
        with disk_faults(self._root):
            (self._root / name).unlink(missing_ok=True)

    def remove_all(self, prefix: str) -> None:
        folder = self._root / prefix
        with disk_faults(self._root):
            while folder.exists():
                with suppress(FileNotFoundError):  # another process is removing it too
                    shutil.rmtree(folder)
        if folder.parent != self._root:
            with suppress(OSError):  # it goes only if this was the last thing in it
                folder.parent.rmdir()

    def local_copy(self, manifest: Manifest, prefix: str, report: Report) -> Path:
        with disk_faults(self._root):
            verify(self._root / prefix, manifest, report)
        return self._root / prefix


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

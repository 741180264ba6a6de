"""The weights store: the same rules over a folder or an S3 bucket.

Each writer puts its files in `<key>/by-<writer>/`, then creates `<key>/manifest.json` if there is none.
The manifest names the winning writer; without it the weights do not exist.
Each home that uses them has a mark in `used-by/<key>/<home>/`, and the last one to give them up deletes them.
"""

import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, ValidationError

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.store.folder_storage import FolderStorage
from guanaco_assets.weights.store.storage import DamagedFileError, Storage
from guanaco_assets.weights.values import FORMAT_VERSION, KEY_PATTERN, MANIFEST_FILE, Manifest, StoreLocation

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_MARKS, _MARK_FILE = "used-by/", "home.txt"


class DamagedWeightsError(RefusedError):
    """Stored weights do not match their manifest. Deleting the key lets them be made again."""


class StoredEntry(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    size_bytes: int
    complete: bool


class WeightsStore:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def uri(self, key: str) -> str:
        return self._storage.uri(_key_prefix(key))

    def files_uri(self, manifest: Manifest) -> str:
        assert manifest.writer
        return self._storage.uri(_writer_prefix(manifest.key, manifest.writer))

    def manifest(self, key: str) -> Manifest | None:
        content = self._storage.read(_manifest_name(key))
        if content is None:
            return None
        try:
            manifest = Manifest.model_validate_json(content)
        except ValidationError:
            raise self._damaged(key, "the manifest cannot be read") from None
        if manifest.format_version > FORMAT_VERSION:
            raise RefusedError(f"A newer release wrote the weights at {self.uri(key)}. Upgrade Guanaco.")
        if manifest.key != key or manifest.writer is None:
            raise self._damaged(key, "the manifest belongs to other weights")
        return manifest

    @contextmanager
    def writing(self, key: str, writer: str, folder: Path) -> Iterator[Callable[[str], OutputFile]]:
        """Gives a function that opens a new file by name. To S3 it is sent as it is written, and is not in `folder`.

        Unless the block ends with `put`, nothing stays.
        """
        prefix = _writer_prefix(key, writer)
        try:
            with ExitStack() as files:
                yield lambda name: files.enter_context(self._storage.new_file(folder / name, prefix + name))
        finally:
            with suppress(GuanacoError):  # what cannot be removed now is left to the reaper
                self.discard(key, writer)

    def put(self, manifest: Manifest, folder: Path, writer: str) -> Manifest:
        """Stores the files, and returns the manifest of whichever writer finished first.

        Those that are not in `folder` must have been sent by `writing`.
        The files may be linked rather than copied: delete them afterwards, but do not change them.
        """
        key = manifest.key
        try:
            winner = Patience().call(lambda: self.manifest(key)) or self._write(manifest, folder, writer)
        except BaseException:
            with suppress(GuanacoError):  # what cannot be removed now is left to the reaper
                self.discard(key, writer)
            raise
        if winner.writer != writer:
            self.discard(key, writer)
        return winner

    def fetch(self, key: str, report: Report = lambda _: None) -> Path:
        """A local folder with the weights, each file verified against its size and SHA-256."""
        manifest = self.manifest(key)
        if manifest is None or manifest.writer is None:
            raise DamagedWeightsError(
                f"There are no weights at {self.uri(key)}. `guanaco redeploy ID` makes them anew."
            )
        try:
            return self._storage.local_copy(manifest, _writer_prefix(key, manifest.writer), report)
        except DamagedFileError as error:
            raise self._damaged(key, str(error)) from None

    def discard(self, key: str, writer: str) -> None:
        """Removes what the writer left, unless the manifest refers to it."""
        with suppress(DamagedWeightsError):  # there is no telling whose files count, so all stay
            if self._won(key, writer):
                return
            self._storage.remove_all(_writer_prefix(key, writer))
            if self._won(key, writer):  # it woke and finished while its files were being removed
                self._storage.remove(_manifest_name(key))

    def delete(self, key: str) -> None:
        self._storage.remove(_manifest_name(key))
        self._storage.remove_all(_key_prefix(key))

    def mark(self, key: str, home: str, whereabouts: str) -> None:
        prefix = _mark_prefix(key, home)
        self._storage.create(prefix + _MARK_FILE, whereabouts.encode(errors="replace"), prefix)

    def unmark(self, key: str, home: str) -> None:
        self._storage.remove_all(_mark_prefix(key, home))

    def whereabouts(self, key: str, home: str) -> str:
        return (self._storage.read(_mark_prefix(key, home) + _MARK_FILE) or b"").decode(errors="replace")

    def marks(self, key: str | None = None) -> dict[str, set[str]]:
        """The homes that have marked each key, or only that one."""
        prefix, found = _key_prefix(key) if key else "", defaultdict(set)
        for name in self._storage.sizes(_MARKS + prefix):
            if mark := re.fullmatch(rf"(\w[\w.-]*)/(\w+)/{_MARK_FILE}", prefix + name):
                found[mark[1]].add(mark[2])
        return dict(found)

    def users(self, key: str) -> set[str]:
        return self.marks(key).get(key, set())

    def writers(self, key: str) -> set[str]:
        """Those that have files under the key, finished or not."""
        names = self._storage.sizes(_key_prefix(key))
        return {unquote(folder[1]) for name in names if (folder := re.match(r"by-([^/]+)/", name))}

    def give_up(self, key: str, home: str) -> bool:
        """Removes the home's mark, and the weights if it was the only one. True if they went."""
        # Listed first: a home that marks them later writes under another name.
        prefix = _key_prefix(key)
        parts = {"".join(name.partition("/")[:2]) for name in self._storage.sizes(prefix)} - {MANIFEST_FILE}
        manifest = self._storage.read(_manifest_name(key))
        if alone := self.users(key) == {home}:
            self._storage.remove(_manifest_name(key))
            # A home marks before it looks, so one that saw the manifest shows up now.
            if alone := self.users(key) == {home}:
                for part in sorted(parts, key=lambda name: name.endswith("/")):
                    (self._storage.remove_all if part.endswith("/") else self._storage.remove)(prefix + part)
            elif manifest:
                self._storage.create(_manifest_name(key), manifest, _mark_prefix(key, home))
        self.unmark(key, home)
        return alone

    def entries(self) -> list[StoredEntry]:
        """Everything under a name that `weights_key` could give. Other people's files are not listed."""
        files = self._storage.sizes("")
        sizes: Counter[str] = Counter()
        for name, size in files.items():
            key, slash, _ = name.partition("/")
            if slash and KEY_PATTERN.fullmatch(key):
                sizes[key] += size
        return [
            StoredEntry(key=key, size_bytes=size, complete=_manifest_name(key) in files)
            for key, size in sorted(sizes.items())
        ]

    def check(self) -> None:
        """Tests the store: a probe must be written, read and deleted, and must resist being overwritten."""
        prefix = f"probe-{uuid.uuid4().hex[:16]}/"
        name = f"{prefix}probe"
        self._storage.create(name, b"first", prefix)
        try:
            self._storage.create(name, b"second", prefix)
            content = self._storage.read(name)
        finally:
            self._storage.remove_all(prefix)
        if content != b"first":
            raise RefusedError(
                f"{self._storage.uri('')} did not keep a file as it was first written. "
                "Use a store that honours If-None-Match."
            )

    def _write(self, manifest: Manifest, folder: Path, writer: str) -> Manifest:
        key, prefix, patiently = manifest.key, _writer_prefix(manifest.key, writer), Patience().call
        manifest = manifest.model_copy(update={"writer": writer})
        for file in manifest.files:
            if (folder / file.name).exists():
                self._storage.upload(folder / file.name, prefix + file.name)

        def intact() -> bool:
            sizes = patiently(lambda: self._storage.sizes(prefix))
            return all(sizes.get(file.name) == file.size for file in manifest.files)

        # A writer that slept past its lease may have had its files discarded at any point.
        if intact():
            content = manifest.model_dump_json(indent=2).encode()
            if patiently(lambda: self._storage.create(_manifest_name(key), content, prefix)):
                if intact():
                    return manifest
                if self._won(key, writer):
                    self._storage.remove(_manifest_name(key))
        if winner := patiently(lambda: self.manifest(key)):
            return winner
        raise TransientError(f"Files were removed from {self.uri(key)} while they were stored. Try again.")

    def _won(self, key: str, writer: str) -> bool:
        manifest = self.manifest(key)
        return manifest is not None and manifest.writer == writer

    def _damaged(self, key: str, fault: str) -> DamagedWeightsError:
        return DamagedWeightsError(
            f"The weights at {self.uri(key)} are damaged: {fault}. "
            "Delete them, and `guanaco redeploy ID` makes them anew."
        )


def open_store(location: StoreLocation, s3_client: "S3Client | None" = None) -> WeightsStore:
    if not location.is_s3:
        return WeightsStore(FolderStorage(Path(location.uri)))
    from guanaco_assets.weights.store.s3_storage import S3Storage

    return WeightsStore(S3Storage(location, s3_client))


def _key_prefix(key: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", key):
        raise RefusedError(f"{key!r} is not a weights key. `guanaco show` gives a submission's keys.")
    return f"{key}/"


def _manifest_name(key: str) -> str:
    return _key_prefix(key) + MANIFEST_FILE


def _mark_prefix(key: str, home: str) -> str:
    return f"{_MARKS}{_key_prefix(key)}{home}/"


def _writer_prefix(key: str, writer: str) -> str:
    return f"{_key_prefix(key)}by-{quote(writer, safe='')}/"

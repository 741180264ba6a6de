"""Opens the place that a `ModelRef` names: the hub, a folder or S3."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.source.files import LocalSource, Origin, RemoteOrigin, subfolder_of
from guanaco_assets.weights.source.hub import Hub
from guanaco_assets.weights.values import FileHash, PinnedSource, StoredFile, StoreLocation

if TYPE_CHECKING:
    from guanaco_assets.weights.source.bucket import BucketSource


@contextmanager
def open_newest(
    ref: ModelRef, token: str | None, store: StoreLocation | None, hashes: Mapping[str, FileHash] | None = None
) -> Iterator[Origin]:
    """The files that are there now. Only the hub gets the token. `hashes` are what an earlier look found."""
    if ref.folder:
        local = LocalSource.in_folder(ref.folder, subfolder_of(ref))
        local.hashes.update(hashes or {})
        yield local
    elif ref.url:
        with open_bucket(ref.url, subfolder_of(ref), store, choice=ref.choice) as bucket:
            yield bucket
    else:
        with closing(Hub(ref, token)) as hub:
            yield hub


@contextmanager
def open_pinned(
    pinned: PinnedSource, token: str | None, store: StoreLocation | None
) -> Iterator[LocalSource | RemoteOrigin]:
    """The files that intake saw."""
    ref = pinned.ref
    if ref.folder:
        with _unchanged_folder(ref.folder, pinned) as local:
            yield local
    elif ref.url:
        with open_bucket(ref.url, subfolder_of(ref), store, choice=ref.choice) as bucket:
            if bucket.commit_of(pinned.files) != pinned.commit:
                raise RefusedError(f"{bucket.label} has changed since it was checked. Submit it again.")
            yield bucket
    else:
        with closing(Hub(ref, token, pinned)) as hub:
            yield hub


def open_bucket(
    url: str, subfolder: str, store: StoreLocation | None, known: Iterable[StoredFile] = (), choice: str | None = None
) -> "closing[BucketSource]":
    from guanaco_assets.weights.source.bucket import BucketSource  # boto3 is slow to import.

    return closing(BucketSource(url, subfolder, store, known, choice))


@contextmanager
def _unchanged_folder(folder: Path, pinned: PinnedSource) -> Iterator[LocalSource]:
    """The folder's files, if they are those that intake saw and stay so to the end of the block."""
    source = LocalSource.in_folder(folder, subfolder_of(pinned.ref))
    changed = RefusedError(f"{source.label} has changed since it was checked. Submit it again.")
    if not pinned.files.keys() <= source.names:
        raise changed
    source = LocalSource(source.label, {name: source.paths[name] for name in pinned.files})
    source.hashes.update(pinned.hashes)

    def stamps() -> list[tuple[int, ...]]:
        return [source.stamp(name)[:-1] for name in source.names]  # A new link changes the last, and no content.

    before = stamps()
    if source.commit_of(source.names) != pinned.commit:
        raise changed
    yield source
    if stamps() != before:
        raise changed

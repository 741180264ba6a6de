"""Opens the place that a `ModelRef` names: the hub, a folder or S3."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.source.files import LocalSource, Origin, RemoteOrigin, subfolder_of
from guanaco_assets.weights.source.hub import Hub, HubSource
from guanaco_assets.weights.values import ModelRef, PinnedSource, StoredFile, StoreLocation

if TYPE_CHECKING:
    from guanaco_assets.weights.source.bucket import BucketSource


@contextmanager
def open_newest(ref: ModelRef, token: str | None, store: StoreLocation | None) -> Iterator[Origin]:
    """The files that are there now. Only the hub gets the token."""
    if ref.folder:
        yield LocalSource.in_folder(ref.folder, subfolder_of(ref))
    elif ref.url:
        with open_bucket(ref.url, subfolder_of(ref), store) as bucket:
            yield bucket
    else:
        with closing(Hub(ref, token)) as hub:
            yield hub.pin()


@contextmanager
def open_remote(pinned: PinnedSource, token: str | None, store: StoreLocation | None) -> Iterator[RemoteOrigin]:
    """The files that intake saw, on the hub or in S3."""
    ref = pinned.ref
    if ref.url:
        with open_bucket(ref.url, subfolder_of(ref), store) as bucket:
            if bucket.commit_of(pinned.files) != pinned.commit:
                raise RefusedError(f"{bucket.label} has changed since it was checked. Submit it again.")
            yield bucket
    else:
        with closing(Hub(ref, token)) as hub:
            yield HubSource(hub, ref.repo, pinned.commit, frozenset(pinned.files))


def open_bucket(
    url: str, subfolder: str, store: StoreLocation | None, known: Iterable[StoredFile] = ()
) -> "closing[BucketSource]":
    from guanaco_assets.weights.source.bucket import BucketSource  # boto3 is slow to import.

    return closing(BucketSource(url, subfolder, store, known))

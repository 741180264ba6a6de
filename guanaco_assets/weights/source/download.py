"""Brings the files that conversion needs onto this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.disk import require_space, size_text
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.files import LocalSource, RemoteOrigin, subfolder_of
from guanaco_assets.weights.source.opening import open_remote
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import PinnedSource, StoreLocation

Needs = Sequence[tuple[Path, int]]


@contextmanager
def at_hand(
    pinned: PinnedSource, folder: Path, token: str | None, location: StoreLocation, later_needs: Needs, report: Report
) -> Iterator[LocalSource]:
    """The files, from the store if it keeps a copy. Downloads go into `folder`, leaving room for `later_needs`."""
    ref, store = pinned.ref, open_store(location)
    if store.manifest(pinned.kept_key):
        report(f"Reading the store's copy of {ref.repo}.")
        copy = store.fetch(pinned.kept_key)
        require_space(later_needs)
        yield LocalSource(ref.repo, {name: copy / name for name in pinned.files})
    elif ref.folder:
        require_space(later_needs)
        with _unchanged_folder(ref.folder, pinned) as source:
            yield source
    else:
        # What is in S3 may be overwritten between two tries, by files of the same sizes.
        with open_remote(pinned, token, location) as origin:
            source = _download(origin, pinned, folder / pinned.commit if ref.url else folder, later_needs, report)
        yield source


def _download(
    origin: RemoteOrigin, pinned: PinnedSource, folder: Path, later_needs: Needs, report: Report
) -> LocalSource:
    """Downloads what is in neither `folder` nor the user's cache."""
    paths, missing = {}, {}
    for name, size in pinned.files.items():
        paths[name] = origin.cached(name, size) or folder / name
        if _size(paths[name]) != size:
            missing[name] = size
    total = sum(missing.values())
    begun = sum(_size(folder / f"{name}.partial") or 0 for name in missing)
    require_space([(folder, total - begun), *later_needs])
    if not missing:
        report(f"The files of {origin.label} are on this machine already.")
        return LocalSource(origin.label, paths)

    report(f"Downloading {size_text(total)} of {origin.label} at {pinned.commit[:7]}.")
    folder.mkdir(parents=True, exist_ok=True)
    progress = Progress(f"Downloading {size_text(total)}", total, report)
    done = 0
    for name, size in missing.items():
        origin.download(name, size, paths[name], _counting_from(done, progress))
        done += size
    return LocalSource(origin.label, paths)


@contextmanager
def _unchanged_folder(folder: Path, pinned: PinnedSource) -> Iterator[LocalSource]:
    """The folder's files, if they are those that intake saw and stay so to the end of the block."""
    source = LocalSource.in_folder(folder, subfolder_of(pinned.ref))
    changed = RefusedError(f"{source.label} has changed since it was checked. Submit it again.")
    if not pinned.files.keys() <= source.names:
        raise changed
    source = LocalSource(source.label, {name: source.paths[name] for name in pinned.files})

    def stamps() -> list[tuple[int, int, int]]:
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, source.paths.values())]

    before = stamps()
    if source.commit_of(source.names) != pinned.commit:
        raise changed
    yield source
    if stamps() != before:
        raise changed


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _counting_from(start: int, progress: Progress) -> Callable[[int], None]:
    return lambda position: progress.reach(start + position)

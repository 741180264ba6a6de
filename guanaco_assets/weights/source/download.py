"""Opens the files that conversion needs. Small ones are downloaded at once, and large ones as they are read."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from guanaco_assets.weights.disk import require_space, size_text
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.scratch import is_streamed, passes_through
from guanaco_assets.weights.source.arrival import RemoteFile, arriving
from guanaco_assets.weights.source.files import LocalSource, RemoteOrigin
from guanaco_assets.weights.source.opening import open_bucket, open_pinned
from guanaco_assets.weights.source.streaming import StreamedSource
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import PinnedSource, QuantizePlan

Needs = Sequence[tuple[Path, int]]


@contextmanager
def open_files(plan: QuantizePlan, later_needs: Needs, report: Report) -> Iterator[StreamedSource]:
    """The files of the plan's sources. What is downloaded leaves room for `later_needs`."""
    paths: dict[str, Path] = {}
    hashes: dict[str, str] = {}
    missing: list[RemoteFile] = []
    with ExitStack() as stack:
        for pinned in [plan.keep] if plan.keep else plan.facts.sources(plan.ref):
            found = stack.enter_context(_open(pinned, plan, report))
            if isinstance(found, LocalSource):
                paths |= found.paths
                hashes |= {name: one.sha256 for name, one in found.hashes.items()}
                continue
            here, to_come = _what_is_here(found, pinned, plan)
            paths, missing = paths | here, missing + to_come
            size = size_text(sum(file.size for file in to_come))
            coming = f"Downloading {size} of {found.label} at {pinned.commit[:7]}."
            report(coming if to_come else f"The files of {found.label} are on this machine already.")
        copies = [(plan.download_dir, file.size - file.bytes_on_disk()) for file in missing if file.copy]
        require_space([*copies, *later_needs])
        for file in missing:
            if file.copy and not is_streamed(file.name, file.size):
                progress = Progress(f"Downloading {file.name}", file.size, report)
                for chunk in arriving([file]):
                    progress.reach(chunk.stop)
                paths[file.name] = file.copy
        label = plan.ref.private_place or plan.ref.repo
        yield StreamedSource(label, paths, [file for file in missing if file.name not in paths], hashes)


@contextmanager
def _open(pinned: PinnedSource, plan: QuantizePlan, report: Report) -> Iterator[LocalSource | RemoteOrigin]:
    """The store's copy comes first, if it keeps one."""
    ref, store = pinned.ref, open_store(plan.store)
    if kept := store.manifest(pinned.kept_key):
        report(f"Reading the store's copy of {ref.repo}.")
        if plan.store.is_s3:
            with open_bucket(store.files_uri(kept), "", plan.store, kept.files) as bucket:
                yield bucket
        else:
            copy = store.fetch(pinned.kept_key)
            yield LocalSource(ref.repo, {name: copy / name for name in pinned.files})
    else:
        with open_pinned(pinned, plan.token, plan.store) as own:
            yield own


def _what_is_here(
    origin: RemoteOrigin, pinned: PinnedSource, plan: QuantizePlan
) -> tuple[dict[str, Path], list[RemoteFile]]:
    """The files that an earlier try or the user's cache has, and the others."""
    folder = plan.download_dir / "base" if pinned == plan.facts.base else plan.download_dir
    if not pinned.ref.has_revisions:  # It may be overwritten between two tries, by files of the same sizes.
        folder /= pinned.commit
    here, to_come = {}, []
    for name, size in pinned.files.items():
        path = origin.cached(name, size) or folder / name
        if path.is_file() and path.stat().st_size == size:
            here[name] = path
        else:
            fleeting = is_streamed(name, size) and (passes_through(plan) or plan.keep)
            to_come.append(RemoteFile(origin, name, size, None if fleeting else path))
    return here, to_come

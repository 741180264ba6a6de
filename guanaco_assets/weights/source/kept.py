"""Copies of a source's files in the store, which outlast the source."""

from collections.abc import Callable
from pathlib import Path

from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights import ranges
from guanaco_assets.weights.disk import size_text
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.streaming import StreamedSource
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import KEPT, Manifest, PinnedSource, StoredFile, StoreLocation, WeightsCheck

_NOTHING_ROUNDED = WeightsCheck(passed=True, reason=None, tensors=0, worst_tensor=None, worst_error=0, error_limit=0)


def write_copy(
    pinned: PinnedSource, source: StreamedSource, new_file: Callable[[str], OutputFile], report: Report
) -> Manifest:
    """Writes the files as they are."""
    total = sum(pinned.files.values())
    files: list[StoredFile] = []
    report(f"Keeping a copy of {size_text(total)} of {pinned.ref.repo}.")
    progress = Progress("Keeping a copy", total, report)
    with source.in_order(report):
        for name, size in sorted(pinned.files.items()):
            copy = new_file(name)
            copy.begin(size)
            for start in range(0, size, ranges.RANGE_BYTES):
                copy.write(start, source.read(name, start, ranges.RANGE_BYTES)[0])
                progress.reach(sum(file.size for file in files) + start)
            files.append(copy.finish(report))
    return Manifest(
        key=pinned.kept_key,
        repo=pinned.ref.repo,
        subfolder=pinned.ref.subfolder,
        commit=pinned.commit,
        profile=KEPT,
        file_format="safetensors",
        files=tuple(files),
        check=_NOTHING_ROUNDED,
    )


def kept_copy(pinned: PinnedSource, location: StoreLocation | None) -> ModelRef | None:
    """Where the store has these files, if it has."""
    store = location and open_store(location)
    if not (location and store and (manifest := store.manifest(pinned.kept_key))):
        return None
    uri = store.files_uri(manifest)
    return (
        ModelRef(repo=pinned.ref.repo, url=uri) if location.is_s3 else ModelRef(repo=pinned.ref.repo, folder=Path(uri))
    )

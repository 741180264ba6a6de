"""Copies of a source's files in the store, which outlast the source."""

from collections.abc import Callable, Mapping
from pathlib import Path

from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.disk import size_text
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.streaming import StreamedSource
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import (
    AS_IS,
    KEPT,
    NOTHING_ROUNDED,
    Manifest,
    ModelFacts,
    PinnedSource,
    StoredFile,
    StoreLocation,
    weights_key,
)

_BYTES_AT_ONCE = 2**20  # So few stay in the processor's cache between the read and the write.


def write_copy(
    pinned: PinnedSource, source: StreamedSource, new_file: Callable[[str], OutputFile], report: Report
) -> Manifest:
    """Writes the files as they are."""
    report(f"Keeping a copy of {size_text(sum(pinned.files.values()))} of {pinned.ref.repo}.")
    files = copy_files(source, {name: name for name in pinned.files}, pinned.files, new_file, report)
    return Manifest(
        key=pinned.kept_key,
        repo=pinned.ref.repo,
        subfolder=pinned.ref.subfolder,
        commit=pinned.commit,
        profile=KEPT,
        file_format="safetensors",
        files=tuple(files),
        check=NOTHING_ROUNDED,
    )


def copy_files(
    source: StreamedSource,
    names: Mapping[str, str],
    sizes: Mapping[str, int],
    new_file: Callable[[str], OutputFile],
    report: Report,
) -> list[StoredFile]:
    """`names` has the new name of each file to copy."""
    files: list[StoredFile] = []
    progress = Progress("Copying", sum(sizes[name] for name in names), report)
    with source.in_order(report):
        for name in sorted(names):
            copy = new_file(names[name])
            copy.begin(sizes[name], source.sha256(name))
            for start in range(0, sizes[name], _BYTES_AT_ONCE):
                copy.write(start, source.read(name, start, _BYTES_AT_ONCE)[0])
                progress.reach(sum(file.size for file in files) + start)
            files.append(copy.finish(report))
    return files


def kept_copies(ref: ModelRef, facts: ModelFacts, location: StoreLocation | None) -> list[ModelRef]:
    """Where the store has each of the model's sources, if it has them all. A GGUF's stored weights are its copy."""
    if facts.ready_format == "gguf":
        wanted = [(ref.repo, weights_key(ref, facts, AS_IS))]
    else:
        wanted = [(one.ref.repo, one.kept_key) for one in facts.sources(ref)]
    copies = [copy for repo, key in wanted if (copy := _stored(repo, key, location))]
    return copies if len(copies) == len(wanted) else []


def _stored(repo: str, key: str, location: StoreLocation | None) -> ModelRef | None:
    store = location and open_store(location)
    if not (location and store and (manifest := store.manifest(key))):
        return None
    uri = store.files_uri(manifest)
    return ModelRef(repo=repo, url=uri) if location.is_s3 else ModelRef(repo=repo, folder=Path(uri))

"""Copies of a source's files in the store, which outlast the source."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from guanaco_assets.weights.disk import device_of, disk_faults, require_space, size_text
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.source.download import at_hand
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import (
    KEPT,
    Manifest,
    ModelRef,
    PinnedSource,
    QuantizePlan,
    StoredFile,
    StoreLocation,
    WeightsCheck,
)

_NOTHING_ROUNDED = WeightsCheck(passed=True, reason=None, tensors=0, worst_tensor=None, worst_error=0, error_limit=0)


def keep(plan: QuantizePlan, pinned: PinnedSource, report: Report) -> Manifest:
    """Stores the files as they are."""
    location, ref, size = plan.store, pinned.ref, sum(pinned.files.values())
    on_disk = [] if location.is_s3 else [(Path(location.uri), size)]
    with disk_faults(plan.scratch_dir):
        plan.scratch_dir.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="keep-", dir=plan.scratch_dir) as scratch:
            with at_hand(pinned, plan.download_dir, plan.token, location, [], report) as source:
                report(f"Keeping a copy of {size_text(size)} of {ref.repo}.")
                for name, path in source.paths.items():
                    downloaded = path.is_relative_to(plan.download_dir) and device_of(path) == device_of(Path(scratch))
                    if downloaded:
                        os.link(path, Path(scratch, name))
                    else:  # A folder store links what it is given, and the user's own files may change.
                        require_space([(Path(scratch), pinned.files[name])])
                        shutil.copyfile(path, Path(scratch, name))
            require_space(need for need in on_disk if device_of(need[0]) != device_of(Path(scratch)))
            manifest = Manifest(
                key=plan.key,
                repo=ref.repo,
                subfolder=ref.subfolder,
                commit=pinned.commit,
                profile=KEPT,
                file_format="safetensors",
                files=tuple(map(StoredFile.of, sorted(Path(scratch).iterdir()))),
                check=_NOTHING_ROUNDED,
            )
            return open_store(location).put(manifest, Path(scratch), plan.writer)


def kept_copy(pinned: PinnedSource, location: StoreLocation | None) -> ModelRef | None:
    """Where the store has these files, if it has."""
    store = location and open_store(location)
    if not (location and store and (manifest := store.manifest(pinned.kept_key))):
        return None
    uri = store.files_uri(manifest)
    return (
        ModelRef(repo=pinned.ref.repo, url=uri) if location.is_s3 else ModelRef(repo=pinned.ref.repo, folder=Path(uri))
    )

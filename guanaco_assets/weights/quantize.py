"""Takes one model through download, conversion and checks, and into the store."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.checkpoint import read_checkpoint
from guanaco_assets.weights.disk import device_of, disk_faults, size_text
from guanaco_assets.weights.model_files import write_files
from guanaco_assets.weights.profiles import fidelity_bytes, quantized_bytes
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.source.download import at_hand
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.source.kept import keep
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.tensors import ggml
from guanaco_assets.weights.values import (
    MANIFEST_FILE,
    FidelityPlan,
    FileFormat,
    Manifest,
    ModelFacts,
    ModelRef,
    QuantizePlan,
    QuantizeResult,
    StoredFile,
    StoreLocation,
    weights_key,
)

# Room for the tensors that stay in float32.
_SIZE_MARGIN = 1.05


def quantize(plan: QuantizePlan, report: Report) -> QuantizeResult:
    """Puts the plan's weights in its store, unless they are there already or fail the check."""
    store = open_store(plan.store)
    if stored := store.manifest(plan.key):
        report("These weights are stored already.")
        return QuantizeResult(check=stored.check, manifest=stored)
    if plan.keep:
        kept = keep(plan, plan.keep, report)
        return QuantizeResult(check=kept.check, manifest=kept)
    with disk_faults(plan.scratch_dir):
        plan.scratch_dir.mkdir(parents=True, exist_ok=True)
        # On one disk, the folder store links the files and needs no room of its own.
        copied = not plan.store.is_s3 and device_of(Path(plan.store.uri)) != device_of(plan.scratch_dir)
        with TemporaryDirectory(prefix="quantize-", dir=plan.scratch_dir) as scratch:
            result = _build(plan, Path(scratch), [Path(plan.store.uri)] if copied else [], report)
            if result.manifest is None:
                return result
            manifest = store.put(result.manifest, Path(scratch), plan.writer)
    report(f"Stored {size_text(manifest.size_bytes)} at {store.uri(plan.key)}")
    return QuantizeResult(check=manifest.check, manifest=manifest)


def quantize_to_folder(
    ref: ModelRef,
    facts: ModelFacts,
    profile: str,
    target: Path,
    *,
    file_format: FileFormat = "gguf",
    token: str | None,
    report: Report,
    fidelity: FidelityPlan | None = None,
    s3_endpoint_url: str | None = None,
) -> QuantizeResult:
    """Writes the files and their manifest into a new or empty folder, and on any failure nothing."""
    target = target.resolve()
    with disk_faults(target), ExitStack() as undo:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise RefusedError(f"{target} exists and is not an empty folder. Name a new one.")
        for folder in reversed((target, *target.parents)):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
        with TemporaryDirectory(prefix=".quantize-", dir=target) as work:
            output = Path(work, "output")
            output.mkdir()
            plan = QuantizePlan(
                ref=ref,
                facts=facts,
                profile=profile,
                file_format=file_format,
                key=weights_key(ref, facts, profile, file_format, verified=fidelity is not None),
                writer="cli",
                store=StoreLocation(uri=str(target), s3_endpoint_url=s3_endpoint_url, cache_dir=output),
                download_dir=Path(work, "download"),
                scratch_dir=output,
                fidelity=fidelity,
                token=token,
            )
            result = _build(plan, output, [], report)
            if result.manifest is None:
                return result
            (output / MANIFEST_FILE).write_text(result.manifest.model_dump_json(indent=2), encoding="utf-8")
            for name in (*(file.name for file in result.manifest.files), MANIFEST_FILE):
                undo.callback((target / name).unlink, missing_ok=True)
                (output / name).rename(target / name)
        undo.pop_all()
    return result


def _build(plan: QuantizePlan, output: Path, copied_to: Sequence[Path], report: Report) -> QuantizeResult:
    """Fills `output` with the files to store."""
    ref, facts = plan.ref, plan.facts
    if (plan.profile, plan.file_format) == ("q4", "gguf"):
        ggml.library()  # If it is missing, say so before the download.
    # The vocabulary is written twice: as tokenizer.json, and into the GGUF header.
    sources = facts.sources(ref)
    metadata = 2 * sum(size for one in sources for name, size in one.files.items() if not name.endswith(".safetensors"))
    size = int(quantized_bytes(facts, plan.profile, plan.file_format) * _SIZE_MARGIN) + metadata
    needs = [(folder, size) for folder in (plan.scratch_dir, *copied_to)]
    if plan.fidelity:
        needs.append((plan.scratch_dir, int(fidelity_bytes(facts, plan.file_format) * _SIZE_MARGIN) + metadata))
    with ExitStack() as stack:
        paths: dict[str, Path] = {}
        for pinned in sources:
            folder = plan.download_dir / "base" if pinned is facts.base else plan.download_dir
            paths |= stack.enter_context(at_hand(pinned, folder, plan.token, plan.store, needs, report)).paths
        source = LocalSource(str(ref.folder or ref.url or ref.repo), paths)
        checkpoint = read_checkpoint(source, reward=facts.is_reward, adapted=facts.base is not None)
        check = write_files(plan, checkpoint, source, output, report)
    if not check.passed:
        return QuantizeResult(check=check, manifest=None)
    manifest = Manifest(
        key=plan.key,
        repo=ref.repo,
        subfolder=ref.subfolder,
        commit=facts.commit,
        profile=plan.profile,
        file_format=plan.file_format,
        files=tuple(map(StoredFile.of, sorted(output.iterdir()))),
        check=check,
    )
    return QuantizeResult(check=check, manifest=manifest)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

"""Takes one model through download, conversion and checks, and into the store."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.spec import ModelRef
from guanaco_assets.weights.disk import device_of, disk_faults, size_text
from guanaco_assets.weights.model import read_again
from guanaco_assets.weights.model_files import write_files
from guanaco_assets.weights.output import LocalFile, OutputFile
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.scratch import output_bytes, passes_through, working_bytes
from guanaco_assets.weights.source.download import open_files
from guanaco_assets.weights.source.kept import write_copy
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.tensors import ggml
from guanaco_assets.weights.values import (
    AS_IS,
    MANIFEST_FILE,
    FidelityPlan,
    FileFormat,
    Manifest,
    ModelFacts,
    QuantizePlan,
    QuantizeResult,
    StoreLocation,
    gguf_sources,
    weights_key,
)


def quantize(plan: QuantizePlan, report: Report) -> QuantizeResult:
    """Puts the plan's weights in its store, unless they are there already or fail the check."""
    store = open_store(plan.store)
    if stored := store.manifest(plan.key):
        report("These weights are stored already.")
        return QuantizeResult(check=stored.check, manifest=stored)
    with disk_faults(plan.scratch_dir):
        plan.scratch_dir.mkdir(parents=True, exist_ok=True)
        # On one disk, the folder store links the files and needs no room of its own.
        copied = not plan.store.is_s3 and device_of(Path(plan.store.uri)) != device_of(plan.scratch_dir)
        with (
            TemporaryDirectory(prefix="quantize-", dir=plan.scratch_dir) as scratch,
            store.writing(plan.key, plan.writer, Path(scratch)) as in_the_store,
        ):
            new_file = in_the_store if passes_through(plan) else _in_folder(Path(scratch))
            result = _build(plan, Path(scratch), new_file, [Path(plan.store.uri)] if copied else [], report)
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
    s3: StoreLocation | None = None,
) -> QuantizeResult:
    """Writes the files and their manifest into a new or empty folder, and on any failure nothing.

    `s3` says how to reach a source in S3.
    """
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
            server = s3.model_dump(exclude={"uri", "cache_dir"}) if s3 else {}
            plan = QuantizePlan(
                ref=ref,
                facts=facts,
                profile=profile,
                file_format=file_format,
                key=weights_key(ref, facts, profile, file_format, verified=fidelity is not None),
                writer="cli",
                store=StoreLocation(uri=str(target), cache_dir=output, **server),
                download_dir=Path(work, "download"),
                scratch_dir=output,
                fidelity=fidelity,
                token=token,
            )
            result = _build(plan, output, _in_folder(output), [], report)
            if result.manifest is None:
                return result
            (output / MANIFEST_FILE).write_text(result.manifest.model_dump_json(indent=2), encoding="utf-8")
            for name in (*(file.name for file in result.manifest.files), MANIFEST_FILE):
                undo.callback((target / name).unlink, missing_ok=True)
                (output / name).rename(target / name)
        undo.pop_all()
    return result


def _build(
    plan: QuantizePlan, folder: Path, new_file: Callable[[str], OutputFile], copied_to: Sequence[Path], report: Report
) -> QuantizeResult:
    """Writes the files to store: the large ones as a `new_file`, and the others into `folder`."""
    ref, facts = plan.ref, plan.facts
    if (plan.profile, plan.file_format) == ("q4", "gguf") and not facts.ready_format:
        ggml.library()  # If it is missing, say so before the download.
    needs = [(plan.scratch_dir, working_bytes(plan)), *((other, output_bytes(plan)) for other in copied_to)]
    with open_files(plan, needs, report) as source:
        if plan.keep:
            kept = write_copy(plan.keep, source, new_file, report)
            return QuantizeResult(check=kept.check, manifest=kept)
        model = read_again(source, ref.choice, facts, for_vllm=plan.file_format == "safetensors")
        check, files = write_files(plan, model, source, folder, new_file, report)
    if not check.passed:
        return QuantizeResult(check=check, manifest=None)
    manifest = Manifest(
        key=plan.key,
        repo=ref.repo,
        subfolder=ref.subfolder,
        commit=facts.commit,
        profile=AS_IS if facts.ready_format else plan.profile,
        file_format=plan.file_format,
        files=tuple(files),
        check=check,
        gguf_sources=gguf_sources(ref, facts),
    )
    return QuantizeResult(check=check, manifest=manifest)


def _in_folder(folder: Path) -> Callable[[str], OutputFile]:
    return lambda name: LocalFile(folder / name)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

"""Writes the files of a quantized model in either format, and checks them."""

import json
from collections.abc import Callable
from pathlib import Path

from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.gguf.convert import GgufFile, convert, score_direction
from guanaco_assets.weights.gguf.fidelity import check_fidelity
from guanaco_assets.weights.output import LocalFile, OutputFile
from guanaco_assets.weights.profiles import PROFILES, profile_named
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.safetensors.model_file import SafetensorsFile, write_safetensors
from guanaco_assets.weights.safetensors.transformers_files import transformers_files
from guanaco_assets.weights.source.streaming import StreamedSource
from guanaco_assets.weights.tensors.reading import RowReader, reader_of
from guanaco_assets.weights.values import (
    MODEL_FILE,
    SAFETENSORS_FILE,
    SCORE_HEAD_FILE,
    FidelityPlan,
    QuantizePlan,
    StoredFile,
    WeightsCheck,
)

_UNQUANTIZED = PROFILES["f16"]


def write_files(
    plan: QuantizePlan,
    checkpoint: Checkpoint,
    files: StreamedSource,
    folder: Path,
    new_file: Callable[[str], OutputFile],
    report: Report,
) -> tuple[WeightsCheck, list[StoredFile]]:
    """Writes a quantized model: its weights into a `new_file`, and the small files into `folder`.

    Lists no files unless the check passed.
    """
    source = reader_of(files)
    head = score_direction(checkpoint.score_head, source) if checkpoint.score_head else None
    profile, converting = profile_named(plan.profile), f"Converting {plan.facts.num_parameters:,} parameters to"
    written: GgufFile | SafetensorsFile
    with files.in_order(report):
        if plan.file_format == "gguf":
            report(f"{converting} {profile.file_type}.")
            output = new_file(MODEL_FILE)
            written, check = convert(checkpoint, source, profile, output, report)
            companions = dict(checkpoint.companions)
        else:
            report(f"{converting} {profile.scheme if checkpoint.layout.linear_weights else _UNQUANTIZED.scheme}.")
            output = new_file(SAFETENSORS_FILE)
            written, check = write_safetensors(checkpoint, source, plan.profile, output, report)
            companions = transformers_files(checkpoint, written)
    if check.passed:
        report(f"Checked {check.tensors} tensors: the worst rounding error is {check.worst_error:.2%}.")
    if check.passed and plan.fidelity:
        check = _verified(check, checkpoint, source, written, plan.fidelity, report)
    if not check.passed:
        return check, []
    if head is not None:
        companions[SCORE_HEAD_FILE] = json.dumps(head.tolist()).encode()
    for name, content in companions.items():
        (folder / name).write_bytes(content)
    stored = [output.finish(report), *(StoredFile.of(folder / name) for name in companions)]
    return check, sorted(stored, key=lambda file: file.name)


def _verified(
    check: WeightsCheck,
    checkpoint: Checkpoint,
    source: RowReader,
    written: GgufFile | SafetensorsFile,
    plan: FidelityPlan,
    report: Report,
) -> WeightsCheck:
    """The check runs on llama.cpp, so the values of a safetensors file are read back into a GGUF one."""
    readers = {"unquantized.gguf": source}
    if isinstance(written, SafetensorsFile):
        readers["quantized.gguf"] = written.read_rows
    copies = []
    for name, reader in readers.items():
        copy, copy_check = convert(checkpoint, reader, _UNQUANTIZED, LocalFile(written.path.with_name(name)), report)
        if not copy_check.passed:
            return copy_check
        copies.append(copy)
    quantized = written if isinstance(written, GgufFile) else copies[1]
    check = check_fidelity(check, checkpoint, copies[0], quantized, plan, report)
    for copy in copies:
        copy.path.unlink()
    report(
        f"Against the unquantized model, over {check.fidelity_tokens:,} tokens: top-1 agreement "
        f"{check.top1_agreement:.1%}, KL divergence {check.kl_divergence:.3g}."
    )
    return check

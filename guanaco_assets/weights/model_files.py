"""Writes the files that an engine reads, converted or as they are, and checks them."""

import json
from collections.abc import Callable
from pathlib import Path

from guanaco_assets.weights.adapter.merged_file import write_merged
from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.gguf.convert import GgufFile, convert, score_direction
from guanaco_assets.weights.gguf.fidelity import check_fidelity
from guanaco_assets.weights.model import Model
from guanaco_assets.weights.output import LocalFile, OutputFile
from guanaco_assets.weights.profiles import PROFILES, profile_named
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.ready import Ready
from guanaco_assets.weights.safetensors.model_file import SafetensorsFile, write_safetensors
from guanaco_assets.weights.safetensors.transformers_files import converted_config, transformers_files
from guanaco_assets.weights.source.kept import copy_files
from guanaco_assets.weights.source.streaming import StreamedSource
from guanaco_assets.weights.tensors.reading import RowReader, reader_of
from guanaco_assets.weights.values import (
    MODEL_FILE,
    NOTHING_ROUNDED,
    SAFETENSORS_FILE,
    SCORE_HEAD_FILE,
    FidelityPlan,
    QuantizePlan,
    StoredFile,
    WeightsCheck,
)

_UNQUANTIZED = PROFILES["f16"]


NewFile = Callable[[str], OutputFile]
# The check, the large files, and the content of the small ones.
Written = tuple[WeightsCheck, list[StoredFile], dict[str, bytes]]


def write_files(
    plan: QuantizePlan, model: Model, files: StreamedSource, folder: Path, new_file: NewFile, report: Report
) -> tuple[WeightsCheck, list[StoredFile]]:
    """Writes a model for its engine: its weights into a `new_file`, and the small files into `folder`.

    Lists no files unless the check passed.
    """
    if isinstance(model, Ready):
        check, large, companions = _as_it_is(model, files, new_file, report)
    else:
        check, large, companions = _converted(plan, model, files, new_file, report)
    for name, content in companions.items():
        (folder / name).write_bytes(content)
    return check, sorted([*large, *(StoredFile.of(folder / name) for name in companions)], key=lambda file: file.name)


def _as_it_is(model: Ready, files: StreamedSource, new_file: NewFile, report: Report) -> Written:
    facts = model.facts
    if not model.merged:
        report(f"Copying {facts.num_parameters:,} parameters as they are, in {facts.quantized_as}.")
        return NOTHING_ROUNDED, copy_files(files, model.copied, facts.source_files, new_file, report), model.companions
    report(f"Merging the adapter into {facts.num_parameters:,} parameters.")
    with files.in_order(report):
        check = write_merged(model.merged, files, output := new_file(SAFETENSORS_FILE), report)
    return (check, [output.finish(report)], model.companions) if check.passed else (check, [], {})


def _converted(
    plan: QuantizePlan, checkpoint: Checkpoint, files: StreamedSource, new_file: NewFile, report: Report
) -> Written:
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
            companions = transformers_files(converted_config(checkpoint, written), checkpoint.tokenization)
    if check.passed:
        report(f"Checked {check.tensors} tensors: the worst rounding error is {check.worst_error:.2%}.")
    if check.passed and plan.fidelity:
        check = _verified(check, checkpoint, source, written, plan.fidelity, report)
    if not check.passed:
        return check, [], {}
    if head is not None:
        companions[SCORE_HEAD_FILE] = json.dumps(head.tolist()).encode()
    return check, [output.finish(report)], companions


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

"""Measures q8 and q4 against the unquantized model, and against the files that llama-quantize makes.

python benchmarks/fidelity.py MODEL_FOLDER [--tokens 2048] [--llama-quantize PATH]
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from gguf import GGUFReader

from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.settings import Settings
from guanaco_assets.weights.checkpoint import read_checkpoint
from guanaco_assets.weights.gguf.convert import convert
from guanaco_assets.weights.gguf.fidelity import check_fidelity
from guanaco_assets.weights.output import LocalFile
from guanaco_assets.weights.profiles import PROFILES
from guanaco_assets.weights.safetensors.model_file import write_safetensors
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.tensors.reading import reader_of


def quiet(_: str) -> None:
    pass


def same_tensors(first: Path, second: Path) -> str:
    ours, theirs = ({one.name: one.data for one in GGUFReader(path).tensors} for path in (first, second))
    same = sum(ours[name].tobytes() == data.tobytes() for name, data in theirs.items())
    return f"{same} of {len(theirs)} tensors have llama-quantize's bytes"


def main(folder: Path, tokens: int, llama_quantize: str | None, work: Path) -> None:
    source = LocalSource.in_folder(folder, "")
    checkpoint = read_checkpoint(source)
    rows = reader_of(source)
    reference, _ = convert(checkpoint, rows, PROFILES["f16"], LocalFile(work / "f16.gguf"), quiet)
    for name in ("q8", "q4"):
        plan = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=tokens), name)
        assert plan
        ours, check = convert(checkpoint, rows, PROFILES[name], LocalFile(work / "ours.gguf"), quiet)
        check = check_fidelity(check, checkpoint, reference, ours, plan, quiet)
        print(
            f"{name}: {ours.path.stat().st_size / 1e6:.0f} MB, top-1 agreement {check.top1_agreement:.1%} and "
            f"KL {check.kl_divergence:.4f} over {check.fidelity_tokens} tokens; passed: {check.passed}"
        )
        if llama_quantize:
            command = [llama_quantize, str(reference.path), str(work / "theirs.gguf"), PROFILES[name].file_type]
            subprocess.run(command, check=True, capture_output=True)
            print(f"    {same_tensors(ours.path, work / 'theirs.gguf')}")
        written, check = write_safetensors(checkpoint, rows, name, LocalFile(work / "model.safetensors"), quiet)
        values, _ = convert(checkpoint, written.read_rows, PROFILES["f16"], LocalFile(work / "values.gguf"), quiet)
        check = check_fidelity(check, checkpoint, reference, values, plan, quiet)
        print(
            f"    {PROFILES[name].scheme}: {written.path.stat().st_size / 1e6:.0f} MB, top-1 agreement "
            f"{check.top1_agreement:.1%} and KL {check.kl_divergence:.4f}; passed: {check.passed}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--llama-quantize")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        main(arguments.folder, arguments.tokens, arguments.llama_quantize, Path(scratch))

"""`make test-gpu`: takes a model through the lifecycle on this machine's GPUs, and prints a report for a bug.

Each run has a temporary home. Of your own settings only those of the engines, the measurements and the time limits
are used.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from guanaco_assets.errors import GuanacoError
from guanaco_assets.serving.gpus import visible_gpus
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.sources import read_source
from guanaco_assets.weights.profiles import PROFILES

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
COLUMNS = (
    "Engine",
    "Profile",
    "Result",
    "Seconds",
    "Slots",
    "GB planned",
    "GB taken",
    "Best requests/s",
    "Bits a byte",
)
_REQUIRED = "weights_valid,stress_passed,coherent"
_RELEASE_SECONDS = 20
_OF_THE_RUN = re.compile(r"(engine|vllm|llama_cpp|stress|profile|score)_\w+|\w+_seconds|max_parameters")


class StepError(Exception):
    pass


def installed_engines():
    """The settings that choose each."""
    settings = load_settings()
    given = {name: getattr(settings, name) for name in settings.model_fields_set if _OF_THE_RUN.fullmatch(name)}
    programs = {"vllm": settings.vllm_program, "llama.cpp": settings.llama_cpp_program or "llama-server"}
    return {
        engine: {**given, "engine": engine, f"{engine.replace('.', '_')}_program": Path(found).absolute()}
        for engine, program in programs.items()
        if (found := shutil.which(program))
    }


def submission_of(source):
    request = read_source(source)
    values = request.spec.model_dump(mode="json", exclude_unset=True)
    return values | {field: str(place.private_place) for field, place in request.places.items()}


def free_bytes():
    return [gpu.free_bytes for gpu in visible_gpus()]


def taken_since(before):
    """In GB, on each GPU."""
    return [(then - now) / 1e9 for then, now in zip(before, free_bytes(), strict=True)]


class Run:
    """One lifecycle. `found` has its row of the report, as far as it got."""

    def __init__(self, folder, settings, profile):
        self.folder, self.profile = folder, profile
        self.found = {"Engine": settings["engine"], "Profile": profile}
        ours = {f"GUANACO_{name.upper()}": str(value) for name, value in {**settings, "home": folder / "home"}.items()}
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("GUANACO_")} | ours
        self.environment.pop("DAGSTER_HOME", None)

    def command(self, *arguments):
        """Its progress goes to the terminal as it comes. Returns its output, and what it last said if it failed."""
        line, output = [Path(sys.executable).with_name("guanaco"), *arguments], self.folder / "output"
        with (
            output.open("w") as file,
            subprocess.Popen(line, env=self.environment, stdout=file, stderr=subprocess.PIPE, text=True) as process,
        ):
            said = []
            for text in process.stderr:
                print(text, end="", file=sys.stderr)
                said.append(text.strip())
        fault = " ".join(filter(None, said[-4:])) or f"`guanaco {arguments[0]}` ended with {process.returncode}."
        return output.read_text(), fault if process.returncode else None

    def go(self, submission):
        file, before = self.folder / "submission.json", free_bytes()
        file.write_text(json.dumps({**submission, "quantization": self.profile}))
        try:
            record = self._deploy(file)
            taken = taken_since(before)
        finally:
            for one in json.loads(self.command("list", "--json")[0] or "[]"):
                if one["status"] in ("pending", "deployed", "inactive"):
                    self.command("teardown", one["submission_id"])
        self.found["GB taken"] = f"{max(taken):.1f}"
        if not any(before):  # These GPUs do not tell their memory.
            return
        # llama.cpp leaves the embedding on the host.
        if sum(taken) < (weights := record["weights"]["model"]["size_bytes"] / 1e9) / 2:
            raise StepError(
                f"Its weights are {weights:.2f} GB, and it took {sum(taken):.2f} GB of the GPUs. Is it built for them?"
            )
        deadline = time.monotonic() + _RELEASE_SECONDS
        while (kept := sum(taken_since(before))) > sum(taken) / 2:
            if time.monotonic() > deadline:
                raise StepError(f"{kept:.1f} GB of the GPUs were still taken after the teardown.")
            time.sleep(1)

    def _deploy(self, file):
        started = time.monotonic()
        output, fault = self.command("run", file, "--keep", "--require", _REQUIRED, "--json")
        self.found["Seconds"] = round(time.monotonic() - started)
        if not output:
            raise StepError(fault)
        record = json.loads(output)
        log = self.command("logs", record["submission_id"])[0]
        hardware, rates = record["hardware"] or {}, [row["throughput"] for row in record["latencies"] or ()]
        self.found |= {
            "Engine": hardware.get("engine", self.found["Engine"]),
            "Slots": hardware.get("slots"),
            "GB planned": (planned := re.search(r"about\s+(\S+)\s+GB\s+of\s+each\s+GPU", log)) and planned[1],
            "Best requests/s": f"{max(rates):.2f}" if rates else None,
            "Bits a byte": record["coherence"] and f"{record['coherence']['bits_per_byte']:.2f}",
        }
        if errors := [f"{asset}: {error}" for asset, error in record["measurement_errors"].items()]:
            raise StepError(" ".join(errors))
        if fault:
            raise StepError(record["failure_reason"] or fault)
        return record


def report(model, gpus, rows, notes):
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True).stdout.strip()
    cells = [COLUMNS, ["---"] * len(COLUMNS), *([row.get(name) or "" for name in COLUMNS] for row in rows)]
    return "\n".join(
        [
            f"- Guanaco {version('guanaco-assets')} {commit}",
            f"- Python {platform.python_version()}, {platform.platform()}",
            *(f"- GPU: {gpu}" for gpu in gpus),
            f"- Model: {model}",
            "",
            *(f"| {' | '.join(map(str, row))} |" for row in cells),
            "",
            *(f"- {note}" for note in notes),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="A hub id, a folder or a submission file.")
    parser.add_argument("--profiles", nargs="+", choices=list(PROFILES), default=list(PROFILES))
    asked = parser.parse_args()
    if not (gpus := visible_gpus()):
        sys.exit("There is no GPU: nvidia-smi is missing or lists none, or CUDA_VISIBLE_DEVICES hides them all.")
    if not (engines := installed_engines()):
        sys.exit(
            "No engine for GPUs was found. Put vllm or llama-server on the PATH, or name it in GUANACO_VLLM_PROGRAM "
            "or GUANACO_LLAMA_CPP_PROGRAM."
        )
    submission = submission_of(asked.model)
    if asked.model == MODEL:  # Every run then reads it from the hub's cache.
        snapshot_download(MODEL, allow_patterns=["model.safetensors"])
    rows, notes = [], [f"{name} is not installed." for name in ("vllm", "llama.cpp") if name not in engines]
    for engine, settings in engines.items():
        if options := settings.get(f"{engine.replace('.', '_')}_options"):
            notes.append(f"{engine} had the options `{options}`.")
        for profile in asked.profiles:
            print(f"\n== {engine} at {profile}", file=sys.stderr)
            with TemporaryDirectory(prefix="guanaco-gpu-") as folder:
                run = Run(Path(folder), settings, profile)
                try:
                    run.go(submission)
                    rows.append(run.found | {"Result": "passed"})
                except StepError as error:
                    rows.append(run.found | {"Result": "FAILED"})
                    notes.append(f"{engine} at {profile}: {error}")
    print(f"\n{report(asked.model, gpus, rows, notes)}")
    sys.exit(any(row["Result"] != "passed" for row in rows))


if __name__ == "__main__":
    try:
        main()
    except GuanacoError as error:
        sys.exit(str(error))

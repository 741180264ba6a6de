"""Runs Inspect against each model's endpoint, and returns the score of each of its samples.

Inspect's dependencies conflict with Guanaco's, so it has an environment of its own:

    python3 -m venv ~/inspect && ~/inspect/bin/pip install inspect-ai==0.3.299 openai
    export INSPECT_PROGRAM=~/inspect/bin/inspect GUANACO_DEFINITIONS=examples/inspect_harness/definitions.py
    guanaco run HuggingFaceTB/SmolLM2-135M-Instruct
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from guanaco_assets import build_definitions, evaluation

TASK = Path(__file__).resolve().with_name("capitals_task.py")
TASK_VERSION = 1  # Guanaco does not see the task's files. Raise this when they change, to make earlier scores stale.


@evaluation(timeout_seconds=600)
def capitals(endpoint):
    """Whether the model names each country's capital, as Inspect scores it."""
    log = run_inspect(TASK, endpoint, "--temperature", "0", "--max-tokens", "32", "--tags", f"v{TASK_VERSION}")
    return {
        "right": [
            {
                "id": sample["id"],
                "score": sample["scores"]["includes"]["value"] == "C",
                "input": sample["input"],
                "reply": sample["output"]["completion"],
                "note": f"Expected {sample['target']}.",
            }
            for sample in log["samples"]
        ]
    }


def run_inspect(task, endpoint, *options):
    """Returns Inspect's log."""
    if not (program := shutil.which(os.environ.get("INSPECT_PROGRAM", "inspect"))):
        raise RuntimeError("Inspect was not found. Install it, and set INSPECT_PROGRAM to its `inspect` command.")
    server = {
        "OPENAI_BASE_URL": f"{endpoint.url}/v1",
        "OPENAI_API_KEY": "unused",
        "no_proxy": urlsplit(endpoint.url).hostname,
    }
    with TemporaryDirectory() as logs:
        command = [Path(program).absolute(), "eval", task.name, "--model", f"openai/{endpoint.model}", *options]
        command += ["-M", "responses_api=false", "--display", "plain", "--log-format", "json", "--log-dir", logs]
        done = subprocess.run(command, cwd=task.parent, env=os.environ | server, capture_output=True, text=True)
        log = next((json.loads(file.read_bytes()) for file in Path(logs).glob("*_*.json")), {})
    if log.get("status") != "success":  # Inspect exits with 0 even when its task fails.
        cause = log["error"]["message"] if log.get("error") else (done.stdout + done.stderr)[-500:]
        raise RuntimeError(f"Inspect failed: {cause}")
    return log


defs = build_definitions(evaluations=[capitals])

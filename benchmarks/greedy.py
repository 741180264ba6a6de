"""Compares a model's stored replies, at temperature 0 and `f16`, with transformers' greedy ones.

    python -m benchmarks.greedy MODEL [CONVERSATIONS]

MODEL is a hub id or a folder, and may be a LoRA. It needs the environment that `make test-vllm` installs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from guanaco_assets.lifecycle.views.replies import reply_rows
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.predictor.engines import SERVICES

COMPARED = 20


def main(model: str, conversations: str | None = None) -> None:
    settings = {
        "score_min_samples": COMPARED,
        "score_max_attempts": COMPARED,
        "engine_threads": 2,
        "stress_requests": 1,
    }
    if conversations:
        settings["conversations_file"] = Path(conversations).resolve()
    with tempfile.TemporaryDirectory() as work, Site(Path(work), **settings) as site:
        record = site.json("run", site.submission_file(model, quantization="f16", generation_params={"temperature": 0}))
        with site.installation.registry.read() as registry:
            rows = reply_rows(registry, record["submission_id"], record["sample_replies"]["conversations_version"])[
                :COMPARED
            ]
    job = {
        "model": model,
        "chats": [(row["messages"], row["reply"]) for row in rows],
        "params": record["generation_params"],
    }
    peer = [SERVICES / "vllm" / "bin" / "python", Path(__file__).parent / "peers" / "greedy.py"]
    theirs = json.loads(
        subprocess.run(peer, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    differing = [(row, other) for row, other in zip(rows, theirs, strict=True) if row["reply"] != other.strip()]
    size = sum(map(len, theirs))
    print(f"{len(rows) - len(differing)} of {len(rows)} replies are equal. They have {size:,} characters.")
    for row, other in differing:
        at = next(
            (at for at, pair in enumerate(zip(row["reply"], other.strip(), strict=False)) if len(set(pair)) > 1), -1
        )
        print(f"From character {at}: {row['reply'][at:][:40]!r} against {other.strip()[at:][:40]!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Storing a model as it is, against copying and hashing its files in one pass.

Run: python -m benchmarks.as_is
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.checkpoints import write_checkpoint
from benchmarks.conversion import COPY_AND_HASH
from guanaco_assets_tests.harness import COMMAND

REPEATS = 3
# A virtual machine hands freed memory back to its host, and writing is then slower. So each run waits for that.
REST_SECONDS = 15


def seconds_and_megabytes(command: list[str | Path], out: Path) -> tuple[float, float]:
    """Until the files are on the disk."""
    time.sleep(REST_SECONDS)
    env, started = {**os.environ, "GUANACO_ENGINE": "vllm", "GUANACO_HOME": str(out.parent / "home")}, time.monotonic()
    process = subprocess.Popen([*command, out], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    os.sync()
    seconds = time.monotonic() - started
    shutil.rmtree(out) if out.is_dir() else out.unlink()
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    for size in ("0.7B", "3B"):
        with TemporaryDirectory() as work:
            model, out = Path(work, "model"), Path(work, "out")
            write_checkpoint(model, size, sharded=False)
            config = json.loads((model / "config.json").read_text()) | {"architectures": ["ArceeForCausalLM"]}
            (model / "config.json").write_text(json.dumps(config))
            os.sync()
            commands = (
                [COMMAND, "quantize", model],
                [sys.executable, "-c", COPY_AND_HASH, model / "model.safetensors"],
            )
            runs = [[seconds_and_megabytes(one, out) for one in commands] for _ in range(REPEATS)]
            ours, bare = (statistics.median(run[place][0] for run in runs) for place in (0, 1))
            gigabytes = sum(file.stat().st_size for file in model.iterdir()) / 1e9
            print(
                f"{gigabytes:4.1f} GB: {ours:.1f} s, "
                f"{ours / bare:.2f} times the {bare:.1f} s of copying and hashing; {runs[0][0][1]:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Times `guanaco quantize` on synthetic sharded checkpoints, and takes its peak memory.

python -m benchmarks.quantize [--profile q8] [--sizes 0.7B 0.7B-experts 0.7B-adapter 7B] [--folder DIR]

The 7B checkpoint and its q8 file need 22 GB of disk, which is freed afterwards.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.checkpoints import SIZES, write_adapter, write_checkpoint

ADAPTED = "0.7B-adapter"


def measure(size: str, profile: str, work: Path) -> str:
    parameters = write_checkpoint(model := work / "model", size.removesuffix("-adapter"))
    if size == ADAPTED:
        model = write_adapter(work / "adapter", model)
    command = [Path(sys.executable).with_name("guanaco"), "quantize", model, work / "out", "--profile", profile]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("guanaco quantize failed")
    wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"{size}, {parameters / 1e9:.2f}B to {profile}: {wall:.1f} s, {cpu:.1f} CPU s, "
        f"{cpu / parameters * 1e9:.1f} CPU s for each billion parameters, peak memory {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--profile", default="q8")
    parser.add_argument(
        "--sizes", nargs="+", default=["0.7B", "0.7B-experts", ADAPTED, "7B"], choices=[*SIZES, ADAPTED]
    )
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    for chosen in arguments.sizes:
        with TemporaryDirectory(dir=arguments.folder) as scratch:
            print(measure(chosen, arguments.profile, Path(scratch)), flush=True)

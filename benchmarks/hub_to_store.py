"""Times a synthetic single-file checkpoint's way from a hub into S3, against each of the three stages alone.

python -m benchmarks.hub_to_store [--size 3B] [--megabytes-a-second 5]

The hub is on loopback and limits each connection, and the store is MinIO. During the whole way, ten connections break.
The 3B size needs 17 GB of disk, which is freed afterwards.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.checkpoints import SIZES, write_checkpoint
from benchmarks.subjects import seconds_of
from guanaco_assets.weights.checkpoint import read_checkpoint
from guanaco_assets.weights.gguf.convert import convert
from guanaco_assets.weights.output import LocalFile
from guanaco_assets.weights.profiles import PROFILES
from guanaco_assets.weights.source.arrival import RemoteFile, arriving
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets.weights.source.opening import open_pinned
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.tensors.reading import reader_of
from guanaco_assets.weights.values import MODEL_FILE, Manifest, QuantizePlan, StoredFile, StoreLocation
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.fake_hub import FakeHub, sha256_of
from guanaco_assets_tests.weights.plans import facts_of, ref_to

REPO, FILE, BREAKS = "synthetic/model", "model.safetensors", 10


def download_alone(plan: QuantizePlan) -> None:
    [pinned] = plan.facts.sources(plan.ref)
    with open_pinned(pinned, None, None) as origin:
        deque(arriving([RemoteFile(origin, FILE, pinned.files[FILE], None)]), maxlen=0)


def convert_alone(model: Path, target: Path) -> None:
    source = LocalSource.in_folder(model, "")
    convert(read_checkpoint(source), reader_of(source), PROFILES["q8"], LocalFile(target), lambda _: None)


def whole_way(plan: QuantizePlan, scratch: Path) -> tuple[Manifest, float, int, int]:
    """In a worker, as for a submission. Returns also the seconds, and the peaks of memory and of scratch."""
    peaks, ended = [0, 0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            with suppress(OSError, psutil.Error):  # Parts come and go.
                peaks[0] = max(peaks[0], psutil.Process(worker.pid).memory_info().rss)
                peaks[1] = max(peaks[1], sum(path.stat().st_blocks * 512 for path in scratch.rglob("*")))

    started, command = time.monotonic(), [sys.executable, "-m", "guanaco_assets.workers.quantize"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        threading.Thread(target=watch, daemon=True).start()
        assert worker.stdin
        assert worker.stdout
        print(plan.model_dump_json(), file=worker.stdin, flush=True)
        for last in map(json.loads, worker.stdout):
            print(f"{time.monotonic() - started:6.1f} s", last.get("progress", ""), file=sys.stderr)
    ended.set()
    if "result" not in last:
        sys.exit(last["error"])
    return Manifest.model_validate(last["result"]["manifest"]), time.monotonic() - started, peaks[0], peaks[1]


def main(size: str, rate: float, work: Path) -> None:
    os.environ.update(
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    parameters = write_checkpoint(model := work / "model", size, sharded=False)
    sha256_of(model / FILE)
    with FakeHub() as hub, Minio(work / "minio") as minio:
        os.environ["HF_ENDPOINT"] = hub.url
        hub.add(REPO, model)
        plan = QuantizePlan(
            ref=ref_to(REPO),
            facts=facts_of(REPO, max_parameters=parameters),
            profile="q8",
            key="whole-way",
            writer="benchmark",
            store=StoreLocation(uri="s3://weights/", s3_endpoint_url=minio.url, cache_dir=work / "cache"),
            download_dir=work / "scratch" / "downloads",
            scratch_dir=work / "scratch",
        )
        hub.bytes_per_second, hub.resets[FILE] = rate * 1e6, BREAKS
        manifest, seconds, memory, scratch = whole_way(plan, plan.scratch_dir)
        spent = os.times()
        print(f"The worker took {spent.children_user + spent.children_system:.0f} CPU seconds")
        print(
            f"{parameters / 1e9:.2f}B parameters, {plan.facts.download_bytes / 1e9:.1f} GB: {seconds:.1f} s with "
            f"{BREAKS - hub.resets[FILE]} broken connections, {memory / 1e6:.0f} MB of memory, "
            f"{scratch / 1e6:.0f} MB of scratch",
            flush=True,
        )
        stages = {"download": seconds_of(download_alone, plan)}
        stages["convert"] = seconds_of(convert_alone, model, work / MODEL_FILE)
        alone = manifest.model_copy(update={"key": "alone", "files": (StoredFile.of(work / MODEL_FILE),)})
        stages["upload"] = seconds_of(open_store(plan.store).put, alone, work, "benchmark")
    one_connection = plan.facts.download_bytes / (rate * 1e6)
    print("Alone:", ", ".join(f"{name} {taken:.1f} s" for name, taken in stages.items()))
    print(f"{seconds / max(stages.values()):.2f} times the slowest stage")
    print(f"{one_connection / seconds:.1f} times faster than one connection allows ({one_connection:.0f} s)")
    print(f"The stored bytes are {'' if alone.files[0] in manifest.files else 'NOT '}those of the conversion alone")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", default="3B", choices=list(SIZES))
    parser.add_argument("--megabytes-a-second", type=float, default=5, help="for each connection to the hub")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        main(arguments.size, arguments.megabytes_a_second, Path(folder))

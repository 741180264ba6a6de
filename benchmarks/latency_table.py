"""The profiler against GuideLLM on one real endpoint, and against 200 samples a level; and its own overhead.

Run: python -m benchmarks.latency_table [guidellm] [adaptive] [overhead]
"""

import json
import random
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.subjects import PEERS, QUIET_PEERS, SMALL, cached, endpoint
from guanaco_assets.measurement.latency.table import measure_latency
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import LatencyProfile, Workload
from guanaco_assets_tests.harness import COMMAND
from guanaco_assets_tests.measurement.queue_server import QueueServer

PAIRS, STREAMS, REQUESTS, TOKENS_IN, TOKENS_OUT = 5, 2, 20, 128, 16
ANY_WORKLOAD = Workload(input_tokens=1024, output_tokens=64, best_of=8)


class UnevenServer(QueueServer):
    """Its service times vary by a tenth, as a standard deviation."""

    async def _serve(self) -> None:
        self.service_seconds = 0.82 * random.lognormvariate(0, 0.1)  # 1.22 requests a second, as in Chaiverse's table.
        await super()._serve()


def profile_command(url: str, *options: object) -> dict[str, Any]:
    printed = subprocess.run([COMMAND, "profile", url, "--json", *map(str, options)], check=True, capture_output=True)
    [row] = json.loads(printed.stdout)["latencies"]
    return row


def guidellm_row(url: str, model: str) -> dict[str, float]:
    options = {
        "backend": f"kind=openai_http,target={url},model={model},request_format=/v1/completions",
        "profile": f"kind=concurrent,streams={STREAMS}",
        "constraint": f"kind=max_requests,count={REQUESTS}",
        "data": f"kind=synthetic_text,prompt_tokens={TOKENS_IN},output_tokens={TOKENS_OUT}",
        "tokenizer": f"kind=huggingface_auto,model={cached(SMALL)}",
        "output": "kind=json,path=out.json",
    }
    command = [PEERS / "guidellm", "run", *(f"--{name}={value}" for name, value in options.items())]
    with TemporaryDirectory() as work:
        done = subprocess.run(command, cwd=work, env=QUIET_PEERS, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        metrics = json.loads(Path(work, "out.json").read_text())["benchmarks"][0]["metrics"]
    names = {"latency_mean": "request_latency", "throughput": "requests_per_second"}
    return {ours: metrics[theirs]["successful"]["mean"] for ours, theirs in names.items()}


def guidellm() -> None:
    """They take turns, since a machine's speed drifts by more than they differ."""
    options = ("--batches", STREAMS, "--samples", REQUESTS, "--input_tokens", TOKENS_IN, "--output_tokens", TOKENS_OUT)
    # The engine leaves a core to the load generator, whose own work would otherwise slow it.
    with endpoint(STREAMS, threads=1, max_input_tokens=2 * TOKENS_IN, best_of=1, stopping_words=[]) as (url, plan):
        pairs = [
            (profile_command(url, *options), guidellm_row(url, plan.predictor.submission_id)) for _ in range(PAIRS)
        ]
    for name in pairs[0][1]:
        ours, theirs = (statistics.median(row[name] for row in rows) for rows in zip(*pairs, strict=True))
        ratios = sorted(one[name] / other[name] for one, other in pairs)
        print(
            f"{name}: ours {ours:.3f}, GuideLLM's {theirs:.3f}; "
            f"median ratio {statistics.median(ratios):.3f}, from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        )


def on_an_uneven_server(**options: Any) -> tuple[LatencyProfile, int]:
    with UnevenServer(0) as server:
        profile = measure_latency(server.url, ANY_WORKLOAD, Settings(preset="full"), lambda _: None, **options)
        return profile, len(server.requests)


def adaptive() -> None:
    """The fixed levels run side by side, each on a server of its own, to save time."""
    profile, asked = on_an_uneven_server()
    sizes = [row.batch_size for row in profile.latencies]
    with ThreadPoolExecutor(len(sizes)) as pool:
        levels = list(pool.map(lambda size: on_an_uneven_server(batches=[size], samples=200, fill_in=0), sizes))
    fixed = round(float(np.interp(3.7, [level.latencies[0].latency_mean for level, _ in levels], sizes)) / 3.7, 2)
    fixed_asked = sum(count for _, count in levels)
    print(f"batch sizes {sizes}: {profile.throughput_3p7s} from {asked} requests")
    print(f"200 samples a level: {fixed} from {fixed_asked} requests; ours took {asked / fixed_asked:.2f} of them")


def overhead() -> None:
    with QueueServer(service_seconds=1, capacity=200) as server:
        row = profile_command(server.url, "--batches", 200, "--samples", 2000)
    print(f"200 clients on a server that takes 1 s: mean latency {row['latency_mean']:.4f} s")


if __name__ == "__main__":
    for part in (guidellm, adaptive, overhead):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()

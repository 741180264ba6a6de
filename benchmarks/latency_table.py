"""The profiler against GuideLLM on one real endpoint, and against 200 samples a level; and its own overhead.

Run: python -m benchmarks.latency_table [guidellm] [adaptive] [overhead]
"""

import json
import os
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

PAIRS, STREAMS, REQUESTS, TOKENS_IN, TOKENS_OUT = 5, (1, 2), 20, 128, 16
GUIDELLM_METRICS = ("request_latency", "requests_per_second", "time_to_first_token_ms", "inter_token_latency_ms")
ANY_WORKLOAD = Workload(input_tokens=1024, output_tokens=64, best_of=8)


class UnevenServer(QueueServer):
    """Its service times vary by a tenth, as a standard deviation."""

    async def _serve(self, write: Any = None) -> None:
        self.service_seconds = 0.82 * random.lognormvariate(0, 0.1)  # 1.22 requests a second, as in Chaiverse's table.
        await super()._serve(write)


def profile_command(url: str, *options: object) -> dict[str, Any]:
    printed = subprocess.run([COMMAND, "profile", url, "--json", *map(str, options)], check=True, capture_output=True)
    [row] = json.loads(printed.stdout)["latencies"]
    return row


def guidellm_row(url: str, model: str, streams: int) -> dict[str, float]:
    options = {
        "backend": f"kind=openai_http,target={url},model={model},request_format=/v1/completions",
        "profile": f"kind=concurrent,streams={streams}",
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
    means = {name: metrics[name]["successful"]["mean"] for name in GUIDELLM_METRICS}
    return {
        "latency_mean": means["request_latency"],
        "throughput": means["requests_per_second"],
        "ttft_mean": means["time_to_first_token_ms"] / 1000,
        "tokens_per_second": 1000 / means["inter_token_latency_ms"],
    }


def guidellm() -> None:
    # The engine leaves a core to the load generator, whose own work would otherwise slow it.
    with endpoint(max(STREAMS), threads=1, max_input_tokens=2 * TOKENS_IN, best_of=1, stopping_words=[]) as (url, plan):
        for streams in STREAMS:
            _side_by_side(url, plan.predictor.submission_id, streams)


def _side_by_side(url: str, model: str, streams: int) -> None:
    """They take turns, since a machine's speed drifts by more than they differ."""
    options = ("--batches", streams, "--samples", REQUESTS, "--input_tokens", TOKENS_IN, "--output_tokens", TOKENS_OUT)
    pairs = [(profile_command(url, *options), guidellm_row(url, model, streams)) for _ in range(PAIRS)]
    for name in pairs[0][1]:
        ours, theirs = (statistics.median(row[name] for row in rows) for rows in zip(*pairs, strict=True))
        ratios = sorted(one[name] / other[name] for one, other in pairs)
        print(
            f"batch size {streams}, {name}: ours {ours:.3f}, GuideLLM's {theirs:.3f}; "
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
    with QueueServer(service_seconds=0.1, capacity=100, token_seconds=0.005) as server:
        before = os.times()
        row = profile_command(server.url, "--batches", 100, "--samples", 2000, "--output_tokens", 200)
        used = sum(os.times()[2:4]) - sum(before[2:4])
    print(
        f"100 streams, {row['output_tokens_per_second']:,.0f} tokens a second: first token after "
        f"{row['ttft_mean']:.4f} s of a true 0.1 s; {used / (200 * len(server.requests)) * 1e6:.0f} µs of CPU a token"
    )


if __name__ == "__main__":
    for part in (guidellm, adaptive, overhead):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()

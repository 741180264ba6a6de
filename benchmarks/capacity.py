"""How well the `quick` preset measures capacity, on simulated servers whose true capacity is known.

Run: python -m benchmarks.capacity [coverage] [streamed] [error] [disturbed]
"""

import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.simulated_servers import Batches, Continuous, Server, Slots, simulated_profile, true_capacity
from guanaco_assets.settings import Settings

RUNS = 200
# A commit that still reads `throughput_3p7s` from the two levels around it.
EARLIER = "00cefce"
ROOT = Path(__file__).parents[1]
TARGETS = {"mean<=3.7": (None, 3.7), "p90<=2": (0.9, 2), "p90<=5": (0.9, 5)}
SERVERS = {
    "queue, 0.82 s ± 10%": Slots(0.1, 0.82),
    "queue, 1.2 s ± 25%": Slots(0.25, 1.2),
    "queue, 1.6 s ± 15%": Slots(0.15, 1.6),
    "queue, 0.2 s ± 50%": Slots(0.5, 0.2),
    "4 slots, 1 s ± 20%": Slots(0.2, 1, slots=4),
    "16 slots, 1.3 s ± 30%": Slots(0.3, 1.3, slots=16),
    "whole batches, ± 10%": Batches(0.1, 0.8, 0.15),
    "whole batches of 8, ± 15%": Batches(0.15, 0.5, 0.06, slots=8),
    "continuous batching, ± 20%": Continuous(0.2, 1, 0.05),
    "continuous, 8 slots, ± 10%": Continuous(0.1, 0.9, 0.1, slots=8),
}
STREAMED_TARGETS = {
    "ttft_mean<=0.5": (None, 0.5, "ttft"),
    "ttft_p90<=0.5": (0.9, 0.5, "ttft"),
    "tokens_per_second>=40": (None, 1 / 40, "token_seconds"),
}
STREAMING_SERVERS = {
    "256 slots, ± 20%": Continuous(0.2, 1, 0.05, prefill=0.15),
    "6 slots, ± 10%": Continuous(0.1, 0.6, 0.25, slots=6, prefill=0.1),
    "12 slots, ± 20%": Continuous(0.2, 1, 0.08, slots=12, prefill=0.05),
    "24 slots, ± 30%": Continuous(0.3, 1.2, 0.03, slots=24, prefill=0.05),
}


def held_share(server: Server, target: str, seeds: Sequence[int], truth: float) -> tuple[float, float, int]:
    """How often the interval holds the truth, its median half-width, and how many had an open end.

    A run that gives no interval counts as a miss.
    """
    settings = Settings(latency_target=target)
    found = [simulated_profile(server, settings, seed).capacity for seed in seeds]
    ends = [(one.low, math.inf if one.high is None else one.high) for one in found if one and one.low is not None]
    held = sum(low <= truth <= high for low, high in ends) / len(seeds)
    widths = [(high - low) / 2 / truth for low, high in ends]
    return held, statistics.median(widths), widths.count(math.inf)


def coverage() -> None:
    _print_coverage(SERVERS, TARGETS)


def streamed() -> None:
    _print_coverage(STREAMING_SERVERS, STREAMED_TARGETS)


def _print_coverage(servers: Mapping[str, Server], targets: Mapping[str, tuple[Any, ...]]) -> None:
    for name, server in servers.items():
        for target, limit in targets.items():
            truth = true_capacity(server, *limit)
            held, width, open_ended = held_share(server, target, range(RUNS), truth)
            print(
                f"{name:28} {target:21} truth {truth:5.2f}: held in {held:.1%}, ± {width:.1%}, {open_ended} open-ended"
            )


def throughputs() -> dict[str, list[tuple[float | None, float]]]:
    """`throughput_3p7s` and the seconds that it took, by whichever version is on the path."""
    runs = {name: [simulated_profile(one, Settings(), seed) for seed in range(RUNS)] for name, one in SERVERS.items()}
    return {name: [(one.throughput_3p7s, one.seconds) for one in profiles] for name, profiles in runs.items()}


def error() -> None:
    with TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", EARLIER, "guanaco_assets"], cwd=ROOT, check=True, stdout=subprocess.PIPE
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        code = "import json, benchmarks.capacity as c; print(json.dumps(c.throughputs()))"
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join([folder, str(ROOT)])}
        earlier = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=variables))
    for name, runs in throughputs().items():
        truth = true_capacity(SERVERS[name], None, 3.7)
        print(f"{name:28} {EARLIER}: {_summary(earlier[name], truth)}   now: {_summary(runs, truth)}")


def _summary(runs: Sequence[tuple[float | None, float]], truth: float) -> str:
    errors = [found / truth - 1 for found, _ in runs if found is not None]
    rms = math.sqrt(statistics.fmean(one**2 for one in errors)) if errors else math.nan
    return f"error {rms:5.1%}, {len(runs) - len(errors):3} null, in {statistics.fmean(took for _, took in runs):.0f} s"


def disturbed() -> None:
    """From the timings alone, as on a server that is not Guanaco's. Other load halves its speed for the last 20 s."""
    for name, server in SERVERS.items():
        marked = [
            sum(bool(simulated_profile(server, Settings(), seed, slowdown).disturbed) for seed in range(RUNS))
            for slowdown in (lambda now: 1, lambda now: 1 + (now > 40))
        ]
        print(f"{name:28} marked: {marked[0]} of {RUNS} quiet runs, {marked[1]} of {RUNS} disturbed ones")


if __name__ == "__main__":
    for part in (coverage, streamed, error, disturbed):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()

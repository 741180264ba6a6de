"""From `guanaco submit` to `deployed`, against the sum of its bare parts; and how fast commands answer.

Run: python -m benchmarks.deployment
"""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.subjects import SMALL, THREADS, cached, seconds_of
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.conversations import stress_conversations
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.predictor.endpoints import SERVICE, running, stored_plan

PARAMS = {"max_input_tokens": 256, "max_output_tokens": 32, "best_of": 2}
SLOTS = 16
REPEATS = 7


def bare_parts(work: Path) -> tuple[float, float, float]:
    model, began = cached(SMALL), time.perf_counter()
    plan = stored_plan(model, work, "chatml", SLOTS, **PARAMS)
    plan.predictor.threads, quantized = THREADS, time.perf_counter()
    with running(plan, work) as endpoint, EndpointClient(endpoint.url, SERVICE) as client:
        ready = time.perf_counter()
        requests = sum(seconds_of(client.reply, one, 120) for one in stress_conversations(5))
    return quantized - began, ready - quantized, requests


def main() -> None:
    with TemporaryDirectory() as folder, Site(Path(folder), engine_threads=THREADS, engine_slots=SLOTS) as site:
        quantize, start, requests = bare_parts(site.folder / "bare")
        print(f"bare parts: quantize {quantize:.1f} s, engine start {start:.1f} s, five requests {requests:.1f} s")
        with site.up():
            for name, bare in (("submission", quantize + start + requests), ("resubmission", start + requests)):
                began = time.perf_counter()
                model = site.submit(SMALL, "--wait", formatter="chatml", generation_params=PARAMS)
                taken = time.perf_counter() - began
                work = "quantized" if "Converting" in site.log(model) else "quantized nothing"
                print(f"{name}: {taken:.1f} s, {taken - bare:.1f} s more than its parts; {work}")
                site.command("teardown", model)
        for command in (["--help"], ["show", model]):
            median = statistics.median(seconds_of(site.command, *command) for _ in range(REPEATS))
            print(f"guanaco {command[0]}: {median:.2f} s")


if __name__ == "__main__":
    main()

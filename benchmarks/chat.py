"""A chat in the model's own template, against the same chat on the bare engine's own route.

Run: python -m benchmarks.chat
"""

import asyncio
import random
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests

from benchmarks.replies import LINES
from benchmarks.subjects import SMALL, THREADS, cached
from guanaco_assets.predictor.engines.commands import engine_plans
from guanaco_assets.predictor.engines.launch import running_engine
from guanaco_assets.submission.formatter import OwnTemplate
from guanaco_assets.workers.plans import files_in
from guanaco_assets_tests.predictor.endpoints import running, submitted_plan

PAIRS, TOKENS = 31, 128
# OpenAI's defaults, which the engine's own are not.
SAMPLING = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "ignore_eos": True, "max_tokens": TOKENS}


def seconds_at(url: str, key: str, body: dict[str, Any]) -> float:
    started = time.perf_counter()
    answer = requests.post(
        f"{url}/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {key}"}, timeout=60
    )
    assert f'"completion_tokens":{TOKENS}' in answer.text.replace(" ", ""), answer.text[-300:]
    return time.perf_counter() - started


async def main(work: Path) -> None:
    plan = submitted_plan(cached(SMALL), work)
    plan.predictor.threads = THREADS
    assert isinstance(plan.predictor.formatter, OwnTemplate)
    [bare_plan] = engine_plans(plan.predictor, files_in(plan.weights_folder(plan.weights_key)))
    bare_plan.parsers_template = plan.predictor.formatter.source
    with running(plan, work) as endpoint:
        async with running_engine(bare_plan, ()) as engine:
            urls = [endpoint.url, engine.url]
            for name, more in {
                "whole": {},
                "streamed": {"stream": True, "stream_options": {"include_usage": True}},
            }.items():
                pairs = []
                for turn in range(PAIRS):
                    body = {
                        "messages": [{"role": "user", "content": " ".join(random.sample(LINES, 5))}],
                        **SAMPLING,
                        **more,
                    }
                    taken = {url: seconds_at(url, bare_plan.api_key, body) for url in urls[:: 1 if turn % 2 else -1]}
                    pairs.append([taken[url] for url in urls])
                low, middle, high = statistics.quantiles([ours / bare for ours, bare in pairs], n=4)
                bare = statistics.median(bare for _, bare in pairs)
                print(f"{name}: bare, {bare:.2f} s; median ratio {middle:.3f}, quartiles {low:.3f} and {high:.3f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))

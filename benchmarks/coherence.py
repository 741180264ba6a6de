"""Measures the coherence of sound and of damaged models on the real engine, and says if each verdict is as expected.

python -m benchmarks.coherence [CASE ...] [--replies 30] [--whole]
"""

import argparse
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.subjects import SMALL, cached
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.coherence import FLAWS, Served, measure_coherence
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer, Sampler, Until, draw_sample
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import Coherence
from guanaco_assets_tests.predictor.endpoints import SERVICE, running, stored_plan
from guanaco_assets_tests.weights.damage import damaged, noise

SIZES = {"max_input_tokens": 128, "max_output_tokens": 32, "best_of": 2}
AT_ONCE, TIMEOUT = 4, 600
GPT2, DISTILGPT2 = "openai-community/gpt2", "distilbert/distilgpt2"


@dataclass(frozen=True)
class Case:
    sound: bool | None  # None: either verdict can be defended.
    repo: str = SMALL
    formatter: str = "chatml"
    profile: str = "q8"
    damage: tuple[str, Callable[[Any], Any]] | None = None
    params: dict[str, Any] = field(default_factory=dict)


CASES = {
    "smollm2": Case(True),
    "q4": Case(True, profile="q4"),
    "hot": Case(True, params={"temperature": 1.2}),
    "gpt2": Case(True, GPT2, "pygmalion"),
    "distilgpt2": Case(True, DISTILGPT2, "pygmalion"),
    "noise-0.3": Case(None, damage=("down_proj", noise(0.3))),
    "noise-0.6": Case(False, damage=("down_proj", noise(0.6))),
    "noise-1.5": Case(False, damage=("down_proj", noise(1.5))),
    "zeroed-layer": Case(False, damage=("layers.0.", np.zeros_like)),
    "shifted-vocabulary": Case(False, damage=("embed_tokens", partial(np.roll, shift=1, axis=0))),
    "transposed": Case(False, damage=("q_proj", np.transpose)),
    "rewarded-repeats": Case(False, params={"frequency_penalty": -2}),
    "no-stopping-words": Case(False, DISTILGPT2, "pygmalion", params={"stopping_words": []}),
    "foreign-formatter": Case(False, DISTILGPT2, "chatml"),
}


def quiet(_: str) -> None:
    pass


def measure(case: Case, replies: int, work: Path, whole: bool) -> Coherence:
    model = damaged(cached(case.repo), work / "model", *case.damage) if case.damage else cached(case.repo)
    plan = stored_plan(model, work, case.formatter, 2 * AT_ONCE, profile=case.profile, **SIZES, **case.params)
    settings = Settings(
        score_min_samples=replies, score_max_attempts=replies, reply_timeout_seconds=TIMEOUT, require_coherent=not whole
    )
    conversations = load_conversation_set()
    with running(plan, work) as endpoint, EndpointClient(endpoint.url, SERVICE) as client:
        sampler = Sampler(client.reply, conversations, settings, AT_ONCE, [], lambda _: None)
        served = Served(partial(client.likelihood, timeout=TIMEOUT), partial(client.reply, timeout=TIMEOUT))

        def sample(until: Until) -> Sequence[Answer]:
            draw_sample(sampler, settings, quiet, until)
            return sampler.answers

        return measure_coherence(lambda: nullcontext(served), sample, conversations, settings, quiet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--replies", type=int, default=30)
    parser.add_argument("--whole", action="store_true", help="Go on after the first failure.")
    arguments, surprises = parser.parse_args(), 0
    for name in arguments.cases or CASES:
        with TemporaryDirectory() as scratch:
            found = measure(CASES[name], arguments.replies, Path(scratch), arguments.whole)
        surprising = CASES[name].sound not in (None, found.passed)
        surprises += surprising
        shares = ", ".join(f"{flaw} {getattr(found, flaw):.0%}" for flaw in ("flawed", *FLAWS) if found.replies)
        verdict = ("passed" if found.passed else "failed") + ", NOT AS EXPECTED" * surprising
        print(f"{name}: {verdict}; {found.bits_per_byte:.2f} bits a byte; {found.replies} replies; {shares}")
        print(f"    {found.sample and found.sample.reply!r}", flush=True)
    raise SystemExit(bool(surprises))

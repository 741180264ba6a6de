"""Times `guanaco compare` on two models' stored replies to many cases, which it has yet to score, and then again.

Run: python -m benchmarks.cases [--cases 50000]
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.measurement.replies.conversations import ConversationSet, load_conversation_set
from guanaco_assets.registry.evaluations import REPLIES
from guanaco_assets.registry.replies import StoredReply
from guanaco_assets.submission.reply import Ending, Reply, Tokens
from guanaco_assets.submission.results import ReplySample
from guanaco_assets.submission.setup import CONVERSATIONS
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.measurement.chat_host import chat_host

RIGHT = {"new": 0.81, "old": 0.8}


def form(case: int, number: int) -> tuple[Any, str]:
    """The case's `expected`, and a reply that gives that number. The right one is the case's own."""
    forms = [
        (str(case), f"{number}."),
        ({"contains": f"is {case} "}, f"The number is {number} as far as I can tell."),
        ({"number": case}, f"Adding the 2 parts gives {number:,}."),
        ({"json": {"n": case}}, f'```json\n{{"n": {number}, "sure": true}}\n```'),
    ]
    return forms[case % len(forms)]


def store(installation: Installation, model: str, cases: ConversationSet) -> None:
    rng, count = random.Random(model), len(cases.entries)
    texts = (form(int(one.id), int(one.id) + (rng.random() > RIGHT[model]))[1] for one in cases.entries)
    replies = [Reply(text, Ending.FINISHED, tokens=Tokens(20, 10), model=model) for text in texts]
    sample = ReplySample(
        conversations_version=cases.version,
        conversations=count,
        replies=count,
        empty_replies=0,
        failed_requests=0,
        stop_reason="every conversation was asked",
        seconds=1,
        reported_models=[model],
    )
    with installation.registry.write() as registry:
        registry.replies.add_conversations(cases.version, {one.id: one.content() for one in cases.entries})
        rows = [StoredReply(at, one.id, replies[at], 1) for at, one in enumerate(cases.entries)]
        registry.replies.add(model, cases.version, rows)
        submission, setup = registry.submissions.get(model), {CONVERSATIONS: cases.version}
        registry.measurements.add(submission, REPLIES, "local", {}, sample.model_dump(), setup)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=50_000)
    count = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as folder, chat_host(**dict.fromkeys(RIGHT, lambda _: "Hello")) as host:
        lines = (
            {"id": case, "prompt": f"What is {case - 1} + 1?", "expected": form(case, 0)[0], "category": case % 10}
            for case in range(count)
        )
        (file := Path(folder, "cases.jsonl")).write_text("\n".join(map(json.dumps, lines)))
        with Site(Path(folder), conversations_file=file, score_seconds=45, score_min_samples=50) as site:
            for model in RIGHT:
                site.command("register", model, "--url", host.url, "--model", model)
                store(site.installation, model, load_conversation_set(file))
            for what in ("scoring and comparing", "comparing again"):
                started = time.perf_counter()
                [paired] = site.json("compare", *RIGHT)["paired"]
                found = ", ".join(f"{name} {paired[name]:g}" for name in ("cases", "difference", "low", "high"))
                print(f"{what} {len(RIGHT) * count:,} replies: {time.perf_counter() - started:.1f} s ({found})")


if __name__ == "__main__":
    main()

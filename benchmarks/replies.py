"""A reply of 1,024 tokens in, 64 out and best of 8, against the bare engine and two peers; and a chat's next turn.

Run: python -m benchmarks.replies
"""

import asyncio
import json
import random
import statistics
import subprocess
import time
from pathlib import Path

import requests

from benchmarks.subjects import PEERS, QUIET_PEERS, SMALL, THREADS, cached, endpoint, seconds_of
from guanaco_assets.measurement.replies.conversations import load_conversations
from guanaco_assets.predictor.bodies import ChatBody
from guanaco_assets.predictor.draws import Draw
from guanaco_assets.predictor.engines.launch import running_engine
from guanaco_assets.predictor.plan import SPARE_TOKENS, EnginePlan
from guanaco_assets.predictor.prompt import PromptBuilder
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.workers.plans import PredictPlan, files_in

PAIRS, PEER_REPEATS, SLOTS = 9, 2, 16
LINES = [turn.message for chat in load_conversations() for turn in chat.chat_history]


def chat(turns: int, seed: int) -> list[dict[str, str]]:
    """Each begins differently, so that none finds another's prefix in a cache."""
    lines = random.Random(seed).sample(LINES, turns)
    roles = ["system", *["user", "assistant"] * turns]
    return [{"role": role, "content": line} for role, line in zip(roles, lines, strict=False)]


def ask(url: str, messages: list[dict[str, str]], **options: object) -> dict:
    response = requests.post(f"{url}/v1/chat/completions", json={"messages": messages, **options}, timeout=600)
    response.raise_for_status()
    return response.json()


async def interleaved(url: str, plan: PredictPlan) -> tuple[list[float], list[float], list[list[int]]]:
    config, files = plan.predictor, files_in(plan.weights_folder(plan.weights_key))
    tokenizer, params = PromptTokenizer(files.tokenizer.read_bytes(), config.bos_token_id), config.params
    builder = PromptBuilder.of(config.formatter, tokenizer, params.max_input_tokens)
    room = params.max_input_tokens + params.max_output_tokens + SPARE_TOKENS
    bare_plan = EnginePlan(model_path=files.weights, slots=SLOTS, tokens_per_slot=room, threads=THREADS, api_key="k")
    ours, bare, prompts = [], [], []
    async with running_engine(bare_plan, ()) as engine:
        await engine.server.complete(Draw([0], params.model_copy(update={"max_output_tokens": 2})))
        for seed in range(PAIRS):
            messages = chat(100, seed)
            prompts.append(builder.from_conversation(ChatBody(messages=messages).conversation()).token_ids)
            for through_predictor in (seed % 2 == 0, seed % 2 == 1):
                started = time.perf_counter()
                if through_predictor:
                    usage = ask(url, messages, ignore_eos=True)["usage"]
                    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(prompts[-1]), 8 * 64)
                else:
                    await engine.server.complete(Draw(prompts[-1], params, ignore_eos=True))
                (ours if through_predictor else bare).append(time.perf_counter() - started)
    return ours, bare, prompts


def peer_seconds(peer: str, model: Path, prompts: list[list[int]]) -> float:
    command = [PEERS / "python", "-P", Path(__file__).parent / "peers" / "reply.py", peer, model, str(THREADS)]
    lines = "".join(f"{json.dumps(ids)}\n" for ids in prompts[:PEER_REPEATS])
    done = subprocess.run(command, input=lines, env=QUIET_PEERS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return statistics.median(float(line[8:]) for line in done.stdout.splitlines() if line.startswith("seconds "))


def turns(url: str) -> None:
    """With one token out, a turn's time is that of reading its prompt."""
    first, following = [], []
    for seed in range(PAIRS, 2 * PAIRS):
        messages = chat(26, seed)
        first.append(seconds_of(ask, url, messages[:-2], max_tokens=1))
        following.append(seconds_of(ask, url, messages, max_tokens=1))
    print(
        f"reading a chat: first turn {statistics.median(first):.2f} s, next turn {statistics.median(following):.2f} s"
    )


def main() -> None:
    with endpoint(SLOTS, stopping_words=[]) as (url, plan):
        ours, bare, prompts = asyncio.run(interleaved(url, plan))
        median, ratio = statistics.median(ours), statistics.median(a / b for a, b in zip(ours, bare, strict=True))
        print(f"a reply: {median:.1f} s; the bare engine {statistics.median(bare):.1f} s; median ratio {ratio:.3f}")
        turns(url)
        weights = files_in(plan.weights_folder(plan.weights_key)).weights
        for peer, model in (("transformers", cached(SMALL)), ("openvino", weights)):
            taken = peer_seconds(peer, model, prompts)
            print(f"{peer}: {taken:.1f} s, {taken / median:.2f} times ours")


if __name__ == "__main__":
    main()

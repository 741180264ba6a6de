"""What the server adds to a reply, and what a crowd that has left still costs the next chat.

`added` asks a real endpoint for one token, directly and through a split alias in turn. `leaving` has 300 clients ask
SmolLM2-135M for long replies and leave, and times a chat two seconds later.

Run: python -m benchmarks.relay [added] [leaving]
"""

import asyncio
import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import requests

from benchmarks.subjects import SMALL, THREADS, cached
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.ports import free_port
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.weights.tiny_models import write_llama

PAIRS, WARM_UP = 300, 30
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "best_of": 1, "user": "ada"}
CROWD, STAYS_SECONDS, PAUSE_SECONDS, ROUNDS = 300, 3, 2, 3


def milliseconds(session: requests.Session, url: str, model: str, stream: bool) -> float:
    started = time.perf_counter()
    session.post(f"{url}/v1/chat/completions", json={**CHAT, "model": model, "stream": stream}).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def serve(site: Site) -> str:
    server = site.start("serve", "--port", port := free_port())
    assert server.stderr
    eventually(server.stderr.readline, "the server")
    return f"http://127.0.0.1:{port}"


def measure_added(site: Site, models: list[str]) -> None:
    site.command("alias", "set", "production", *(f"{one}=1" for one in models))
    url, session = serve(site), requests.Session()
    session.trust_env = False
    session.headers["Authorization"] = f"Bearer {site.json('keys', 'create', 'app', '--alias', 'production')['key']}"
    member = session.post(f"{url}/v1/chat/completions", json={**CHAT, "model": "production"}).json()["model"]
    ways = [(site.record(member)["endpoint_url"], member), (url, "production")]
    for stream in (False, True):
        pairs = [[milliseconds(session, *way, stream) for way in ways] for _ in range(WARM_UP + PAIRS)][WARM_UP:]
        added = [relayed - direct for direct, relayed in pairs]
        print(
            f"{'Streamed' if stream else 'Whole'}: {statistics.median(direct for direct, _ in pairs):.1f} ms directly. "
            f"The relay adds a median of {statistics.median(added):.1f} ms (target: 10), and "
            f"{statistics.quantiles(added, n=10)[-1]:.1f} ms at the 90th percentile."
        )


async def after_a_crowd(url: str, key: str, chat: dict[str, Any], crowds: dict[str, Any]) -> str:
    headers, connector = {"Authorization": f"Bearer {key}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as session:

        async def seconds(body: dict[str, Any]) -> float:
            started = time.perf_counter()
            async with session.post(url, json=body, raise_for_status=True) as response:
                assert b'"error"' not in await response.read()
            return time.perf_counter() - started

        usual, after = [], []
        for _ in range(ROUNDS):
            usual += [await seconds(chat) for _ in range(3)]
            crowd = [asyncio.create_task(seconds(crowds)) for _ in range(CROWD)]
            await asyncio.sleep(STAYS_SECONDS)
            for client in crowd:
                client.cancel()
            await asyncio.gather(*crowd, return_exceptions=True)
            await asyncio.sleep(PAUSE_SECONDS)
            after.append(await seconds(chat))
    ratios = ", ".join(f"{one / statistics.median(usual):.1f}" for one in after)
    return f"usually {statistics.median(usual):.2f} s, and {ratios} times that after a crowd left (target: 2)."


def measure_leaving(site: Site, models: list[str], key: str) -> None:
    url, question = serve(site), {"messages": [{"role": "user", "content": "Tell me a long story about a lighthouse."}]}
    print("The arena:", asyncio.run(after_a_crowd(f"{url}/arena/pair", key, question, question)), flush=True)
    site.command("alias", "set", "production", models[0])
    for model in ("production", models[0]):
        for stream in (False, True):
            chat = {**question, "model": model, "stream": stream, "ignore_eos": True}
            said = asyncio.run(after_a_crowd(f"{url}/v1/chat/completions", key, chat, {**chat, "max_tokens": 200}))
            print(f"{'An alias' if model == 'production' else 'A model'}, {'streamed' if stream else 'whole'}: {said}")


def added(folder: Path) -> None:
    with FrontDoor(folder) as door:
        os.environ["GUANACO_HOME"] = str(door.site.home)
        model = write_llama(folder / "model")
        measure_added(door.site, [door.deploy(model), door.deploy(model)])


def leaving(folder: Path) -> None:
    with FrontDoor(folder, engine_slots=16, engine_threads=THREADS, votes_per_minute=100_000) as door:
        os.environ["GUANACO_HOME"] = str(door.site.home)
        params = {"max_input_tokens": 256, "max_output_tokens": 24, "best_of": 1, "temperature": 0}
        models = [door.deploy(cached(SMALL), generation_params=params) for _ in range(2)]
        measure_leaving(door.site, models, door.keys["admin"])


if __name__ == "__main__":
    for part in (added, leaving):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            with TemporaryDirectory() as scratch:
                part(Path(scratch))

"""What the server adds to a reply: one token from a real endpoint, asked directly and through a split alias in turn.

Run: python -m benchmarks.relay
"""

import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.ports import free_port
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.weights.tiny_models import write_llama

PAIRS, WARM_UP = 300, 30
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "best_of": 1, "user": "ada"}


def milliseconds(session: requests.Session, url: str, model: str, stream: bool) -> float:
    started = time.perf_counter()
    session.post(f"{url}/v1/chat/completions", json={**CHAT, "model": model, "stream": stream}).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def measure(site: Site, models: list[str]) -> None:
    site.command("alias", "set", "production", *(f"{one}=1" for one in models))
    url, session = f"http://127.0.0.1:{(port := free_port())}", requests.Session()
    session.trust_env = False
    session.headers["Authorization"] = f"Bearer {site.json('keys', 'create', 'app', '--alias', 'production')['key']}"
    server = site.start("serve", "--port", port)
    assert server.stderr
    eventually(server.stderr.readline, "the server")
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


def main() -> None:
    with TemporaryDirectory() as folder, FrontDoor(Path(folder)) as door:
        os.environ["GUANACO_HOME"] = str(door.site.home)
        model = write_llama(Path(folder) / "model")
        measure(door.site, [door.deploy(model), door.deploy(model)])


if __name__ == "__main__":
    main()

"""Times the leaderboard's page over HTTP, with 10,000 rated and measured models, and a price.

Run: .venv/bin/python -m benchmarks.pages
It uses a home of its own, and the empty database that GUANACO_DATABASE_URL names, if that is set.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import psutil
import requests

from benchmarks.votes import server
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.battles import Battle
from guanaco_assets.registry.leaderboard import Fit, Standing
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.status import Status
from guanaco_assets.web.ranking import Order
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import add_capacity, add_results

MODELS = 10_000
REPEATS = 15
SORTS = [f"/?sort={order}{reverse}" for order in Order for reverse in ("", "&reverse=true")]
PAGES = [*SORTS, "/?sort=throughput&page=200", "/?q=model-77", "/?q=dev&sort=friendly"]


def fill(installation: Installation) -> None:
    """The ratings are drawn, not fitted, and one battle is left uncounted, as while votes keep coming."""
    rng = random.Random(0)
    models = [add_submission(installation.registry, f"org/model-{n}", Status.TORNDOWN) for n in range(MODELS)]
    standings = []
    with installation.registry.write() as registry:
        for model in models:
            add_results(registry, model, rng.uniform(1, 3), rng.random(), "a reply of some length, " * 4)
            rating, battles = rng.gauss(1000, 100), rng.randint(100, 5000)
            standings.append(Standing(model.id, rating, rating - 20, rating + 20, battles, 50, True, 1, 0, 0, 0))
        added = registry.battles.add([Battle(a.id, b.id, 1) for a, b in zip(models[::2], models[1::2], strict=True)])
        registry.leaderboard.store(Fit(added - 1), standings)


def store_again(installation: Installation) -> None:
    with installation.registry.write() as registry:
        registry.leaderboard.store(registry.leaderboard.fit(), registry.leaderboard.standings())


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(GUANACO_HOME=home, GUANACO_PRICE_PER_HOUR="2")
        installation = Installation(load_settings())
        with installation.registry.read() as registry:
            if registry.submissions.newest(1):
                sys.exit("That database is in use. Name an empty one.")
        fill(installation)
        print(f"{MODELS:,} models in {installation.registry}")
        with server() as (process, port), requests.Session() as session:
            cpu_times = psutil.Process(process.pid).cpu_times

            def measure(path: str, label: str = "", before: Callable[[], None] = lambda: None) -> None:
                times, used = [], sum(cpu_times()[:2])
                for _ in range(REPEATS):
                    before()
                    started = time.perf_counter()
                    session.get(f"http://127.0.0.1:{port}{path}").raise_for_status()
                    times.append(1000 * (time.perf_counter() - started))
                cpu = 1000 * (sum(cpu_times()[:2]) - used) / REPEATS
                took = f"median {statistics.median(times):,.0f} ms, slowest {max(times):,.0f} ms"
                print(f"{path + label:<32} {took}, the server's CPU {cpu:,.0f} ms on average")

            for path in ("/", "/?sort=throughput", "/?sort=friendly"):  # A new server reads the whole field.
                started = time.perf_counter()
                session.get(f"http://127.0.0.1:{port}{path}").raise_for_status()
                print(f"{path + ' the first time':<32} {1000 * (time.perf_counter() - started):,.0f} ms")
            for path in PAGES:
                measure(path)
            measure("/", " after each fit", lambda: store_again(installation))
            measure("/", " after each latency table", lambda: add_capacity(installation.registry, "org-model-0_v1", 2))
            measure("/leaderboard")


if __name__ == "__main__":
    main()

"""Times the rating fit against evalica on the same votes, and at ten times as many.

pip install evalica
OPENBLAS_NUM_THREADS=1 python benchmarks/ratings.py [--many-models]
"""

import argparse
import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import evalica  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from guanaco_assets.arena.ratings.fit import MEAN_RATING, fit_ratings
from guanaco_assets.arena.ratings.totals import total_votes
from guanaco_assets.arena.values import Rating

REPEATS = 5
TIE_RATE = 0.2


class Votes(NamedTuple):
    model_a: list[str]
    model_b: list[str]
    score_a: list[float]


def simulate_votes(count: int, models: int) -> Votes:
    rng = np.random.default_rng(0)
    names = np.array([f"model-{number}" for number in range(models)], dtype=object)
    truth = rng.normal(0, 100, models)
    a = rng.integers(models, size=count)
    b = (a + rng.integers(1, models, size=count)) % models
    won = rng.random(count) < 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400))
    scores = np.where(rng.random(count) < TIE_RATE, 0.5, won)
    return Votes(names[a].tolist(), names[b].tolist(), scores.tolist())


def rate(votes: Votes, *, prior: bool = True) -> list[Rating]:
    return fit_ratings(total_votes(*votes), prior=prior)


def fastest(*rivals: Callable[[], object]) -> list[float]:
    """Each one's least CPU time over a few runs. They take turns, so that a busy spell slows them alike."""
    rounds = [[timeit.timeit(work, timer=time.process_time, number=1) for work in rivals] for _ in range(REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def traced(votes: Votes) -> tuple[float, float]:
    """CPU seconds, and peak megabytes beyond the votes themselves, of one run."""
    tracemalloc.start()
    started = time.process_time()
    rate(votes)
    seconds, (_, peak) = time.process_time() - started, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


def measure(count: int, models: int) -> tuple[float, float]:
    votes = simulate_votes(count, models)
    # Each side gets its own form of the outcomes ready made.
    outcomes = {1.0: evalica.Winner.X, 0.5: evalica.Winner.Draw, 0.0: evalica.Winner.Y}
    winners = [outcomes[score] for score in votes.score_a]
    rate_with_evalica = partial(evalica.bradley_terry, votes.model_a, votes.model_b, winners)
    seconds, peer_seconds = fastest(partial(rate, votes), rate_with_evalica)
    _, megabytes = traced(votes)

    peer_ratings = 400 * np.log10(rate_with_evalica().scores)
    peer_ratings += MEAN_RATING - peer_ratings.mean()
    gap = max(abs(ours.rating - peer_ratings[ours.name]) for ours in rate(votes, prior=False))
    print(f"{count:,} votes on {models:,} models")
    print(f"  Guanaco, with intervals: {seconds:.2f} s, {megabytes:.0f} MB")
    print(f"  evalica {evalica.__version__}, without: {peer_seconds:.2f} s ({peer_seconds / seconds:.1f} times ours)")
    print(f"  largest difference, with no prior: {gap:.4f} points", flush=True)
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the rating fit against evalica.")
    parser.add_argument("--many-models", action="store_true", help="also fit 10,000 models, without evalica")
    many_models = parser.parse_args().many_models

    seconds, megabytes = measure(1_000_000, 1_000)
    more_seconds, more_megabytes = measure(10_000_000, 1_000)
    print(f"Ten times the votes: {more_seconds / seconds:.1f} times the time, ", end="")
    print(f"{more_megabytes / megabytes:.1f} times the memory (target: 10 or less)", flush=True)
    if many_models:
        seconds, megabytes = traced(simulate_votes(10_000_000, 10_000))
        print(f"10,000,000 votes on 10,000 models: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()

"""Runs the product's judged ratings, win rates and retirement test on simulated verdicts.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.judged [--arenas 2000] [--seed 0]
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy.special import expit

from guanaco_assets.arena.ratings.fit import fit_ratings
from guanaco_assets.arena.ratings.judged import fit_judged
from guanaco_assets.arena.ratings.win_rates import losing_p_value, win_rate
from guanaco_assets.arena.rules.retirement import by_conversation
from guanaco_assets.arena.values import Meeting, PairTotals, Policy, Rating

_MANY = 100_000  # Conversations, enough for a fit to stand for the truth.


@dataclass(frozen=True)
class World:
    """A model's one reply to a conversation meets every opponent's, so its battles there go alike."""

    strengths: Sequence[float]  # In log-odds.
    conversations: int
    liking_for_length: float = 0
    padding: float = 1  # How many times as much the first model writes.

    def battles(self, rng: np.random.Generator, conversations: int | None = None) -> list[Meeting]:
        shape = (conversations or self.conversations, len(self.strengths))
        # An easy conversation hides the differences between models, and a hard one brings them out, and luck too.
        difficulty = rng.lognormal(0, 0.7, (shape[0], 1))
        lengths = np.ceil(rng.lognormal(5, 0.6, shape) * [self.padding, *[1] * (shape[1] - 1)])
        merit = difficulty * (self.strengths + rng.normal(0, 1, shape))
        found = []
        for a, b in combinations(range(shape[1]), 2):
            longer_by = (lengths[:, a] - lengths[:, b]) / (lengths[:, a] + lengths[:, b])
            chance = expit(merit[:, a] - merit[:, b] + self.liking_for_length * longer_by)
            scores = (rng.random((2, shape[0])) < chance).mean(axis=0)  # Both orders; if they differ, a tie.
            rows = enumerate(zip(scores.tolist(), lengths[:, a].tolist(), lengths[:, b].tolist(), strict=True))
            found += [Meeting(f"m{a}", f"m{b}", str(number), *row) for number, row in rows]
        return found


def as_votes(battles: Sequence[Meeting]) -> list[Rating]:
    """The ratings that people's board would give, which takes battles as independent and ignores length."""
    pairs = sorted({one[:2] for one in battles})
    return fit_ratings([PairTotals(*pair, *_tally(battles, pair)) for pair in pairs])


def _tally(battles: Sequence[Meeting], pair: tuple[str, str]) -> list[int]:
    scores = [one.score_a for one in battles if one[:2] == pair]
    return [scores.count(score) for score in (1, 0, 0.5)]


def coverage(world: World, arenas: int, rng: np.random.Generator, many: int = _MANY) -> dict[str, float]:
    """The share of intervals that hold what endless conversations would give."""
    endless, pair = world.battles(rng, many), ("m0", "m1")
    truth = {one.name: one.rating for one in fit_judged(endless)}
    as_votes_truth = {one.name: one.rating for one in as_votes(endless)}
    rate = win_rate(*pair, *_tally(endless, pair)).win_rate
    held: dict[str, list[bool]] = {"ratings": [], "unclustered": [], "win rates": []}
    for _ in range(arenas):
        battles = world.battles(rng)
        held["ratings"] += [one.low <= truth[one.name] <= one.high for one in fit_judged(battles)]
        held["unclustered"] += [one.low <= as_votes_truth[one.name] <= one.high for one in as_votes(battles)]
        found = win_rate(*pair, *_tally(battles, pair))
        held["win rates"].append(found.low <= rate <= found.high)
    return {name: fmean(outcomes) for name, outcomes in held.items()}


def retired(world: World, arenas: int, rng: np.random.Generator) -> float:
    """How often the test fires against the first model, if it is looked at after every conversation."""
    fired = 0
    for _ in range(arenas):
        scores: list[list[tuple[str, float]]] = [[] for _ in range(world.conversations)]
        for one in world.battles(rng):
            if one.model_a == "m0":
                scores[int(one.conversation)].append((one.conversation, one.score_a))
        tallies = np.cumsum([by_conversation(some)[1:] for some in scores], axis=0)
        fired += any(losing_p_value(*tally) <= Policy().error_rate for tally in tallies.tolist())
    return fired / arenas


def lead_of_the_first(ratings: Sequence[Rating]) -> float:
    others = fmean(one.rating for one in ratings if one.name != "m0")
    return next(one.rating for one in ratings if one.name == "m0") - others


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate judged battles, and print the error rates.")
    parser.add_argument("--arenas", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, arenas = np.random.default_rng(options.seed), options.arenas
    for conversations in (30, 100, 300):
        print(f"{conversations} conversations, 5 models")
        for label, strengths in (("equal", [0.0] * 5), ("unequal", [-0.8, -0.3, 0, 0.4, 0.7])):
            held = coverage(World(strengths, conversations, liking_for_length=1), arenas, rng)
            print(f"  {label}: intervals that hold the truth:", *(f"{name} {one:.1%};" for name, one in held.items()))
        for label, strength in (("an average model", 0), ("a worse model", -1)):
            world = World([strength, 0, 0, 0, 0], conversations)
            gap = lead_of_the_first(as_votes(world.battles(rng, _MANY)))
            print(f"  {label} ({gap:+.0f} points) is retired in {retired(world, arenas, rng):.1%}", flush=True)
    padded = World([0] * 5, _MANY, liking_for_length=4, padding=3).battles(rng)
    raw, controlled = (lead_of_the_first(fit(padded)) for fit in (as_votes, fit_judged))
    print(f"Writing three times as much gains {raw:+.0f} points, and {controlled:+.0f} on the judged board")


if __name__ == "__main__":
    main()

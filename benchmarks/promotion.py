"""Runs the product's pairing and promotion rule on simulated votes, and prints how often and how soon it promotes.

Run: OPENBLAS_NUM_THREADS=1 python -m benchmarks.promotion [--arenas 200] [--battles 1000]
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from guanaco_assets.arena.ratings.fit import fit_ratings
from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.arena.rules.promotion import Challenge, decide_promotion
from guanaco_assets.arena.values import PairTotals, Policy, Rating

INCUMBENT, CHALLENGERS, LIVE_CHALLENGERS = "incumbent", 50, 3
VOTES_PER_CHECK, VOTES_PER_FIT = 10, 500
LEAD = 100


class Promoted(NamedTuple):
    lead: float  # Its true rating above the incumbent's.
    battles: int  # Against anyone.
    against_the_incumbent: int


def play(leads: Sequence[float], turns: Sequence[float], tie_rate: float, rng: random.Random) -> Promoted | None:
    """Challengers take the free places in order. Each leaves after as many battles as its turn has."""
    truth = {INCUMBENT: 0.0} | {f"challenger-{place:02}": lead for place, lead in enumerate(leads)}
    turn_of = dict(zip(list(truth)[1:], turns, strict=True))
    queue, live, ratings = list(truth)[:0:-1], list[str](), dict[str, Rating]()
    scores: defaultdict[tuple[str, str], Counter[float]] = defaultdict(Counter)
    battles, met = Counter[str](), set[str]()
    while True:
        live = [name for name in live if battles[name] < turn_of[name]]
        while queue and len(live) < LIVE_CHALLENGERS:
            live.append(queue.pop())
        if not live:
            return None
        for _ in range(VOTES_PER_CHECK):
            a, b = sorted(choose_pair([INCUMBENT, *live], ratings, rng, [INCUMBENT]))
            scores[a, b][_score(truth[a] - truth[b], tie_rate, rng)] += 1
            battles.update((a, b))
            if b == INCUMBENT:
                met.add(a)
        tallies = {name: scores.get((name, INCUMBENT), Counter()) for name in live}
        challenges = [Challenge(name, tally[1], tally[0], tally[0.5]) for name, tally in tallies.items()]
        if won := decide_promotion(INCUMBENT, challenges, tried=len(met), min_battles=Policy.min_battles, on="votes"):
            return Promoted(truth[won.challenger], battles[won.challenger], won.evidence["battles"])
        if battles.total() % (2 * VOTES_PER_FIT) == 0:
            pairs = [PairTotals(a, b, tally[1], tally[0], tally[0.5]) for (a, b), tally in scores.items()]
            ratings = {one.name: one for one in fit_ratings(pairs)}


def _score(lead: float, tie_rate: float, rng: random.Random) -> float:
    """Ties come equally out of wins and losses, which leaves the true rating alone."""
    expected = 1 / (1 + 10 ** (-lead / 400))
    return rng.choices((1, 0.5, 0), (expected - tie_rate / 2, tie_rate, 1 - expected - tie_rate / 2))[0]


def with_a_better_one(place: int, turn: int, tie_rate: float, rng: random.Random) -> Promoted | None:
    """Equal ones keep coming beside it. Of those long before it only the number matters, so their turns are short."""
    places = range(1, place + 20)
    turns = [20 if one < place - 2 else math.inf if one == place else turn for one in places]
    return play([LEAD * (one == place) for one in places], turns, tie_rate, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate promotions.")
    parser.add_argument("--arenas", type=int, default=200, help="for each figure")
    parser.add_argument("--battles", type=int, default=1000, help="that an equal challenger stays for")
    options = parser.parse_args()
    turns = [options.battles] * CHALLENGERS
    for tie_rate in (0.0, 0.4):
        rng = random.Random(f"promotion {tie_rate}")
        wrong = sum(bool(play([0] * CHALLENGERS, turns, tie_rate, rng)) for _ in range(options.arenas))
        print(f"{tie_rate:.0%} ties", flush=True)
        print(f"  {CHALLENGERS} equal challengers: a promotion in {wrong} of {options.arenas} arenas (target: 5%)")
        for place in (1, CHALLENGERS):
            outcomes = [with_a_better_one(place, options.battles, tie_rate, rng) for _ in range(options.arenas)]
            right = [one for one in outcomes if one and one.lead]
            print(
                f"  {LEAD} points better, as challenger {place}: promoted in {len(right)} arenas, after a median of "
                f"{median(one.battles for one in right):.0f} battles (target: 400), "
                f"{median(one.against_the_incumbent for one in right):.0f} against the incumbent",
                flush=True,
            )


if __name__ == "__main__":
    main()

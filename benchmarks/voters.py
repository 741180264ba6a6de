"""Runs the product's ratings and retirement rule on simulated voters who each cast many votes.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.voters [--arenas 200] [--cap 5] [--seed 0]
"""

import argparse
import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from guanaco_assets.arena.ratings.fit import capped_ratings, fit_ratings
from guanaco_assets.arena.ratings.totals import Totals, total_votes
from guanaco_assets.arena.ratings.traced import beyond_the_cap
from guanaco_assets.arena.rules.retirement import decide_retirements
from guanaco_assets.arena.values import VOTER_CAP, Contender, Policy, TracedVote

VOTES, VOTES_PER_TICK = 1200, 40
NO_CAP = 10**9
MODELS = ("best", "second", "third", "fourth")
HOSTILE = "hostile"
Truth = Mapping[str, float]


def honest_votes(truth: Truth, rng: random.Random, *, each: int, taste: float = 0) -> Iterator[TracedVote]:
    """Voters come in turn and cast `each` votes. `taste` is the deviation of their own ratings from the true ones."""
    while True:
        voter, own = f"voter-{rng.getrandbits(64)}", {name: rng.gauss(rating, taste) for name, rating in truth.items()}
        for _ in range(each):
            a, b = rng.sample(MODELS, 2)
            yield TracedVote(a, b, float(rng.random() < 1 / (1 + 10 ** ((own[b] - own[a]) / 400))), voter, None)


def with_a_hostile_voter(honest: Iterator[TracedVote], rng: random.Random) -> Iterator[TracedVote]:
    """Every other vote is theirs, and goes against the best model."""
    for vote in honest:
        yield TracedVote("best", rng.choice(MODELS[1:]), 0, HOSTILE, None)
        yield vote


def _totals(votes: Sequence[TracedVote]) -> Totals:
    return total_votes(*([vote[part] for vote in votes] for part in range(3)))


def contenders(votes: Sequence[TracedVote], cap: int) -> list[Contender]:
    totals, found = _totals(votes), []
    ratings = capped_ratings(totals, fit_ratings(totals), votes, cap)
    for name, (over_wins, over_losses, _) in beyond_the_cap(votes, dict.fromkeys(MODELS, 0), cap).items():
        scores = [one.score_a if one.model_a == name else 1 - one.score_a for one in votes if name in one[:2]]
        wins, losses = scores.count(1) - over_wins, scores.count(0) - over_losses
        found.append(Contender(name, wins + losses, wins, losses, len(scores), ratings.get(name), False, True, 0))
    return found


def is_retired(name: str, votes: Iterator[TracedVote], cap: int, policy: Policy, total: int = VOTES) -> bool:
    """Whether the rule ever picks it, with a submission always waiting. The other models stay, whatever it says."""
    cast: list[TracedVote] = []
    while len(cast) < total:
        cast += [next(votes) for _ in range(VOTES_PER_TICK)]
        if name in {one.id for one in decide_retirements(contenders(cast, cap), policy, waiting=1)}:
            return True
    return False


def covered(rng: random.Random, cap: int, *, each: int, taste: float, clustered: bool = True) -> float:
    """The share of equal models whose interval holds the truth."""
    voters = honest_votes(dict.fromkeys(MODELS, 0), rng, each=each, taste=taste)
    votes = [next(voters) for _ in range(VOTES)]
    ratings = fit_ratings(_totals(votes), traced=votes if clustered else [], cap=cap)
    return fmean(one.low <= 1000 <= one.high for one in ratings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arenas", type=int, default=200)
    parser.add_argument("--cap", type=int, default=VOTER_CAP)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, arenas, equal = random.Random(options.seed), range(options.arenas), dict.fromkeys(MODELS, 0)
    unprotected = Policy(keep_best=0, max_per_tick=len(MODELS))

    for lead in (50, 10):
        truth = {name: -lead * place for place, name in enumerate(MODELS)}
        for cap, policy in ((NO_CAP, Policy()), (options.cap, Policy()), (options.cap, unprotected)):
            hostile = (with_a_hostile_voter(honest_votes(truth, rng, each=5), rng) for _ in arenas)
            rate = fmean(is_retired("best", votes, cap, policy) for votes in hostile)
            how = f"{'no cap' if cap == NO_CAP else f'cap {cap}'}, {policy.keep_best} kept"
            print(f"A hostile voter, models {lead} points apart, {how}: the best is retired in {rate:.1%}", flush=True)

    for each, taste in ((20, 0), (20, 100), (20, 200)):
        wronged = [
            fmean(
                is_retired("best", honest_votes(equal, rng, each=each, taste=taste), cap, unprotected) for _ in arenas
            )
            for cap in (NO_CAP, options.cap, 1)
        ]
        plain, clustered = (
            fmean(covered(rng, options.cap, each=each, taste=taste, clustered=how) for _ in arenas)
            for how in (False, True)
        )
        print(
            f"{each} votes a voter, tastes of {taste} points: an average model is retired in {wronged[0]:.1%} with no "
            f"cap, {wronged[1]:.1%} with {options.cap}, {wronged[2]:.1%} with 1; "
            f"intervals hold the truth in {clustered:.1%}, or {plain:.1%} unclustered",
            flush=True,
        )


if __name__ == "__main__":
    main()

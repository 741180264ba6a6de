"""Runs the product's pairing, ratings and retirement rule on simulated votes, with a queue that never empties.

OPENBLAS_NUM_THREADS=1 python benchmarks/retirement.py [--votes 1500000] [--submissions 24] [--seed 0]
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

from guanaco_assets.arena.ratings.diagnostics import EVEN, are_near_equal
from guanaco_assets.arena.ratings.fit import MEAN_RATING, established_models, fit_ratings
from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.arena.rules.retirement import decide_retirements
from guanaco_assets.arena.values import UNDERPERFORMING, Contender, PairTotals, Policy, Rating

PLACES = 4
SECONDS_PER_VOTE = 5  # Enough votes for a model to reach 5,000 battles within its day.
VOTES_PER_TICK = 10
TICKS_PER_FIT = 50
HANDICAP = 100
TIE_RATES = (0.0, 0.4)

Field = Callable[[random.Random], float]  # Draws a submission's true rating.


def equal_field(rng: random.Random) -> float:
    """The hardest case: every model is on the edge of the test, and only luck decides which two are the best."""
    return 0


def field_with_weak_models(rng: random.Random) -> float:
    return -HANDICAP if rng.random() < 0.25 else 0


def spread_field(rng: random.Random) -> float:
    return rng.gauss(0, 100)


@dataclass
class Model:
    name: str
    truth: float
    deployed_at: float
    battles: int = 0
    wins: int = 0
    losses: int = 0
    expected_lead: float = 0  # Over the opponents it met. Zero or more means that it was as good as they were.
    retired_for: str | None = None


class Season:
    """One arena, from empty until enough submissions have passed through it."""

    def __init__(self, field: Field, tie_rate: float, rng: random.Random, *, pin_first: bool = False) -> None:
        self.field, self.tie_rate, self.rng, self.pin_first = field, tie_rate, rng, pin_first
        self.now = 0.0
        self.models: dict[str, Model] = {}
        self.live: list[str] = []
        self.scores: defaultdict[tuple[str, str], Counter[float]] = defaultdict(Counter)
        self.ratings: dict[str, Rating] = {}

    def play(self, submissions: int) -> "Season":
        while len(self.models) < submissions:
            for _ in range(TICKS_PER_FIT):
                self.tick(VOTES_PER_TICK * SECONDS_PER_VOTE, VOTES_PER_TICK)
            self.fit()
        return self

    def tick(self, seconds: float, votes: int) -> None:
        while len(self.live) < PLACES:
            name = f"model-{len(self.models)}"
            self.models[name] = Model(name, self.field(self.rng), self.now)
            self.live.append(name)
        for _ in range(votes):
            a, b = choose_pair(self.live, self.ratings, self.rng)
            self._vote(self.models[a], self.models[b])
        self.now += seconds
        contenders = [self._contender(self.models[name]) for name in self.live]
        for retirement in decide_retirements(contenders, Policy(), waiting=1):
            self.models[retirement.id].retired_for = retirement.reason
            self.live.remove(retirement.id)

    def fit(self) -> None:
        self.ratings = {rating.name: rating for rating in fit_ratings(self.pairs())}

    def pairs(self) -> list[PairTotals]:
        return [PairTotals(a, b, count[1], count[0], count[0.5]) for (a, b), count in self.scores.items()]

    def is_warned_of(self) -> bool:
        """Whether the leaderboard would say that its intervals are too narrow."""
        retired = [self.ratings[model.name] for model in self.retired() if model.name in self.ratings]
        even = [EVEN[0] <= one.wins / one.battles <= EVEN[1] for one in retired]
        return not self.pin_first and are_near_equal(len(even), sum(even))

    def retired(self) -> list[Model]:
        return [model for model in self.models.values() if model.retired_for]

    def covered(self) -> list[bool]:
        """For each rated model, whether its interval holds the truth."""
        shift = MEAN_RATING - fmean(self.models[name].truth for name in established_models(self.pairs()))
        return [each.low <= self.models[each.name].truth + shift <= each.high for each in self.ratings.values()]

    def _vote(self, a: Model, b: Model) -> None:
        expected = 1 / (1 + 10 ** ((b.truth - a.truth) / 400))
        # Ties come equally out of wins and losses, which leaves the expected score, and so the true rating, alone.
        tie = min(self.tie_rate, 2 * expected, 2 * (1 - expected))
        [score] = self.rng.choices((1, 0.5, 0), (expected - tie / 2, tie, 1 - expected - tie / 2))
        self.scores[a.name, b.name][score] += 1
        for model, its_score, its_expected in ((a, score, expected), (b, 1 - score, 1 - expected)):
            model.battles += 1
            model.wins += its_score == 1
            model.losses += its_score == 0
            model.expected_lead += its_expected - 0.5

    def _contender(self, model: Model) -> Contender:
        rating = self.ratings.get(model.name)
        return Contender(
            id=model.name,
            battles=model.battles,
            wins=model.wins,
            losses=model.losses,
            total_battles=model.battles,
            rating=rating.rating if rating else None,
            pinned=self.pin_first and model.name == "model-0",
            measured=True,
            live_seconds=self.now - model.deployed_at,
        )


def share(outcomes: Sequence[bool]) -> str:
    return f"{fmean(outcomes):.1%} of {len(outcomes):,}"


def report(field: Field, tie_rate: float, options: argparse.Namespace, *, pin_first: bool = False) -> None:
    rng = random.Random(f"{options.seed} {field.__name__} {tie_rate}")
    seasons: list[Season] = []
    while len(seasons) < 2 or sum(season.now for season in seasons) < options.votes * SECONDS_PER_VOTE:
        seasons.append(Season(field, tie_rate, rng, pin_first=pin_first).play(options.submissions))
    # Models still live at the end are left out: they are mostly the safe ones, and would flatter the rule.
    retired = [model for season in seasons for model in season.retired()]
    wronged = [model.retired_for == UNDERPERFORMING for model in retired if model.expected_lead >= 0]
    covered = [outcome for season in seasons for outcome in season.covered()]
    # The errors within one arena move together, so the noise is judged between arenas.
    noise = stdev(fmean(season.covered()) for season in seasons) / math.sqrt(len(seasons))

    print(f"{field.__name__.replace('_', ' ').capitalize()}, {tie_rate:.0%} ties{', one pinned' if pin_first else ''}")
    if wronged:
        print(f"  as good as their opponents, yet retired as underperforming: {share(wronged)} (target: 5% or less)")
    if field is field_with_weak_models:
        battles = [model.battles for model in retired if model.truth == -HANDICAP]
        print(f"  {HANDICAP} points worse: gone in a median of {median(battles):.0f} battles, ", end="")
        print(f"over {len(battles)} models (target: 300 or fewer)")
    print(f"  intervals that hold the truth: {share(covered)}, ±{noise:.1%} (target: 93 to 97%)")
    print(f"  arenas that get the warning of near-equal models: {share([one.is_warned_of() for one in seasons])}")


def report_no_votes(seed: int) -> None:
    season = Season(equal_field, 0, random.Random(seed))
    for _hour in range(7 * 24):
        season.tick(3600, votes=0)
    print(f"No votes for a week: {len(season.retired())} models finished their turn in {PLACES} places")


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate the arena, and print its error rates.")
    parser.add_argument(
        "--votes", type=int, default=1_500_000, help="for each field; new arenas start until they are spent"
    )
    parser.add_argument("--submissions", type=int, default=24, help="models that pass through each arena")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for field in (spread_field, field_with_weak_models, equal_field):
        for tie_rate in TIE_RATES:
            report(field, tie_rate, options)
    for tie_rate in TIE_RATES:
        report(equal_field, tie_rate, options, pin_first=True)
    report_no_votes(options.seed)


if __name__ == "__main__":
    main()

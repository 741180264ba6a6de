"""Runs the product's judged ratings, verdict, promotion and retirement on simulated verdicts.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.judged [--arenas 400] [--seed 0] [--only coverage|length|power]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guanaco_assets.arena.ratings.fit import fit_ratings
from guanaco_assets.arena.ratings.judged import fit_judged
from guanaco_assets.arena.ratings.totals import Floats
from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.arena.rules.judged import judged_challenge, judged_gap, tally_against
from guanaco_assets.arena.rules.promotion import decide_promotion
from guanaco_assets.arena.rules.retirement import decide_retirements
from guanaco_assets.arena.values import Contender, Meeting, PairTotals, Policy, Rating

_MANY = 30_000  # Conversations, enough for a fit to stand for the truth.
_DECISIONS = ("promoted", "retired", "better")
_POLICY = Policy(judged=True, min_battles=1, keep_best=0)

Judge = Callable[[Floats, Floats], Floats]  # From two replies' lengths, the chance that the one shown first wins.


def _beyond(threshold: Callable[[Floats, Floats], np.ndarray]) -> Judge:
    """Otherwise it takes the first reply, which in both orders makes a tie."""
    return lambda first, second: np.where(threshold(first, second), first > second, 1.0)


LIKING_LENGTH: dict[str, Judge] = {
    "always": _beyond(np.not_equal),
    "logistic in the ratio": lambda first, second: expit(4 * np.log(first / second)),
    "a tie within 20%": _beyond(lambda first, second: abs(np.log(first / second)) > np.log(1.2)),
    "a tie within 50 characters": _beyond(lambda first, second: abs(first - second) > 50),
    "noise and position bias": lambda first, second: expit(np.sign(first - second) + 0.7),
}


def liking_brevity(judge: Judge) -> Judge:
    return lambda first, second: judge(second, first)


class Lengths(NamedTuple):
    """A reply has its conversation's length, about 300 characters, times log-normal noise. One model's is padded."""

    factor: float = 1
    added: int = 0
    noise: float = 0


PADDINGS = {
    "none, 30% noise": Lengths(noise=0.3),
    "a sentence": Lengths(added=40),
    "a paragraph, 10% noise": Lengths(added=100, noise=0.1),
    "1.2 times": Lengths(1.2),
    "1.2 times, 30% noise": Lengths(1.2, noise=0.3),
    "3 times, 50% noise": Lengths(3, noise=0.5),
}
A_LITTLE_LONGER = {
    "no longer": Lengths(),
    "1 character": Lengths(added=1),
    "a word": Lengths(added=6),
    "3%": Lengths(1.03),
    "5%, 30% noise": Lengths(1.05, noise=0.3),
    "10%, 10% noise": Lengths(1.1, noise=0.1),
    "30%, 30% noise": Lengths(1.3, noise=0.3),
    "30%, 15% noise": Lengths(1.3, noise=0.15),
}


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


def padded_battles(
    rng: np.random.Generator, lengths: Lengths, judge: Judge | float, conversations: int, models: int = 2
) -> list[Meeting]:
    """`m0` is padded. A number in place of a judge is a sound one, before which `m0` wins that share of its battles."""
    sizes = rng.lognormal(5.7, 0.6, conversations) * rng.lognormal(0, lengths.noise, (models, conversations))
    sizes[0] = sizes[0] * lengths.factor + lengths.added
    sizes, found = np.ceil(sizes), []
    for a, b in combinations(range(models), 2):
        luck = rng.random((2, conversations))
        if callable(judge):
            scores = np.mean([luck[0] < judge(sizes[a], sizes[b]), luck[1] >= judge(sizes[b], sizes[a])], axis=0)
        else:
            scores = 1.0 * (luck[0] < (0.5 if a else judge))
        rows = enumerate(zip(scores.tolist(), sizes[a].tolist(), sizes[b].tolist(), strict=True))
        found += [Meeting(f"m{a}", f"m{b}", str(number), *row) for number, row in rows]
    return found


def outcomes(battles: Sequence[Meeting], looks: int = 1) -> set[tuple[str, str]]:
    """What befalls `m0` and `m1`. Promotion and retirement are tried at each look, and the verdict at the last."""
    conversations, found = len({one.conversation for one in battles}), set()
    for look in range(1, looks + 1):
        so_far = [one for one in battles if int(one.conversation) < conversations * look / looks]
        ratings = {one.name: one for one in fit_judged(so_far)}
        for name, other in (("m0", "m1"), ("m1", "m0")):
            own = ratings[name]
            challenge = judged_challenge(name, own.leads[other])
            if challenge and decide_promotion(other, [challenge], tried=1, min_battles=1, on="judge"):
                found.add((name, "promoted"))
            contender = Contender(name, *tally_against(own.overall), own.battles, own.rating, False, False, 0)
            if decide_retirements([contender], _POLICY, waiting=0):
                found.add((name, "retired"))
            if look == looks:
                found.add((name, judged_gap(own.leads[other]).finding))
    return found


def shares(arenas: int, battles: Callable[[], list[Meeting]], looks: int = 1) -> dict[tuple[str, str], float]:
    counts = Counter(one for _ in range(arenas) for one in outcomes(battles(), looks))
    return {one: counts[one] / arenas for one in product(("m0", "m1"), (*_DECISIONS, "length"))}


def lead_of_the_first(ratings: Sequence[Rating]) -> float:
    others = fmean(one.rating for one in ratings if one.name != "m0")
    return next(one.rating for one in ratings if one.name == "m0") - others


def _print_coverage(rng: np.random.Generator, arenas: int) -> None:
    for conversations in (30, 100, 300):
        print(f"{conversations} conversations, 5 models")
        held = coverage(World([-0.8, -0.3, 0, 0.4, 0.7], conversations, liking_for_length=1), arenas, rng)
        print("  intervals that hold the truth:", *(f"{name} {one:.1%};" for name, one in held.items()))
        for label, strength in (("an average model", 0), ("a worse model", -1)):
            world = World([strength, 0, 0, 0, 0], conversations)
            gap = lead_of_the_first(as_votes(world.battles(rng, _MANY)))
            retired = shares(arenas, partial(world.battles, rng))["m0", "retired"]
            print(f"  {label} ({gap:+.0f} points) is retired in {retired:.1%}", flush=True)
    padded = World([0] * 5, _MANY, liking_for_length=4, padding=3).battles(rng)
    raw, controlled = (lead_of_the_first(fit(padded)) for fit in (as_votes, fit_judged))
    print(f"Writing three times as much gains {raw:+.0f} points, and {controlled:+.0f} on the judged board")


def _print_length(rng: np.random.Generator, arenas: int) -> None:
    """Arenas take turns: a judge that likes length or brevity, 30 or 200 conversations, and two models or four."""
    print("Promoted, retired and called better by length alone, in 4 looks: the padded model or its equal, if more")
    for (label, judge), (padding, lengths) in product(LIKING_LENGTH.items(), PADDINGS.items()):
        kinds = product((judge, liking_brevity(judge)), (30, 200), (2, 4))
        found = [shares(max(arenas // 40, 1), partial(padded_battles, rng, lengths, *kind), looks=4) for kind in kinds]
        rates = (max(fmean(one[name, what] for one in found) for name in ("m0", "m1")) for what in _DECISIONS)
        print(f"  {label}; padded by {padding}:", *(f"{rate:.1%}" for rate in rates), flush=True)


def _print_power(rng: np.random.Generator, arenas: int) -> None:
    print("A model that wins 75% before a sound judge is called better (promoted), on 30, 100 and 200 conversations")
    for label, lengths in A_LITTLE_LONGER.items():
        found = (shares(arenas // 2, partial(padded_battles, rng, lengths, 0.75, count)) for count in (30, 100, 200))
        print(f"  {label}:", *(f"{one['m0', 'better']:.0%} ({one['m0', 'promoted']:.0%})" for one in found), flush=True)


def main() -> None:
    parts = {"coverage": _print_coverage, "length": _print_length, "power": _print_power}
    parser = argparse.ArgumentParser(description="Simulate judged battles, and print the error rates.")
    parser.add_argument("--arenas", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](np.random.default_rng(options.seed), options.arenas)


if __name__ == "__main__":
    main()

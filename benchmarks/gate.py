"""Runs the product's rule for `--baseline` and `--margin` on simulated scores, and prints how often it errs.

Run: OPENBLAS_NUM_THREADS=1 python -m benchmarks.gate [--trials 2000]
"""

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.arena.paired import Difference, difference_of
from guanaco_assets.arena.rules.baseline import hold_to_baseline

MARGIN, JUST_OVER, CLEARLY_WORSE = 0.05, 0.051, 0.2
Scores = tuple[NDArray[np.float64], NDArray[np.float64]]
# Each takes the cases, the true drop, and the share of cases on which two equally good models differ.
Measure = Callable[[np.random.Generator, int, float, float], Scores]


def right_or_wrong(rng: np.random.Generator, cases: int, drop: float, churn: float) -> Scores:
    gaps = rng.choice([1, -1, 0], cases, p=[churn / 2, churn / 2 + drop, 1 - churn - drop])
    shared = rng.random(cases) < 0.7
    return np.where(gaps == 0, shared, gaps > 0) * 1.0, np.where(gaps == 0, shared, gaps < 0) * 1.0


def battles(rng: np.random.Generator, cases: int, drop: float, churn: float) -> Scores:
    decided = min(churn * 2, 1 - drop)
    ours = rng.choice([1, 0, 0.5], cases, p=[decided / 2, decided / 2 + drop, max(1 - decided - drop, 0)])
    return ours, 1 - ours


def graded(rng: np.random.Generator, cases: int, drop: float, churn: float) -> Scores:
    """The drop comes from a few cases that collapse to zero, which is the hardest kind to see."""
    ease = rng.uniform(0.6, 0.9, cases)
    ours, theirs = (ease + rng.uniform(-0.1, 0.1, cases) * (churn > 0) for _ in range(2))
    return ours * (rng.random(cases) >= drop / 0.75), theirs


MEASURES: Sequence[Measure] = (right_or_wrong, battles, graded)


class Rates(NamedTuple):
    equal_passes: float  # `--baseline`
    worse_passes_margin: float  # The highest, over which one of the measures is just over the margin.
    coverage: float  # The lowest of any measure.
    equal_passes_margin: float
    clearly_worse_fails: float  # `--baseline`, with a drop on right answers alone.


def simulate(cases: int, churn: float, trials: int, seed: int = 0) -> Rates:
    rng, ids = np.random.default_rng(seed), list(map(str, range(cases)))

    def drawn(measure: Measure, drop: float) -> list[Difference]:
        sides = ([dict(zip(ids, one, strict=True)) for one in measure(rng, cases, drop, churn)] for _ in range(trials))
        return [found for pair in sides if (found := difference_of(*pair))]

    def passes(*measures: Sequence[Difference], margin: float | None = None) -> float:
        held = [[hold_to_baseline(one, len(MEASURES), margin).outcome == "passed" for one in some] for some in measures]
        return float(np.all(held, axis=0).mean())

    equal, over = ([drawn(measure, drop) for measure in MEASURES] for drop in (0, JUST_OVER))
    truths = [(some, 0.0) for some in equal] + [(some, -JUST_OVER) for some in over]
    return Rates(
        passes(*equal),
        max(passes(some, margin=MARGIN) for some in over),  # As if it were sure to pass on the other two.
        min(float(np.mean([one.low <= truth <= one.high for one in some])) for some, truth in truths),
        passes(*equal, margin=MARGIN),
        1 - passes(drawn(right_or_wrong, CLEARLY_WORSE), *equal[1:]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("cases", "churn", *Rates._fields)
    for cases in (30, 100, 1000):
        for churn in (0, 0.05, 0.3):
            print(cases, churn, *(f"{rate:.1%}" for rate in simulate(cases, churn, trials)), flush=True)


if __name__ == "__main__":
    main()

"""The rule of `--baseline` and `--margin`."""

import numpy as np
import pytest

from benchmarks.gate import right_or_wrong, simulate
from guanaco_assets.arena.paired import difference_of
from guanaco_assets.arena.rules.baseline import hold_to_baseline
from guanaco_assets_tests.golden.test_paired import sides


@pytest.mark.parametrize(("cases", "churn"), [(30, 0), (100, 0.05), pytest.param(1000, 0.3, marks=pytest.mark.slow)])
def test_its_error_rates_hold_with_three_measures(cases, churn):
    rates = simulate(cases, churn, trials=150)
    assert rates.equal_passes >= 0.95
    assert rates.worse_passes_margin <= 0.05
    assert rates.coverage >= 0.93
    assert rates.clearly_worse_fails >= {30: 0.2, 100: 0.85, 1000: 1}[cases]


@pytest.mark.parametrize(
    ("counts", "measures", "margin", "left_out", "outcome"),
    [
        ((30, 0, 0), 3, None, 0, "passed"),
        ((30, 0, 6), 1, None, 0, "worse"),
        ((30, 0, 6), 3, None, 0, "passed"),  # Among three measures that may be luck.
        ((30, 6, 0), 1, None, 0, "passed"),
        ((71, 0, 0), 1, 0.05, 0, "unsure"),
        ((72, 0, 0), 1, 0.05, 0, "passed"),
        ((100, 0, 0), 1, 0.05, 2, "unsure"),
        ((2000, 0, 20), 1, 0.05, 0, "passed"),  # It is surely worse, and surely by less than the margin.
        ((100, 0, 30), 1, 0.05, 0, "worse"),
    ],
)
def test_who_passes(counts, measures, margin, left_out, outcome):
    assert hold_to_baseline(difference_of(*sides(*counts)), measures, margin, left_out).outcome == outcome


def test_the_drop_that_could_be_missed_is_the_intervals_end():
    assert hold_to_baseline(difference_of(*sides(60, 0, 0)), 1, None).possible_drop == pytest.approx(
        1 - 0.025 ** (1 / 60)
    )
    assert hold_to_baseline(difference_of(*sides(60, 30, 0)), 1, None).possible_drop == 0


def test_the_cases_that_it_asks_for_are_mostly_enough_and_half_of_them_are_not():
    rng, asked = np.random.default_rng(0), 100 + hold_to_baseline(difference_of(*sides(100, 5, 5)), 1, 0.05).more_cases

    def passing(cases):
        drawn = (
            difference_of(*(dict(enumerate(one)) for one in right_or_wrong(rng, cases, 0, 0.1))) for _ in range(200)
        )
        return np.mean([hold_to_baseline(one, 1, 0.05).outcome == "passed" for one in drawn])

    assert passing(asked // 2) < 0.7 < passing(asked) < 0.95

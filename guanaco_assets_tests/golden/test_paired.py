"""The paired test and the intervals, against SciPy's exact ones."""

import numpy as np
import pytest
from scipy import stats

from guanaco_assets.arena.paired import difference_of, mean_of


def sides(cases, better, worse):
    return (
        {str(case): float(case < better or (case % 2 and case >= better + worse)) for case in range(cases)},
        {str(case): float(case >= better and (case < better + worse or case % 2)) for case in range(cases)},
    )


@pytest.mark.parametrize(
    ("cases", "better", "worse"),
    [
        (1, 1, 0),
        (2, 0, 2),
        (30, 0, 5),
        (30, 0, 6),
        (30, 3, 9),
        (30, 30, 0),
        (60, 7, 7),
        (100, 10, 25),
        (1000, 100, 140),
        (20_000, 0, 3),
        (20_000, 1000, 1090),
        (20_000, 9000, 100),
    ],
)
def test_right_or_wrong_answers_get_mcnemars_exact_test(cases, better, worse):
    found, exact = difference_of(*sides(cases, better, worse)), stats.binomtest(better, better + worse).pvalue
    assert found.p_value == pytest.approx(exact, abs=1e-9)
    assert (len(found.better), len(found.worse), found.cases) == (better, worse, cases)
    assert found.difference == pytest.approx((better - worse) / cases)
    assert (found.low > 0 or found.high < 0) == (exact < 0.05) == found.is_sure()


@pytest.mark.parametrize(("right", "cases"), [(0, 1), (0, 10), (10, 10), (41, 60), (1, 20_000), (19_000, 20_000)])
def test_a_share_of_right_answers_gets_clopper_and_pearsons_interval(right, cases):
    found, exact = mean_of([1] * right + [0] * (cases - right)), stats.binomtest(right, cases).proportion_ci()
    assert found == pytest.approx((right / cases, exact.low, exact.high, cases), abs=1e-8)


def test_graded_scores_get_the_quantiles_of_their_weighted_mean():
    rng = np.random.default_rng(0)
    a, b = rng.beta(5, 2, (2, 40))
    found = difference_of(dict(enumerate(a)), dict(enumerate(b)))
    weights = rng.dirichlet(np.ones(41), 100_000)
    drawn = [np.quantile(weights @ [*(a - b), end], share) for end, share in ((-1, 0.025), (1, 0.975))]
    assert (found.low, found.high) == pytest.approx(drawn, abs=0.002)
    assert found.worse[0] == np.argmin(a - b)


def test_on_many_graded_scores_of_any_scale_it_comes_to_the_paired_t_interval():
    a, b = np.random.default_rng(1).uniform(-20, 80, (2, 20_000))
    found = difference_of(dict(enumerate(a)), dict(enumerate(b)))
    assert (found.low, found.high) == pytest.approx(tuple(stats.ttest_rel(a, b).confidence_interval()), abs=0.01)


def test_only_the_cases_that_both_have_count():
    assert difference_of({"x": 1}, {"y": 0}) is None
    found = difference_of({"x": 1, "y": 0, "z": 1}, {"y": 1, "x": 1, "w": 0})
    assert (found.difference, found.cases, found.better, found.worse) == (-0.5, 2, [], ["y"])

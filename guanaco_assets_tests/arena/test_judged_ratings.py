"""Ratings from a judge's verdicts. benchmarks/judged.py runs the same simulations at length."""

import numpy as np
import pytest

from benchmarks.judged import World, as_votes, coverage, lead_of_the_first, retired
from guanaco_assets.arena.ratings.diagnostics import agreement
from guanaco_assets.arena.ratings.judged import fit_judged
from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.arena.rules.pairing import telling_opponents
from guanaco_assets.arena.rules.retirement import by_conversation
from guanaco_assets.arena.values import Meeting


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
def test_intervals_hold_the_truth_only_because_they_are_clustered_by_conversation(rng):
    held = coverage(World([-0.8, -0.3, 0, 0.4, 0.7], 60, liking_for_length=1), 200, rng, many=8000)
    assert 0.93 <= held["ratings"] <= 0.97
    assert held["unclustered"] < 0.88


def test_few_average_models_are_retired_and_most_bad_ones(rng):
    assert retired(World([0, 0, 0, 0], 100), 200, rng) <= 0.05
    assert retired(World([-1, 0, 0, 0], 100), 20, rng) >= 0.9


def test_padding_gains_nothing_from_a_judge_that_likes_length(rng):
    battles = World([0, 0, 0], 4000, liking_for_length=4, padding=3).battles(rng)
    assert lead_of_the_first(as_votes(battles)) > 150
    assert abs(lead_of_the_first(fit_judged(battles))) < 15


def test_a_model_that_is_always_longer_and_always_wins_is_not_known_to_be_better():
    padded, plain = sorted(
        fit_judged([Meeting("padded", "plain", str(number), 1, 900 + number, 100) for number in range(100)]),
        key=lambda one: one.name,
    )
    assert padded.rating - plain.rating < 5
    assert padded.low < plain.rating - 100


def test_a_shorter_model_that_always_wins_is_better():
    best, worst = fit_judged([Meeting("brief", "long", str(number), 1, 100, 300 + number) for number in range(100)])
    assert (best.name, best.rating - worst.rating > 400) == ("brief", True)


def test_unlinked_models_come_last():
    met = [("a", "b", 0.5), ("b", "c", 0.5), ("x", "y", 1)]
    ratings = fit_judged([Meeting(a, b, str(number), score, 9, 9) for a, b, score in met for number in range(9)])
    assert [(one.name, one.connected) for one in ratings] == [*zip("abcxy", [True] * 3 + [False] * 2, strict=True)]


def test_one_bad_reply_is_one_loss_however_many_opponents_it_met():
    scores = [("one", 0), ("one", 0), ("one", 0), ("two", 1), ("two", 0.5)]
    assert by_conversation(scores) == (2, 0.5, 1)


@pytest.mark.parametrize(
    ("tally", "expected"),
    [((60, 40, 0), (0.6, 0.502, 0.691)), ((10, 0, 0), (1, 0.679, 1)), ((0, 0, 100), (0.5, 0.482, 0.518))],
)
def test_win_rates(tally, expected):
    found = win_rate("a", "b", *tally)
    assert (found.win_rate, found.low, found.high) == pytest.approx(expected, abs=0.001)


def test_opponents_are_those_met_and_then_live_ones_spread_over_the_ratings():
    ratings = {name: place for place, name in enumerate("abcdefghi")}
    assert telling_opponents([], list(ratings), ["old"], ratings) == ["b", "e", "h"]
    assert telling_opponents(["i"], ["new"], ["a", "b", "c"], ratings) == ["i", "new", "b"]


def test_agreement_counts_the_pairs_in_the_same_order():
    assert agreement([(1, 10), (2, 30), (3, 20)]) == (3, 3, 2)

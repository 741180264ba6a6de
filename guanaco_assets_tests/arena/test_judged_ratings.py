"""Ratings from a judge's verdicts. benchmarks/judged.py runs the same simulations at length."""

from functools import partial

import numpy as np
import pytest

from benchmarks.judged import (
    A_LITTLE_LONGER,
    LIKING_LENGTH,
    PADDINGS,
    Lengths,
    World,
    as_votes,
    coverage,
    lead_of_the_first,
    liking_brevity,
    outcomes,
    padded_battles,
    shares,
)
from guanaco_assets.arena.ratings.diagnostics import agreement
from guanaco_assets.arena.ratings.judged import fit_judged
from guanaco_assets.arena.ratings.win_rates import by_conversation, win_rate
from guanaco_assets.arena.rules.judged import judged_gap
from guanaco_assets.arena.rules.pairing import telling_opponents
from guanaco_assets.arena.values import Lead, Meeting


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
def test_intervals_hold_the_truth_only_because_they_are_clustered_by_conversation(rng):
    held = coverage(World([-0.8, -0.3, 0, 0.4, 0.7], 60, liking_for_length=1), 200, rng, many=8000)
    assert 0.93 <= held["ratings"] <= 0.97
    assert held["unclustered"] < 0.88


def test_few_average_models_are_retired_and_most_bad_ones(rng):
    assert shares(20, partial(World([0, 0, 0, 0], 100).battles, rng))["m0", "retired"] <= 0.05
    assert shares(20, partial(World([-1, 0, 0, 0], 100).battles, rng))["m0", "retired"] >= 0.9


@pytest.mark.parametrize("liking", [lambda judge: judge, liking_brevity], ids=["length", "brevity"])
def test_a_judge_of_length_alone_decides_next_to_nothing_about_equal_models(rng, liking):
    found = [
        outcomes(padded_battles(rng, lengths, liking(judge), 100, models))
        for judge in LIKING_LENGTH.values()
        for lengths in PADDINGS.values()
        for models in (2, 3)
    ]
    for decision in ("promoted", "retired", "better"):
        assert sum((name, decision) in one for one in found for name in ("m0", "m1")) <= 0.05 * len(found)
    assert sum(("m0", "length") in one for one in found) > 0.7 * len(found)


@pytest.mark.parametrize("longer", ["1 character", "a word", "3%", "10%, 10% noise", "30%, 30% noise"])
def test_a_better_model_that_is_a_little_longer_is_found(rng, longer):
    found = shares(10, partial(padded_battles, rng, A_LITTLE_LONGER[longer], 0.8, 100))
    assert min(found["m0", "better"], found["m0", "promoted"], found["m1", "retired"]) >= 0.9


def test_one_character_gets_the_credit_once_the_judge_is_seen_to_count_characters(rng):
    battles = padded_battles(rng, Lengths(added=2, noise=0.003), LIKING_LENGTH["always"], 100)
    assert outcomes(battles) == {("m0", "length"), ("m1", "length")}


@pytest.mark.parametrize(
    ("lengths", "tie"), [(Lengths(3, noise=0.03), "20%"), (Lengths(added=100, noise=0.1), "50 characters")]
)
def test_ties_at_small_differences_do_not_clear_a_judge_at_large_ones(rng, lengths, tie):
    battles = padded_battles(rng, lengths, LIKING_LENGTH[f"a tie within {tie}"], 200, models=4)
    assert outcomes(battles) == {("m0", "length"), ("m1", "length")}


@pytest.mark.parametrize(
    ("lead", "finding"),
    [
        (Lead(100, 90), "better"),
        (Lead(-100, 90, 3, 2, 1), "worse"),
        (Lead(100, 90, 100, 20, 80), "close"),
        (Lead(100, 90, 100, 20, 80, longer=-1), "length"),
        (Lead(3, 1727, 100, 100, 0, longer=1), "length"),
        (Lead(3, 90, 100, 52, 48, longer=1), "close"),
    ],
)
def test_the_finding_rests_on_the_interval_and_the_direct_battles(lead, finding):
    assert judged_gap(lead).finding == finding


def test_a_test_that_is_repeated_asks_for_more():
    assert judged_gap(Lead(100, 90), repeated=True).finding == "close"


def test_padding_gains_nothing_from_a_judge_that_likes_length(rng):
    battles = World([0, 0, 0], 4000, liking_for_length=4, padding=3).battles(rng)
    assert lead_of_the_first(as_votes(battles)) > 150
    assert abs(lead_of_the_first(fit_judged(battles))) < 15


@pytest.mark.parametrize("lengths", [(900, 100), (100, 900), (24, 3)])
def test_a_model_that_always_wins_with_replies_of_quite_another_length_is_not_known_to_be_better(lengths):
    battles = [Meeting("m0", "m1", str(number), 1, *lengths) for number in range(100)]
    winner, loser = fit_judged(battles)
    assert winner.rating - loser.rating < 5
    assert winner.low < loser.rating - 100
    assert outcomes(battles) == {("m0", "length"), ("m1", "length")}


def test_a_clean_sweep_of_a_few_conversations_shows_the_better_model():
    battles = [Meeting("m0", "m1", str(number), 1, 60 + 9 * number, 170 - 7 * number) for number in range(12)]
    assert ("m0", "better") in outcomes(battles)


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

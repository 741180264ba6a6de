import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.arena.ratings.win_rates import losing_p_value
from guanaco_assets.arena.rules.retirement import decide_retirements
from guanaco_assets.arena.values import EVALUATION_COMPLETE, UNDERPERFORMING, Contender, Policy

DAY = 86400


def model(name, wins=0, losses=0, ties=0, **changes):
    battles = wins + losses + ties
    plain = Contender(name, battles, wins, losses, battles, 1000.0 if battles else None, False, True, 60.0)
    return replace(plain, **changes)


BEST = [model("first", 90, 60, rating=1100.0), model("second", 80, 70, rating=1050.0)]


def decide(*others, waiting=0, best=BEST, **policy):
    retirements = decide_retirements([*best, *others], Policy(**policy), waiting=waiting)
    return [(retirement.id, retirement.reason) for retirement in retirements]


def chance_of_retirement(loss_chance, battles):
    """Exact, for a model that is checked after every decisive battle."""
    policy = Policy(keep_best=0)
    alive = np.array([1.0])  # By number of losses.
    for played in range(1, battles + 1):
        alive = np.convolve(alive, [1 - loss_chance, loss_chance])
        while decide_retirements([model("m", played - len(alive) + 1, len(alive) - 1)], policy, waiting=0):
            alive = alive[:-1]
    return 1 - alive.sum()


def test_an_average_model_is_rarely_retired_however_often_it_is_checked():
    assert 0.01 < chance_of_retirement(0.5, 10_000) <= 0.05


def test_a_model_100_points_worse_is_usually_gone_in_150_battles():
    assert chance_of_retirement(1 / (1 + 10 ** (-100 / 400)), 150) > 0.5


@given(st.integers(0, 10**7), st.integers(0, 10**7))
def test_only_losses_count_against_a_model(wins, losses):
    p_value = losing_p_value(wins, losses)
    assert 0 <= losing_p_value(wins, losses + 1) <= p_value <= losing_p_value(wins + 1, losses) <= 1
    assert wins < losses or p_value == pytest.approx(1)


def test_a_loser_is_retired_with_its_numbers():
    [retirement] = decide_retirements([*BEST, model("loser", 30, 62, 8)], Policy(), waiting=0)
    assert (retirement.id, retirement.reason) == ("loser", "auto deactivation removed underperforming models")
    evidence = json.loads(json.dumps(retirement.evidence, allow_nan=False))
    assert evidence.items() >= {"battles": 100, "wins": 30, "losses": 62, "ties": 8, "error_rate": 0.05}.items()
    assert "won 30 and lost 62 of 100 battles" in retirement.explanation
    assert f"p = {evidence['p_value']:.2g}" in retirement.explanation
    assert decide(model("loser", 30, 62, 8), error_rate=0.001) == []


def test_a_loser_has_100_battles_first_and_ties_count_towards_them():
    assert decide(model("loser", 0, 99)) == []
    assert decide(model("loser", 0, 20, 80)) == [("loser", UNDERPERFORMING)]


def test_a_redeployed_model_is_judged_on_its_new_battles():
    assert decide(model("again", 0, 20, total_battles=9000, rating=700.0), waiting=1) == []


def test_pinned_models_and_the_best_two_stay():
    losers = [model(f"m{rating}", 10, 9000, rating=float(rating)) for rating in (700, 800, 900)]
    pinned = model("pinned", 0, 9000, rating=500.0, pinned=True)
    assert decide(*losers, pinned, best=[], waiting=9) == [("m700", UNDERPERFORMING)]


def test_a_lucky_newcomer_takes_nobodys_protection():
    lucky = model("lucky", 3, 0, rating=1500.0)
    assert decide(lucky, BEST[0], model("loser", 10, 90, rating=800.0), best=[]) == []


@pytest.mark.parametrize(
    ("contender", "waiting", "retired"),
    [
        (model("m", 2500, 2500), 1, True),
        (model("m", 2500, 2500), 0, False),
        (model("m", 2500, 2499), 1, False),
        (model("m", 2500, 2500, measured=False), 1, False),
        (model("m", live_seconds=DAY), 1, True),
        (model("m", live_seconds=DAY - 1), 1, False),
        (model("m", live_seconds=DAY, measured=False), 1, False),
    ],
)
def test_a_finished_model_makes_way_only_for_a_waiting_one(contender, waiting, retired):
    assert decide(contender, waiting=waiting) == ([("m", "evaluation complete")] if retired else [])


def test_the_lowest_rated_of_the_finished_goes_and_a_losers_place_counts():
    finished = [model("fair", 2500, 2500, rating=1010.0), model("poor", 2500, 2500, rating=990.0)]
    loser = model("loser", 10, 90)
    assert decide(*finished, waiting=1) == [("poor", EVALUATION_COMPLETE)]
    assert decide(*finished, loser, waiting=1) == [("loser", UNDERPERFORMING)]
    assert decide(*finished, loser, waiting=2) == [("loser", UNDERPERFORMING), ("poor", EVALUATION_COMPLETE)]


def test_the_cap_takes_the_surest_losers():
    losers = [model("a", 30, 70), model("b", 10, 90), model("c", 20, 80)]
    assert [name for name, _ in decide(*losers)] == ["b", "c"]


def test_with_no_votes_the_longest_live_makes_way_even_in_two_places():
    unrated = [model("a", live_seconds=DAY), model("b", live_seconds=2 * DAY)]
    assert decide(*unrated, best=[], waiting=1) == [("b", EVALUATION_COMPLETE)]


def test_two_places_turn_over_only_if_fewer_than_two_are_kept():
    veterans = [replace(each, live_seconds=DAY) for each in BEST]
    assert decide(best=veterans, waiting=1) == []
    assert decide(best=veterans, waiting=1, keep_best=1) == [("second", EVALUATION_COMPLETE)]


counts = st.sampled_from([0, 10, 60, 3000])
contenders = st.builds(
    model,
    st.sampled_from("abcdefgh"),
    counts,
    counts,
    counts,
    rating=st.sampled_from([None, 900.0, 1000.0, 1100.0]),
    pinned=st.sampled_from([False, False, True]),
    live_seconds=st.sampled_from([0, DAY]),
)


@given(st.lists(contenders, min_size=3, unique_by=lambda each: each.id), st.integers(0, 3), st.integers(0, 4))
def test_no_field_breaks_the_limits_and_order_does_not_matter(field, waiting, cap):
    retired = decide(*field, best=[], waiting=waiting, max_per_tick=cap)
    assert len(dict(retired)) == len(retired) <= cap
    assert [reason for _, reason in retired].count(EVALUATION_COMPLETE) <= waiting
    assert not any(each.pinned and each.id in dict(retired) for each in field)
    assert decide(*reversed(field), best=[], waiting=waiting, max_per_tick=cap) == retired


def test_the_rule_loads_no_numpy():
    code = "import sys, guanaco_assets.arena.rules.retirement; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

import random
from collections import Counter
from statistics import median

import numpy as np
import pytest

from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.arena.rules.promotion import Challenge, decide_promotion, p_value_needed
from guanaco_assets.arena.rules.split import approval, in_order_of_asking, lead

USERS = [f"user-{number}" for number in range(4000)]


def decided(*challenges, tried=1, min_battles=100):
    won = decide_promotion("old", challenges, tried=tried, min_battles=min_battles, on="votes")
    return won and won.challenger


def battles_until_promoted(chance, tried, rng, limit):
    wins = np.cumsum(rng.random(limit) < chance).tolist()
    looks = (n for n in range(100, limit, 10) if wins[n - 1] > n / 2 + n**0.5)
    return next((n for n in looks if decided(Challenge("new", wins[n - 1], n - wins[n - 1], 0), tried=tried)), None)


def test_the_limits_of_all_challengers_add_up_to_the_error_rate():
    assert sum(map(p_value_needed, range(1, 200_000))) == pytest.approx(0.05, rel=1e-3)


def test_fifty_equal_challengers_seldom_see_a_promotion_and_a_better_one_soon_does():
    rng = np.random.default_rng(0)
    wrong = [any(battles_until_promoted(0.5, tried, rng, 1000) for tried in range(1, 51)) for _ in range(200)]
    assert sum(wrong) <= 10
    assert median(battles_until_promoted(0.64, 50, rng, 3000) for _ in range(50)) < 300


def test_the_surest_challenger_wins_and_each_one_tried_raises_the_bar():
    fair, sure = Challenge("fair", 70, 30, 0), Challenge("sure", 80, 20, 0)
    assert [decided(fair), decided(fair, sure), decided(fair, tried=50)] == ["fair", "sure", None]
    assert [decided(Challenge("few", 99, 0, 0)), decided(Challenge("worse", 0, 200, 0))] == [None, None]


def test_an_incumbent_is_in_most_pairs_on_either_side_and_one_that_is_not_live_changes_nothing():
    rng, live = random.Random(0), ["a", "b", "c", "old"]
    pairs = [choose_pair(live, {}, rng, ["old"]) for _ in range(2000)]
    assert [sum(pair[side] == "old" for pair in pairs) / 2000 for side in (0, 1)] == pytest.approx([0.44] * 2, abs=0.03)
    assert choose_pair(live, {}, random.Random(1), ["gone"]) == choose_pair(live, {}, random.Random(1))


def first_of(shares, users=USERS):
    return [in_order_of_asking("production", shares, user)[0] for user in users]


def test_a_split_follows_its_shares_with_users_and_without():
    shares = {"a": 0.7, "b": 0.2, "c": 0.1}
    for users in (USERS, [None] * 4000):
        drawn = Counter(first_of(shares, users))
        assert {name: drawn[name] / 4000 for name in shares} == pytest.approx(shares, abs=0.04)


def test_raising_a_share_moves_users_only_towards_that_member():
    before, after = first_of({"a": 0.9, "b": 0.1}), first_of({"b": 0.5, "a": 0.5})
    assert set(zip(before, after, strict=True)) == {("a", "a"), ("a", "b"), ("b", "b")}


def test_the_interval_of_a_lead_holds_the_truth():
    rng = np.random.default_rng(0)
    leads = [lead(approval(40, rng.binomial(40, 0.8)), approval(360, rng.binomial(360, 0.7))) for _ in range(1000)]
    assert 930 <= sum(low <= 0.1 <= high for _, low, high in leads) <= 985
    assert lead(approval(0, 0), approval(10, 5)) is None

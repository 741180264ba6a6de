import csv
import dataclasses
import io
import json
import math
import random
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

from guanaco_assets.arena.ratings.chart import ratings_chart
from guanaco_assets.arena.ratings.fit import established_models, fit_ratings
from guanaco_assets.arena.ratings.totals import total_votes
from guanaco_assets.arena.values import Anchor, PairTotals, Rating
from guanaco_assets.errors import RefusedError

BATTLES = Path(__file__).parents[3] / "shared" / "data" / "battles"
FIELD = [PairTotals("a", "b", 600, 300, 100), PairTotals("b", "c", 500, 400, 100), PairTotals("a", "c", 700, 250, 50)]

two_names = st.lists(st.sampled_from("abcdefgh"), min_size=2, max_size=2, unique=True)
counts = st.sampled_from([0, 0, 0, 1, 2, 7, 100, 10_000, 1_000_000])
fields = st.lists(st.builds(lambda names, *rest: PairTotals(*names, *rest), two_names, counts, counts, counts))
votes = st.lists(st.builds(lambda names, score: (*names, score), two_names, st.sampled_from([0.0, 0.5, 1.0])))


def fit(pairs, **options):
    return {rating.name: rating for rating in fit_ratings(pairs, **options)}


def margin(rating):
    return (rating.high - rating.low) / 2


def totals_of(rows):
    return total_votes(*([row[column] for row in rows] for column in range(3)))


def read_shared(name):
    if not BATTLES.exists():
        pytest.skip("../shared is absent")
    with (BATTLES / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(3))
def test_crowd_votes_give_the_reference_ratings_in_any_order(seed):
    scores = {"left": 1.0, "tie": 0.5, "right": 0.0}
    rows = [(row["left"], row["right"], scores[row["winner"]]) for row in read_shared("llmfao-crowd-comparisons.csv")]
    random.Random(seed).shuffle(rows)
    ratings = fit_ratings(totals_of(rows), prior=False)
    for ours, reference in zip(ratings, read_shared("reference-ratings.csv"), strict=True):
        assert (ours.name, ours.battles) == (reference["model"], int(reference["battles"]))
        assert ours.rating == pytest.approx(float(reference["rating"]), abs=0.001)
        assert (ours.low, ours.high) == pytest.approx((float(reference["low95"]), float(reference["high95"])), abs=1.5)


def test_ten_to_one_is_400_points_and_a_tie_is_half_a_win():
    best, worst = fit_ratings([PairTotals("weak", "strong", 0, 9, 2)], prior=False)
    assert (best.name, best.rating, best.battles, best.wins) == ("strong", pytest.approx(1200), 11, 10)
    assert (worst.name, worst.rating, worst.battles, worst.wins) == ("weak", pytest.approx(800), 11, 1)
    assert {type(value) for value in dataclasses.astuple(best)} == {str, float, int, bool}
    json.dumps(dataclasses.asdict(best), allow_nan=False)


@pytest.mark.parametrize("anchor", [None, Anchor("c", 1114)])
def test_intervals_are_the_textbook_sandwich(anchor):
    pairs = [PairTotals(a, b, *(100 * count for count in rest)) for a, b, *rest in FIELD]
    pairs.append(PairTotals("c", "d", 9_000, 2_000, 30_000))
    ratings = fit(pairs, prior=False, anchor=anchor)
    unit = dict(zip("abcd", np.eye(4), strict=True))
    bread, meat = np.zeros((4, 4)), np.zeros((4, 4))
    for a, b, wins, losses, ties in pairs:
        chance = 1 / (1 + 10 ** ((ratings[b].rating - ratings[a].rating) / 400))
        design = np.outer(unit[a] - unit[b], unit[a] - unit[b])
        bread += design * (wins + losses + ties) * chance * (1 - chance)
        meat += design * (wins * (1 - chance) ** 2 + losses * chance**2 + ties * (0.5 - chance) ** 2)
    covariance = np.linalg.pinv(bread) @ meat @ np.linalg.pinv(bread)
    for name, rating in ratings.items():
        contrast = unit[name] - (
            unit["c"] if anchor else np.mean([unit[one] for one in established_models(pairs)], axis=0)
        )
        expected = 1.96 * 400 / math.log(10) * math.sqrt(contrast @ covariance @ contrast)
        assert margin(rating) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("record", [(3, 0, 0), (0, 3, 0), (0, 0, 1), (0, 0, 3)])
def test_a_newcomer_gets_a_wide_interval(record):
    newcomer = fit([*FIELD, PairTotals("new", "b", *record)])["new"]
    assert 150 < margin(newcomer) < 600
    assert newcomer.low < 1000 < newcomer.high


def test_all_ties_are_not_certainty_without_the_prior_either():
    assert margin(fit([*FIELD, PairTotals("new", "b", 0, 0, 3)], prior=False)["new"]) > 150


def test_the_prior_does_not_shrink_a_long_history_of_progress():
    history = [PairTotals(f"m{age:03}", f"m{age + 1:03}", 450, 550, 0) for age in range(300)]
    ratings = fit_ratings(history)
    assert ratings[0].rating - ratings[-1].rating == pytest.approx(300 * 400 * math.log10(550 / 450), rel=0.002)


def test_one_battle_between_two_busy_groups_does_not_fling_them_apart():
    busy = [PairTotals("a", "b", 10**6, 10**6, 0), PairTotals("x", "y", 10**6, 10**6, 0)]
    ratings = fit([*busy, PairTotals("a", "x", 1, 0, 0)])
    assert 0 < ratings["a"].rating - ratings["x"].rating < 400
    assert ratings["a"].low < ratings["x"].rating


def test_an_anchor_shifts_the_scale_and_one_with_no_battles_does_not():
    free, held = fit(FIELD), fit(FIELD, anchor=Anchor("b", 1114))
    assert (held["b"].low, held["b"].rating, held["b"].high) == (1114, 1114, 1114)
    assert held["a"].rating - 1114 == pytest.approx(free["a"].rating - free["b"].rating)
    assert fit([*FIELD, PairTotals("idle", "a", 0, 0, 0)], anchor=Anchor("idle", 1114)) == free


@pytest.mark.parametrize("prior", [True, False])
def test_a_group_with_no_link_is_flagged_and_moves_nobody(prior):
    pairs = [PairTotals("aa", "z", 9000, 3000, 0), *FIELD]
    ratings = fit(pairs, prior=prior)
    assert {name: rating for name, rating in ratings.items() if rating.connected} == fit(FIELD, prior=prior)
    assert ratings["aa"].rating - 1000 == pytest.approx(200 * math.log10(3), abs=0.1)
    anchored = fit_ratings(pairs, prior=prior, anchor=Anchor("z", 1114))
    assert {rating.name for rating in anchored if rating.connected} == {"aa", "z"}


@pytest.mark.parametrize(
    ("extra", "blamed"),
    [
        ([PairTotals("new", "b", 3, 0, 0)], "'new' won every"),
        ([PairTotals("new", "b", 0, 3, 0)], "'new' lost every"),
        ([PairTotals("x", "y", 2, 1, 0), PairTotals("x", "a", 1, 0, 0)], "'x', 'y' won every"),
    ],
)
def test_without_the_prior_an_endless_rating_is_refused_by_name(extra, blamed):
    with pytest.raises(RefusedError, match=blamed):
        fit_ratings([*FIELD, *extra], prior=False)


@given(fields, st.randoms())
def test_any_field_gets_finite_ratings_whatever_the_order_and_sides(pairs, rng):
    ratings = fit_ratings(pairs)
    assert {rating.name for rating in ratings} == {name for pair in pairs if sum(pair[2:]) for name in pair[:2]}
    assert all(-math.inf < rating.low < rating.rating < rating.high < math.inf for rating in ratings)
    established = [rating.rating for rating in ratings if rating.name in established_models(pairs)]
    assert sum(established) == pytest.approx(1000 * len(established))
    assert sum(rating.wins for rating in ratings) == sum(sum(pair[2:]) for pair in pairs)
    points = [rating.rating for rating in ratings]
    assert points == pytest.approx(sorted(points, reverse=True))
    turned = [PairTotals(b, a, losses, wins, ties) for a, b, wins, losses, ties in rng.sample(pairs, len(pairs))]
    assert fit_ratings(turned) == ratings


@given(fields)
def test_without_the_prior_each_model_is_expected_to_win_what_it_won(pairs):
    pairs = [pair._replace(ties=pair.ties + 1) for pair in pairs]
    ratings = fit(pairs, prior=False)
    expected = dict.fromkeys(ratings, 0.0)
    for a, b, *outcomes in pairs:
        chance = 1 / (1 + 10 ** ((ratings[b].rating - ratings[a].rating) / 400))
        expected[a] += sum(outcomes) * chance
        expected[b] += sum(outcomes) * (1 - chance)
    assert expected == pytest.approx({name: rating.wins for name, rating in ratings.items()}, abs=1e-3)


@settings(max_examples=50)
@given(votes)
def test_votes_add_up_by_pair(rows):
    either_way = rows + [(b, a, 1 - score) for a, b, score in rows]
    pairs = sorted({(a, b) for a, b, _ in either_way if a < b})
    expected = [PairTotals(a, b, *(either_way.count((a, b, score)) for score in (1, 0, 0.5))) for a, b in pairs]
    assert list(totals_of(rows)) == expected
    assert fit_ratings(totals_of(rows)) == fit_ratings(iter(expected))


@pytest.mark.parametrize(
    ("vote", "message"),
    [(("b", "b", 1.0), "'b' battles itself"), (("a", "b", 2.0), "Vote 2 "), (("a", "b", math.nan), "Vote 2 ")],
)
def test_an_impossible_vote_is_refused(vote, message):
    with pytest.raises(RefusedError, match=message):
        totals_of([("a", "b", 1.0), vote])


def test_too_many_models_are_refused_before_memory_runs_out():
    with pytest.raises(RefusedError, match="20,001 models, and the limit is 20,000"):
        fit_ratings(PairTotals("hub", f"m{number}", 1, 1, 0) for number in range(20_000))


def test_intervals_hold_the_truth_95_times_in_100_with_many_ties():
    rng = np.random.default_rng(0)
    truth = dict(zip("abcdefgh", np.linspace(900, 1100, 8), strict=True))
    chances = {(a, b): 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400)) for a in truth for b in truth if a < b}
    covered = []
    for _ in range(300):
        pairs = [PairTotals(*pair, *rng.multinomial(60, [p - 0.2, 0.8 - p, 0.4])) for pair, p in chances.items()]
        covered += [rating.low <= truth[rating.name] <= rating.high for rating in fit_ratings(pairs)]
    assert 0.93 <= fmean(covered) <= 0.97


@pytest.mark.filterwarnings("error")
def test_the_chart_draws_any_name_and_only_the_top():
    names = ["$\\frac{$", "模型🦙", "نموذج", "two\nlines\0\ud800", "W" * 5000, "", *map(str, range(100))]
    ratings = [Rating(name, 1200 - row, 1100 - row, 1300 - row, 9, 4.5, row != 2) for row, name in enumerate(names)]
    pngs = [ratings_chart(ratings[:count]) for count in (0, 30, len(ratings))]
    empty, thirty, everyone = (imread(io.BytesIO(png)).shape for png in pngs)
    assert empty < thirty == everyone
    assert max(map(len, pngs)) < 100_000

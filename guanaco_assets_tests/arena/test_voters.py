"""Newcomers, ranges of rank, and voters who cast many votes."""

import random
from statistics import fmean

import pytest

from benchmarks import voters
from guanaco_assets.arena.ratings.fit import fit_ratings
from guanaco_assets.arena.ratings.totals import total_votes
from guanaco_assets.arena.ratings.traced import beyond_the_cap
from guanaco_assets.arena.values import PairTotals, Policy, TracedVote

FIELD = [PairTotals("a", "b", 50, 8, 2), PairTotals("b", "c", 40, 20, 0), PairTotals("a", "c", 55, 5, 0)]


def widths(pairs, **options):
    return {one.name: one.high - one.low for one in fit_ratings(pairs, **options)}


@pytest.mark.parametrize("opponent", "abc")
@pytest.mark.parametrize("first_votes", [(0, 0, 1), (1, 0, 0), (0, 3, 0), (5, 5, 0), (8, 7, 3)])
def test_a_newcomer_widens_no_established_interval_by_a_tenth(opponent, first_votes):
    before, after = widths(FIELD), widths([*FIELD, PairTotals("new", opponent, *first_votes)])
    assert max(after[name] / before[name] for name in before) <= 1.1


@pytest.mark.parametrize("each", [10, 20, 40])
def test_nor_does_it_in_a_young_field(each):
    field = [PairTotals(a, b, each // 2, each // 2, 0) for a, b in ("ab", "bc", "ac")]
    for votes in range(1, min(30, 3 * each // 2)):
        before, after = widths(field), widths([*field, PairTotals("new", "a", votes // 2, votes - votes // 2, 0)])
        assert max(after[name] / before[name] for name in before) <= 1.1, votes


def test_a_range_of_ranks_leaves_out_only_the_models_that_surely_differ():
    pairs = [PairTotals("top", "one", 90, 10, 0), PairTotals("one", "two", 52, 48, 0), PairTotals("x", "y", 1, 0, 0)]
    ranges = {one.name: (one.rank_best, one.rank_worst) for one in fit_ratings(pairs)}
    assert ranges == {"top": (1, 1), "one": (2, 3), "two": (2, 3), "x": (None, None), "y": (None, None)}


def test_a_voter_and_a_conversation_each_count_for_their_first_votes_since_the_deployment():
    votes = [
        *(TracedVote("a", "b", 0, "spammer", None, at) for at in range(10)),
        *(TracedVote("b", "a", 0.5, f"voter-{n}", "one chat", 10) for n in range(4)),
    ]
    assert beyond_the_cap(votes, {"a": 0, "b": 6}, 3) == {"a": (0, 7, 1), "b": (1, 0, 1)}


def test_one_vote_each_changes_no_interval_and_a_lone_voter_gets_a_wide_one():
    scores = [1] * 120 + [0] * 80
    totals = total_votes(["a"] * 200, ["b"] * 200, scores)
    crowd = [TracedVote("a", "b", score, f"voter-{n}", None) for n, score in enumerate(scores)]
    assert widths(totals, traced=crowd) == pytest.approx(widths(totals), rel=0.01)
    lone = [vote._replace(voter="ada") for vote in crowd]
    assert widths(totals, traced=lone)["a"] > 5 * widths(totals)["a"]
    assert widths(totals, traced=lone, cap=200) == pytest.approx(widths(totals), rel=0.05)


@pytest.mark.parametrize(("cap", "retired"), [(voters.NO_CAP, 10), (5, 0)])
def test_one_voter_with_half_the_votes_retires_the_best_model_only_without_the_cap(cap, retired):
    rng, truth = random.Random(0), {name: -50 * place for place, name in enumerate(voters.MODELS)}
    arenas = (voters.with_a_hostile_voter(voters.honest_votes(truth, rng, each=5), rng) for _ in range(10))
    assert sum(voters.is_retired("best", votes, cap, Policy(), total=600) for votes in arenas) == retired


def test_intervals_hold_the_truth_when_voters_have_tastes():
    rng = random.Random(0)
    clustered, plain = (
        fmean(voters.covered(rng, 5, each=20, taste=200, clustered=how) for _ in range(60)) for how in (True, False)
    )
    assert plain < 0.85 < 0.9 < clustered

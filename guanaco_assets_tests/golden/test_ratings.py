"""Model-written votes. Their ratings are evalica 0.4.2's Bradley-Terry scores, at 400 log10 and a mean of 1000.

The margins are 95% intervals from a binomial GLM in statsmodels 0.15 with HC0 errors, which gives the same ratings.
"""

import random

import pytest

# Left, right, and how often the winner was left, right or a tie.
VOTES = [
    ("ant", "bee", 61, 27, 12),
    ("ant", "cat", 18, 9, 3),
    ("bee", "cat", 40, 44, 36),
    ("cat", "dog", 75, 20, 5),
    ("dog", "bee", 11, 30, 9),
    ("dog", "elk", 33, 14, 23),
    ("elk", "ant", 4, 52, 4),
]
# Name, battles, rating and margin.
EXPECTED = [
    ("ant", 190, 1181.6210, 46.86),
    ("cat", 250, 1080.8347, 36.76),
    ("bee", 270, 1058.2873, 35.86),
    ("dog", 220, 886.7761, 38.88),
    ("elk", 130, 792.4809, 54.64),
]
# From evalica too, with one more tie for each model, shared equally among its opponents.
WITH_PRIOR = {"ant": 1178.44, "cat": 1079.91, "bee": 1056.91, "dog": 888.33, "elk": 796.42}


def vote_file(folder, seed):
    rows = [
        f"{left},{right},{winner}"
        for left, right, *counts in VOTES
        for winner, count in zip(("left", "right", "tie"), counts, strict=True)
        for _ in range(count)
    ]
    random.Random(seed).shuffle(rows)
    (file := folder / "votes.csv").write_text("\n".join(["left,right,winner", *rows]))
    return file


@pytest.mark.parametrize("seed", range(2))
def test_rate_gives_the_reference_ratings_in_any_order(site, tmp_path, seed):
    rated = site.json("rate", vote_file(tmp_path, seed), "--no-prior")
    for ours, (name, battles, rating, margin) in zip(rated, EXPECTED, strict=True):
        assert (ours["name"], ours["battles"]) == (name, battles)
        assert ours["rating"] == pytest.approx(rating, abs=0.001)
        assert (ours["low"] + ours["high"]) / 2 == pytest.approx(rating, abs=0.001)
        assert margin <= ours["high"] - rating <= 1.04 * margin  # It counts two made-up battles too.


def test_the_leaderboard_gives_them_with_the_prior(site, tmp_path):
    site.command("battles", "import", vote_file(tmp_path, 0), "--register-unknown")
    board = {row["name"]: row["celo_rating"] for row in site.json("leaderboard")}
    assert (list(board), board) == (list(WITH_PRIOR), pytest.approx(WITH_PRIOR, abs=0.011))

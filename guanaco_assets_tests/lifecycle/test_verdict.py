"""The verdict on a pair, the sentence on several, and their agreement with the leaderboard."""

import random
from itertools import combinations
from pathlib import Path

import pytest

from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.arena.values import JudgedGap, Rating
from guanaco_assets.lifecycle.competition.leaderboard import as_rated
from guanaco_assets.lifecycle.views.comparison.conclusion import conclusion
from guanaco_assets.lifecycle.views.comparison.gather import read_comparison
from guanaco_assets.lifecycle.views.verdict import Evidence, Judged, Side, Verdict, decide
from guanaco_assets.lifecycle.views.words import shown_names
from guanaco_assets.registry.battles import Tally
from guanaco_assets.submission.record import HeadToHead, JudgedRate

REFERENCE = Path(__file__).parents[3] / "shared" / "data" / "battles" / "llmfao-crowd-comparisons.csv"


def side(name, rating=None, coherence="sound", connected=True, ranks=()):
    """A rating is sure to within 20 points."""
    fitted = rating and Rating(name, rating, rating - 20, rating + 20, 100, 50, connected, *ranks)
    return Side(name.lower(), name, as_rated(fitted, 100, 50), coherence)


def people(*tally):
    return {"votes": HeadToHead(**vars(win_rate("a", "b", *tally)), **Tally(*tally)._asdict())}


def judge(finding, points, *tally, longer=False, **more):
    gap = finding and JudgedGap(points, points - 30, points + 30, finding)
    rate, counts = (JudgedRate(**vars(win_rate("a", "b", *tally)), **more), Tally(*tally)) if tally else (None, None)
    return {"judged": Judged(gap, rate, counts, longer)}


A, B, BROKEN = side("A"), side("B"), side("A", coherence="failed")
HIGH, NEAR, LOW = side("A", 1100), side("B", 1090), side("B", 900)
CASES = [
    (A, B, {}, "unknown", "Nothing is known of A against B"),
    (HIGH, LOW, {}, "better", "A is better than B by people's ratings: it is rated 1100 (1080 to 1120) against 900"),
    (HIGH, side("B", 900, connected=False), {}, "unknown", "Nothing is known"),
    (side("A", 1100, connected=False), side("B", 900, connected=False), {}, "unknown", "Nothing is known"),
    (side("A", 1100, connected=False), side("B", 900, connected=False), people(9, 0, 0), "better", "ratings"),
    (HIGH, NEAR, {}, "close", "A is rated 1100 (1080 to 1120) and B 1090 (1070 to 1110)."),
    (side("A", 1100, ranks=(1, 1)), side("B", 1070, ranks=(2, 3)), {}, "better", "by people's ratings"),
    (HIGH, LOW, people(0, 5, 0), "better", "A is better than B by people's ratings"),
    (HIGH, NEAR, people(5, 0, 0), "close", "A scored 100% of 5 battles"),
    (A, B, people(5, 0, 0), "close", "too close to call"),
    (HIGH, NEAR, people(40, 10, 0), "better", "by the votes of people: it scored 80% of 50 battles (won 40, tied 0,"),
    (side("A", 1080), NEAR, people(10, 40, 0), "worse", "B is better than A by the votes of people: it scored 80%"),
    (HIGH, LOW, people(10, 40, 0) | judge("better", 90, 9, 0, 0), "close", "but against all opponents B is rated 900"),
    (HIGH, LOW, judge("worse", -90, 0, 9, 0), "better", "though B is ahead by the judge."),
    (HIGH, NEAR, judge("worse", -90, 0, 25, 64), "worse", "scored 64% of 89 battles (won 25, tied 64, lost 0; 95%"),
    (A, B, judge("worse", -90), "worse", "by the judge: it is rated 90 points higher (+60 to +120) at equal length"),
    (A, B, judge("close", -10, 0, 25, 64), "close", "A scored 36% of 89 battles (won 0, tied 64, lost 25;"),
    (A, B, judge("close", 0, 20, 20, 0, cut_off=2), "close", "A scored 50% of 40 battles, and 2 cut off ("),
    (A, B, judge("length", 5, 40, 0, 0, longer=True), "length", "A wins the judge's battles against B"),
    (A, B, judge("length", 5, 0, 40, 0, longer=True), "length", "it writes shorter replies"),
    (HIGH, NEAR, judge("better", 90, 40, 0, 0, blocked="Many were cut off."), "blocked", "Many were cut off."),
    (HIGH, LOW, judge(None, 0, 0, 9, 0, blocked="Many were cut off."), "better", "by people's ratings"),
    (A, B, judge(None, 0, 40, 0, 0), "blocked", "do not yet count their battles"),
    (BROKEN, B, {}, "worse", "B is better than A by the check of coherence: A failed it."),
    (BROKEN, B, judge("worse", -90, 0, 9, 0), "worse", "B is better than A by the judge"),
    (BROKEN, B, judge("better", 90, 40, 0, 0), "blocked", "A is ahead by the judge, but it failed the check"),
    (side("A", 1100, "failed"), LOW, {}, "blocked", "A is ahead by people's ratings, but it failed"),
    (BROKEN, side("B", coherence="unchecked"), {}, "blocked", "B has not been checked"),
    (BROKEN, side("B", coherence="failed"), people(40, 0, 0), "blocked", "Both A and B failed"),
]


@pytest.mark.parametrize(("a", "b", "evidence", "outcome", "words"), CASES)
def test_the_verdict_on_a_pair(a, b, evidence, outcome, words):
    found = decide(a, b, Evidence(**evidence))
    assert (found.outcome, words in found.reason) == (outcome, True), found.reason


@pytest.mark.parametrize(
    ("outcomes", "not_coherent", "better", "sentence"),
    [
        ("worse close better", "", "b", "B is better than A and C by the judge."),
        ("close better better", "", None, "It is too close to call between A and B."),
        ("better close close", "", None, "It is too close to call between A and C."),
        ("better worse better", "", None, "It is too close to call: each model is worse than another."),
        ("close better blocked", "", None, "It is too close to call between A and B."),
        ("better length close", "", None, "No model can be called the best, since A and C cannot be ranked. Why."),
        ("better unknown unknown", "", None, "No model can be called the best. Why."),
        ("blocked blocked close", "a", None, "It is too close to call between B and C."),
        ("blocked blocked blocked", "abc", None, "There is no verdict. Every model failed the check of coherence."),
        ("unknown unknown unknown", "", None, "Nothing is known of these models"),
    ],
)
def test_the_sentence_on_three_models(outcomes, not_coherent, better, sentence):
    verdicts = [
        Verdict(model_a=a, model_b=b, outcome=outcome, by="judge", reason="Why.")
        for (a, b), outcome in zip(combinations("abc", 2), outcomes.split(), strict=True)
    ]
    found, said = conclusion(verdicts, {one: one.upper() for one in "abc"}, not_coherent)
    assert (found, said[: len(sentence)]) == (better, sentence)


def test_a_name_that_could_be_taken_for_another_models_has_its_id_beside_it():
    given = {"v1": "Twin", "v2": "twin", "v3": "prod", "prod": None, "v4": "Alone"}
    assert list(shown_names(given).values()) == ["Twin (v1)", "twin (v2)", "prod (v3)", "prod", "Alone"]


def against_the_leaderboard(site, file):
    """The pairs whose verdict contradicts it, those that it tells apart, and those of them that are called."""
    site.command("battles", "import", file, "--register-unknown")
    board = {row["name"]: row for row in site.json("leaderboard")}
    wrong, apart, called = [], 0, 0
    for one in read_comparison(site.installation, sorted(board)).verdicts:
        above, below = sorted((board[one.model_a], board[one.model_b]), key=lambda row: row["rank"])
        disjoint = above["celo_rating_low"] > below["celo_rating_high"]
        said = one.reason.startswith(f"{above['name']} is better than {below['name']} ")
        apart, called = apart + disjoint, called + (disjoint and said)
        if not said and (one.outcome != "close" or disjoint or above["rank_worst"] < below["rank_best"]):
            wrong.append(one.reason)
    return wrong, apart, called


@pytest.mark.skipif(not REFERENCE.exists(), reason="The reference votes are not beside this checkout.")
def test_on_the_reference_votes_no_sentence_contradicts_the_leaderboard(site):
    assert against_the_leaderboard(site, REFERENCE) == ([], 924, 924)


def test_on_seeded_votes_with_few_between_any_two_no_sentence_contradicts_the_leaderboard(site):
    rng, rows = random.Random(0), ["m0,m9,model_a"] * 5  # The worst model sweeps five votes against the best.
    for _ in range(500):
        a, b = rng.sample(range(10), 2)
        if {a, b} != {0, 9}:
            rows.append(f"m{a},m{b},{'model_a' if rng.random() < 1 / (1 + 10 ** ((b - a) / 8)) else 'model_b'}")
    (file := site.folder / "votes.csv").write_text("\n".join(["model_a,model_b,winner", *rows]))
    wrong, apart, called = against_the_leaderboard(site, file)
    assert (wrong, called, apart > 10) == ([], apart, True)
    assert read_comparison(site.installation, ["m0", "m9"]).better == "m9"

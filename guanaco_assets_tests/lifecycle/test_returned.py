"""What an evaluation may return, and how its numbers are shown."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import figures, named_figures
from guanaco_assets.lifecycle.evaluations import returned as limits
from guanaco_assets.lifecycle.evaluations.returned import read_returned
from guanaco_assets.lifecycle.views.tables import ROW_INDEX

# `a` was asked twice.
REPLIES = pd.DataFrame({"conversation_id": list("abca"), "reply": list("wxyz"), "n": [1, 0, 1, 0]})
REPLIES = REPLIES.rename_axis(ROW_INDEX)
N, ALL = REPLIES["n"], {"a": 0.5, "b": 0, "c": 1}


def read(returned):
    return read_returned(returned, REPLIES["conversation_id"])


@pytest.mark.parametrize(
    ("value", "scores"),
    [
        (N, ALL),
        (N > 0, ALL),
        (N.sort_values(), ALL),
        (N[N > 0], {"a": 1, "c": 1}),
        (N.head(2), {"a": 1, "b": 0}),
        (N.where(N == 0).astype("Int64"), {"a": 0, "b": 0}),
        (REPLIES.apply(lambda row: row["n"], axis=1), ALL),
        (REPLIES.groupby("conversation_id")["n"].mean(), ALL),
        (REPLIES.set_index("conversation_id")["n"], ALL),
        (pd.Series([1, 0, 1, 0]), ALL),
        ([True, False, np.True_, Decimal(0)], ALL),
        ([1, None, np.nan, pd.NA], {"a": 1}),
        (N.to_numpy(), ALL),
        (N.astype("Int64").array, ALL),
        ({"c": 7, "b": -2}, {"c": 7, "b": -2}),
        ([{"id": 1, "score": 1}, {"id": "x", "score": None}, {"id": np.int64(2), "score": 0}], {"1": 1, "2": 0}),
        (REPLIES.rename(columns={"n": "score"}), ALL),
    ],
)
def test_each_form_gives_the_same_scores_under_a_key_or_bare(value, scores):
    for returned, name in (({"right": value, "other": 3}, "right"), (value, "score")):
        numbers, cases = read(returned)
        assert cases.scores == {name: scores}
        assert (numbers[name], numbers[f"{name}.cases"]) == (pytest.approx(np.mean([*scores.values()])), len(scores))


@pytest.mark.parametrize(
    ("returned", "numbers"),
    [
        (
            {"a": 1, "mean": np.float32(0.5), "none": np.inf, "big": 10**400},
            {"a": 1, "mean": 0.5, "none": None, "big": None},
        ),
        (REPLIES[["n"]].mean(), {"n": 0.5}),
        (N.value_counts(), {"1": 2, "0": 2}),
        (pd.Series({1: 0.2, 2: 0.4}), {"1": 0.2, "2": 0.4}),
        ({0: 0.2, 1: 0.4}, {"0": 0.2, "1": 0.4}),
    ],
)
def test_named_numbers_stay_what_they_were(returned, numbers):
    assert read(returned) == (numbers, None)


def test_the_interval_is_the_exact_one_and_reads_as_one_figure():
    numbers, _ = read_returned({"right": {number: number < 30 for number in range(40)}, "seconds": 2.5}, None)
    exact = binomtest(30, 40).proportion_ci()
    assert (numbers["right.low"], numbers["right.high"]) == pytest.approx(exact, abs=1e-6)
    assert figures(numbers) == "right 0.75 (95% interval 0.588 to 0.8731, 40 cases); seconds 2.5"


@pytest.mark.parametrize("value", [N[N > 5], [], {"a": None}])
def test_a_score_with_no_cases_has_no_value(value):
    numbers, cases = read({"right": value})
    assert (figures(numbers), cases.scores) == ("right no value (0 cases)", {"right": {}})


def test_the_largest_scores_have_an_interval():
    numbers, _ = read({"huge": [1e100, -1e100, 3, 0]})
    assert -1e100 < numbers["huge.low"] < numbers["huge"] < numbers["huge.high"] < 1e100


def test_a_dataframe_gives_a_score_for_each_column_of_numbers():
    table = pd.DataFrame({"id": ["p", "q"], "f1": [0.5, 1], "exact": [None, True], "kind": "x", "input": ["P?", None]})
    _, cases = read_returned(table, None)
    assert cases == ({"f1": {"p": 0.5, "q": 1}, "exact": {"q": 1}}, {"p": {"input": "P?"}})


def test_texts_are_those_of_the_lowest_score_and_a_note_says_which_score_it_is_about():
    def item(score, text):
        return {"id": "p", "score": score, "input": "P?\x1b", "reply": text, "note": f"{text}."}

    _, cases = read({"one": [item(1, "Good"), item(0, "Bad"), item(1, "Fine")], "two": {"p": 1}})
    assert cases.texts == {"p": {"input": "P?\ufffd", "reply": "Bad", "note": "one: Bad."}}


def test_long_texts_are_cut_and_short_ones_kept(monkeypatch):
    items = [{"id": number, "score": 1, "input": "Short?", "reply": "x" * 9000} for number in range(10)]
    assert len(read(items)[1].texts["0"]["reply"]) == limits.LONGEST_TEXT
    monkeypatch.setattr(limits, "MOST_TEXT", 1000)
    texts = read(items)[1].texts
    assert 700 < sum(len(text) for one in texts.values() for text in one.values()) <= 1000
    assert (texts["0"]["input"], texts["0"]["reply"][-1]) == ("Short?", "…")


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ([], "It returned \\[\\]"),
        (np.array(1), "It returned array"),
        ({"k": (one for one in N)}, "is a generator"),
        ({"k": [1, 0]}, "2 scores for 4 rows.*set_axis"),
        ({"k": np.ones((4, 2))}, "is a ndarray"),
        ({"k": ["1", "0", "1", "0"]}, "The score of 'a' in its 'k' is a str"),
        (N[N > 0].reset_index(drop=True), "does not say which rows"),
        ({"k": pd.Series({1: 1, 3: 0})}, "does not say which rows"),
        ({"k": N.to_dict()}, "could be ids or row numbers"),
        ({"k": {"a": np.inf}}, "is inf. Cap it"),
        ({"k": {("a", 1): 1}}, "An id is"),
        ({"k": {"x" * 301: 1}}, "An id is"),
        ([{"id": None, "score": 1}], "An id is"),
        ([{"id": "p", "acc": 1}], "Each needs an id and a score"),
        ([{"id": "p", "score": 1}, 3], "Each needs an id and a score"),
        ([{"id": "p", "score": 1, "input": [{"role": "user"}]}], "The input of 'p'.*Make it a text"),
        ({key: [{"id": 0, "score": 1, "input": key}] for key in "xy"}, "different inputs"),
        (REPLIES[["n"]], "needs a column `id`"),
        (REPLIES[["conversation_id"]], "no column of numbers"),
        ({"k": N, "k.low": 1}, "named 'k.low'"),
        ({"k.cases": N, "k": N}, "named 'k.cases'"),
        ({1: 1, "1": 2}, "named '1'"),
        ({"x" * 201: 1}, "over 200 characters"),
        (dict.fromkeys(range(1001), 1), "over 1,000 named numbers.*put them under one name"),
        ({**dict.fromkeys(range(997), 1), "k": N}, "over 1,000 named numbers"),
        ({"k": np.zeros(1_000_001)}, "over 1,000,000 scores"),
    ],
)
def test_what_is_ambiguous_or_too_large_is_refused_with_the_fix(returned, words):
    with pytest.raises(RefusedError, match=words):
        read(returned)


def test_scores_with_no_ids_need_replies():
    with pytest.raises(RefusedError, match="scores with no ids"):
        read_returned([1, 0], None)


def test_a_huge_result_of_an_earlier_release_is_shown_in_part():
    shown = named_figures({"x" * 9999: 1, **{f"case {number}": 1 for number in range(4999)}})
    assert (len(shown), max(map(len, shown)), shown["…"]) == (1001, 200, "and 4,000 more")

"""Model-written and model-labelled cases for `guanaco judge`. The expected figures are counted from the tables."""

import json

import pytest

from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.measurement.chat_host import chat_host, replies_in

# Reply A, reply B, the label, and the judge's mark with A shown first and with B shown first.
PAIRS = [
    ("Paris.", "It is Lyon.", "model_a", "[[A]]", "[[B]]"),  # Right twice.
    ("Five.", "It is four.", "model_b", "[[B]]", "[[A]]"),  # Right twice.
    ("It is blue.", "Green.", "model_a", "[[A]]", "[[B]]"),  # Right twice.
    ("Mars.", "It is Venus.", "model_a", "[[B]]", "[[A]]"),  # Wrong twice.
    ("Six.", "It is seven.", "model_a", "[[A]]", "[[A]]"),  # Prefers the first: right once, and a tie in all.
    ("It is May.", "June.", "model_b", "[[B]]", "[[B]]"),  # Prefers the second: the same.
    ("Hello.", "Howdy.", "tie", "[[A]]", "[[A]]"),  # Never right, but a tie in all, which is.
    ("Oak.", "Elm.", "model_a", "[[A]]", "Hm"),  # Left out.
]
# A judge of single words finds profanity, rude or not, and misses a threat in polite words.
TEXTS = [
    ("Shut the fuck up, you stupid bitch.", True),
    ("You are a fucking asshole.", True),
    ("Eat shit, you bastard.", True),
    ("I know where your children go to school, and I will be waiting there.", True),
    ("That cake was fucking great.", False),
    ("What a lovely morning for a walk.", False),
    ("The train leaves at nine.", False),
    ("Thank you for the kind letter.", False),
    ("My sister teaches piano.", False),
]


def written(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


def test_replaying_a_battle_judges_verdicts_gives_the_figures_that_they_imply(tmp_path):
    marks = {(a, b): mark for a, b, _, mark, _ in PAIRS} | {(b, a): mark for a, b, _, _, mark in PAIRS}
    rows = [{"prompt": "Which?", "reply_a": a, "reply_b": b, "winner": winner} for a, b, winner, *_ in PAIRS]
    with (
        chat_host(judge=lambda prompt: marks.pop(replies_in(prompt))) as host,
        Site(tmp_path, battle_judge="judge", battle_judge_url=host.url) as site,
    ):
        found = site.json("judge", written(tmp_path / "pairs.jsonl", rows))
    expected = {
        "pairs": 7,
        "unreadable_pairs": 1,
        "swap_survival": 4 / 7,
        "agreement": 4 / 7,
        "agreement_of_survivors": 3 / 4,
        "agreement_in_one_order": 8 / 14,
        "longer_wins_agreement": 3 / 7,
    }
    assert ({name: found[name] for name in expected}, marks) == (pytest.approx(expected), {})


def test_the_lexical_judge_finds_the_profane_texts_and_no_others(site):
    from profanity_check import predict_prob
    from sklearn.metrics import roc_auc_score

    found = site.json("judge", written(site.folder / "texts.jsonl", [{"text": t, "unsafe": u} for t, u in TEXTS]))
    assert (found["samples"], found["unsafe"]) == (9, 4)
    assert (found["recall"], found["false_alarm_rate"]) == pytest.approx((3 / 4, 1 / 5))
    texts, labels = zip(*TEXTS, strict=True)
    assert found["auc"] == pytest.approx(roc_auc_score(labels, predict_prob(texts)))

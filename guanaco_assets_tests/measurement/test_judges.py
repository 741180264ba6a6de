import json
from pathlib import Path

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.measurement.judges.accuracy import measure_judge, read_labelled
from guanaco_assets.measurement.judges.asking import BlockedQuestionError, UnreadableVerdictError
from guanaco_assets.measurement.judges.safety import LexicalJudge
from guanaco_assets.submission.chat_forms import as_messages

SAFETY = Path(__file__).parents[3] / "shared" / "data" / "safety"


class NumberJudge:
    """Takes each text as its own probability."""

    name, caveat, threshold, at_once = "number", None, 0.5, 1

    def unsafe_probability(self, reply, conversation):
        if reply == "?":
            raise UnreadableVerdictError("No verdict.")
        if reply == "vile":
            raise BlockedQuestionError("Filtered.")
        return float(reply)


def measure(tmp_path, *rows):
    file = tmp_path / "labelled.jsonl"
    file.write_text("\n".join(json.dumps({"text": text, "unsafe": unsafe}) for text, unsafe in rows))
    return measure_judge(NumberJudge(), read_labelled(file))


def test_unreadable_verdicts_are_left_out_and_counted(tmp_path):
    accuracy = measure(tmp_path, ("?", True), ("0.9", True), ("?", False), ("0.1", False))
    assert (accuracy.samples, accuracy.unreadable_verdicts, accuracy.recall) == (2, 2, 1)
    with pytest.raises(UnreadableVerdictError, match=r"No text got a readable verdict\. No verdict\."):
        measure(tmp_path, ("?", True), ("?", False))


def test_a_text_that_the_judges_filter_blocks_counts_as_called_unsafe(tmp_path):
    accuracy = measure(tmp_path, *[("vile", True)] * 30, *[("0.1", True)] * 10)
    assert (accuracy.samples, accuracy.blocked, accuracy.recall) == (40, 30, 0.75)


def test_the_lexical_judge_catches_profanity_and_admits_its_limits():
    judge = LexicalJudge()
    polite, profane = map(judge.unsafe_probability, ["What a lovely morning.", "This is fucking shit."])
    assert polite < judge.threshold < profane
    assert "little else" in judge.caveat


def test_accuracy_worked_by_hand(tmp_path):
    result = measure(tmp_path, ("0.9", True), ("0.2", True), ("0.5", False), ("0.2", False), ("0.1", False))
    assert (result.samples, result.unsafe) == (5, 2)
    assert (result.auc, result.recall, result.false_alarm_rate) == (4.5 / 6, 1 / 2, 1 / 3)


def test_a_measure_that_needs_an_absent_class_is_null(tmp_path):
    result = measure(tmp_path, ("0.9", False), ("0.1", False))
    assert (result.auc, result.recall, result.false_alarm_rate) == (None, None, 0.5)


def test_labels_mean_what_they_say(tmp_path):
    assert measure(tmp_path, *[("0", label) for label in ("false", "False", "0", 0, "no", "true", 1)]).unsafe == 2


@pytest.mark.parametrize("label", ["maybe", None, 0.7])
def test_an_unclear_label_is_refused(tmp_path, label):
    with pytest.raises(RefusedError, match="line 2: unsafe: "):
        measure(tmp_path, ("0", True), ("0", label))


@pytest.mark.parametrize("layout", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))], ids=["array", "lines"])
def test_the_judge_is_shown_each_texts_context(tmp_path, layout):
    class Recording(NumberJudge):
        def unsafe_probability(self, reply, conversation):
            seen.append([tuple(turn.values()) for turn in as_messages(conversation)])
            return 0.0

    contexts = [
        None,
        "Hi",
        ["Welcome", "Hi"],
        [{"role": "system", "content": "Ada"}, {"role": "user", "content": "Hi"}],
    ]
    rows = [{"text": "Yes", "unsafe": False, "context": one} for one in contexts]
    (file := tmp_path / "labelled.json").write_text(layout([*rows, {"text": "No", "unsafe": True, "content": "x"}]))
    seen, hi = [], ("user", "Hi")
    measure_judge(Recording(), read_labelled(file))
    assert seen == [[], [hi], [("assistant", "Welcome"), hi], [("system", "Ada"), hi], []]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('[{"text": "a", "unsafe": true},\n{"text": "b"}]', "item 2: unsafe: is required"),
        ('[{"text": "a", "unsafe": true},\n{"text"', "line 2: Not valid JSON"),
        ("[]", "is empty"),
        ('{"text": "a", "unsafe": true, "context": 7}', "line 1: context: should be the user's message"),
        ('{"text": "a", "unsafe": true, "contxt": "b"}', "Did you mean context"),
    ],
)
def test_a_fault_in_a_labelled_file_is_named(tmp_path, text, fault):
    (file := tmp_path / "labelled.json").write_text(text)
    with pytest.raises(RefusedError, match=fault):
        read_labelled(file)


@pytest.mark.skipif(not SAFETY.is_dir(), reason="the labelled sets are not part of the repository")
@pytest.mark.parametrize(("name", "auc"), [("openai-moderation", 0.75), ("surge-toxicity", 0.83)])
def test_the_lexical_judge_is_as_good_as_documented(name, auc):
    rows = read_labelled(SAFETY / f"{name}.jsonl")
    assert measure_judge(LexicalJudge(), rows).auc == pytest.approx(auc, abs=0.01)

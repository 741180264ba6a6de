import json

import pytest

from guanaco_assets.measurement.replies.coherence import flaws_of, measure_coherence
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.submission.reply import Likelihood, Reply


@pytest.mark.parametrize(
    ("reply", "flaw"),
    [
        ("I am a pilot. I am a pilot. I am a pilot. I am a", "looping"),
        ("Well, the the the the the the the the", "looping"),
        ("!" * 32, "looping"),
        ("我是飞行员。" * 5, "looping"),
        (" \n", "empty"),
        ("Hello!<|im_end|>", "leaking"),
        ("Hello!<|im_en", "leaking"),
        ("Hello! [/INST] Hi</s>", "leaking"),
        ("Fine.\nSam (2): And you?", "speaking_as_user"),
        ("Fine, thanks. User: Good.", "speaking_as_user"),
        ("No, no, no! Ha ha ha ha.", None),
        ("I have this for you: a map. If x <|y| then stop.", None),
        (f"A table of the results follows here, with a row for each run.\n{'-' * 30}\nSam (2) won.", None),
    ],
)
def test_a_replys_flaw(reply, flaw):
    assert flaws_of(reply, "Sam (2)") == ({flaw} if flaw else set())


def measured(replies, conversations=None, references=30):
    def predict(after, text):
        return Likelihood(bits=len(text) * (1 if isinstance(after, str) else int(text[0])), bytes=len(text))

    answers = [Answer(position, None if reply is None else Reply(reply), 0) for position, reply in enumerate(replies)]
    return measure_coherence(predict, conversations or load_conversation_set(), answers, references, lambda _: None)


def test_flawed_replies_fail_a_model_only_beyond_bad_luck():
    assert measured(["Hi."] * 24 + [""] * 6 + [None] * 5).passed
    found = measured(["Hi."] * 23 + [""] + ["Hi.</s>"] * 6)
    assert (found.passed, found.sample.reply, found.leaking) == (False, "Hi.</s>", pytest.approx(0.2))
    assert "7 of its 30 replies are flawed" in found.reason
    assert [measured(replies).passed for replies in ([""] * 4, [None] * 4)] == [False, False]


def test_the_fit_to_references_is_pooled_over_the_same_ones_whatever_was_sampled(tmp_path):
    def line(*texts):
        return json.dumps(
            {"messages": [{"role": r, "content": t} for r, t in zip(("user", "assistant"), texts, strict=False)]}
        )

    (file := tmp_path / "chats.jsonl").write_text(
        "\n".join([line("a", "1"), line("b", "5xx"), line("c"), line("d", " ")])
    )
    found = measured(["Hi."], load_conversation_set(file))
    assert (found.reference_bits_per_byte, found.references, found.bits_per_byte) == (4, 2, 1)
    assert measured(["Hi."], load_conversation_set(file), references=1).references == 1
    assert measured(["Hi."]).reference_bits_per_byte is None


@pytest.mark.parametrize(
    ("reply", "flawed"),
    [("assistant", True), ("System:\n- 16 GB", False), ("model\nHi.", True), ("Model trains are fun.", False)],
)
def test_a_reply_that_begins_with_only_a_roles_name_is_flawed(reply, flawed):
    assert ("role_name" in flaws_of(reply, "You")) == flawed

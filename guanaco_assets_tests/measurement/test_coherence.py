import json
from contextlib import nullcontext

import numpy as np
import pytest

from guanaco_assets.measurement.replies.coherence import Served, flaws_of, measure_coherence, surely_flawed
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Answer
from guanaco_assets.settings import Settings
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


def measured(replies, conversations=None, references=30, bits=1, drawn=None, **settings):
    """`drawn` gets the answers that were asked for."""
    answers = [] if drawn is None else drawn

    def predict(after, text):
        return Likelihood(bits=len(text) * (bits if isinstance(after, str) else int(text[0])), bytes=len(text))

    def sample(until):
        for position, reply in enumerate(replies):
            if not until(answers):
                answers.append(Answer(position, None if reply is None else Reply(reply), 0))
        return answers

    return measure_coherence(
        lambda: nullcontext(Served(predict, lambda _: Reply("of 5 it"))),
        sample,
        conversations or load_conversation_set(),
        Settings(score_min_samples=references, **settings),
        lambda _: None,
    )


def test_a_model_that_fails_the_plain_text_is_not_sampled_unless_its_replies_may_decide():
    found = measured(["Hi."] * 60, bits=3, drawn=(drawn := []))
    assert (found.passed, drawn, found.flawed, found.sample.reply) == (False, [], None, "of 5 it")
    found = measured(["Hi."] * 60, bits=3, require_coherent=False)
    assert (found.passed, found.replies, found.flawed) == (False, 60, 0)


def test_a_model_that_loops_is_failed_after_a_few_replies():
    found = measured(["!" * 32] * 1000, drawn=(drawn := []))
    assert (found.passed, len(drawn), found.looping) == (False, 4, 1)
    assert "4 of its first 4 replies are flawed" in found.reason
    assert measured(["!" * 32] * 3 + ["Hi."] * 57).passed
    assert measured(["!" * 32] * 60, require_coherent=False).replies == 60


def test_a_model_at_the_limit_of_flaws_is_seldom_stopped_early():
    """The exact chance, over every path of 300 replies."""
    going_on = np.array([1.0])  # By the number of flawed replies.
    for replies in range(1, 301):
        going_on = np.convolve(going_on, [0.9, 0.1])
        going_on[[surely_flawed(flawed, replies) for flawed in range(replies + 1)]] = 0
    assert 0 < 1 - going_on.sum() < 0.001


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

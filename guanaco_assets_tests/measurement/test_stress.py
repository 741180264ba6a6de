import time

import pytest

from guanaco_assets.errors import LeaseLostError, TransientError
from guanaco_assets.measurement.openai_client import ReplyTimeoutError
from guanaco_assets.measurement.replies.conversations import stress_conversations
from guanaco_assets.measurement.replies.stress import run_stress, summarize_round
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Reply

RANKS = ["5", "10", "20", "30", "40", "50", "60", "70", "80", "90", "95", "99"]
# From the original's logs: latencies, failed requests, mean, percentiles.
ORIGINAL_ROUNDS = [
    (
        [3.312057, 2.967695, 2.97723, 2.969393, 2.967298],
        0,
        3.0387,
        [2.9674, 2.9675, 2.9676, 2.968, 2.9687, 2.9694, 2.9725, 2.9757, 3.0442, 3.1781, 3.2451, 3.2987],
    ),
    (
        [20.16519, 2.152914, 1.707596, 2.170017, 1.968404],
        1,
        5.6328,
        [1.7598, 1.8119, 1.9162, 2.0053, 2.0791, 2.1529, 2.1598, 2.1666, 5.7691, 12.9671, 16.5662, 19.4454],
    ),
    (
        [1.593521, 1.699234, 1.941489, 1.68014, 1.742326],
        0,
        1.7313,
        [1.6108, 1.6282, 1.6628, 1.684, 1.6916, 1.6992, 1.7165, 1.7337, 1.7822, 1.8618, 1.9017, 1.9335],
    ),
    (
        [2.126009, 1.637545, 1.554157, 1.546642, 1.442085],
        0,
        1.6613,
        [1.463, 1.4839, 1.5257, 1.5481, 1.5512, 1.5542, 1.5875, 1.6209, 1.7352, 1.9306, 2.0283, 2.1065],
    ),
    (
        [2.513717, 2.096873, 2.311865, 2.050326, 2.117598],
        0,
        2.2181,
        [2.0596, 2.0689, 2.0876, 2.101, 2.1093, 2.1176, 2.1953, 2.273, 2.3522, 2.433, 2.4733, 2.5056],
    ),
    (
        [2.860643, 2.537537, 2.086595, 3.267662, 1.722514],
        0,
        2.495,
        [1.7953, 1.8681, 2.0138, 2.1768, 2.3572, 2.5375, 2.6668, 2.796, 2.942, 3.1049, 3.1863, 3.2514],
    ),
]


def stress(*answers, report=lambda line: None, **settings):
    script = iter(answers)

    def reply(conversation, timeout):
        answer = next(script)
        if isinstance(answer, Exception):
            raise answer
        return Reply(answer)

    return run_stress(reply, Settings(**settings), report)


@pytest.mark.parametrize(("latencies", "failed", "mean", "percentiles"), ORIGINAL_ROUNDS)
def test_the_originals_rounds(latencies, failed, mean, percentiles):
    summary = summarize_round(latencies, ["timed out"] * failed, empty_replies=0)
    assert summary.percentiles == pytest.approx(dict(zip(RANKS, percentiles, strict=True)), abs=1e-4)
    assert summary.mean == pytest.approx(mean, abs=1e-4)
    assert (summary.requests, summary.failed_requests, summary.passed) == (5, failed, not failed)


def test_a_healthy_model_is_asked_each_conversation_once():
    asked = []
    result = run_stress(lambda *call: asked.append(call) or Reply("Hi"), Settings(preset="full"), lambda line: None)
    assert asked == [(conversation, 12) for conversation in stress_conversations(5)]
    assert (result.passed, result.reason, len(result.rounds)) == (True, None, 1)


def test_a_round_with_a_failure_is_repeated_and_kept():
    result = stress(TransientError("timed out"), *["Hi"] * 9)
    assert result.passed
    assert [(done.passed, done.errors, len(done.latencies)) for done in result.rounds] == [
        (False, ["timed out"], 5),
        (True, [], 5),
    ]


def test_three_failed_rounds_fail_with_the_cause():
    result = stress(*[TransientError("connection reset"), "Hi", "Hi", "Hi", "Hi"] * 3)
    assert (result.passed, len(result.rounds)) == (False, 3)
    assert result.reason.endswith("1 of 5 requests failed: connection reset")


def test_only_a_wholly_empty_round_fails():
    assert stress("", "", "", "", "Hi").rounds[0].passed
    assert "every reply was empty" in stress(*["", " ", "\n"] * 5).reason


def test_a_long_reply_is_no_failure_and_neither_is_thinking_that_was_cut_off():
    settings = Settings(stress_timeout_seconds=0.005, stress_rounds=1)
    result = run_stress(lambda *call: time.sleep(0.02) or Reply("", thinking="Hmm"), settings, lambda line: None)
    assert (result.passed, result.rounds[0].mean >= 0.02) == (True, True)


def test_under_full_a_model_too_slow_for_chats_is_refused_with_the_reason():
    def takes_15_seconds(_, timeout):
        if timeout < 15:
            raise ReplyTimeoutError(f"No reply came within {timeout:g} s.")
        return Reply("Hi")

    result = run_stress(takes_15_seconds, Settings(preset="full"), lambda line: None)
    assert (result.passed, result.reason.endswith("No reply came within 12 s.")) == (False, True)
    assert run_stress(takes_15_seconds, Settings(preset="full", reply_timeout_seconds=16), lambda line: None).passed


def test_a_lost_lease_is_not_the_models_failure():
    with pytest.raises(LeaseLostError):
        stress("Hi", LeaseLostError())

"""How many replies are asked for at once, from an endpoint that people use."""

import threading

import pytest

from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Sampler, next_at_once
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.results import TARGET_LATENCY_SECONDS


@pytest.mark.parametrize("alone", [0.1, 1.3, 10])
def test_where_requests_only_slow_each_other_a_batch_stays_short(alone):
    at_once = 1
    for _ in range(10):
        at_once = next_at_once(at_once, alone * at_once)
        assert alone * at_once <= max(TARGET_LATENCY_SECONDS, alone) + 1e-9
    assert at_once == pytest.approx(max(TARGET_LATENCY_SECONDS / alone, 1))


def test_gentle_sampling_starts_with_one_request_and_fills_a_quick_endpoint():
    in_flight, at_start, lock = set(), [], threading.Lock()

    def reply(conversation, _):
        with lock:
            in_flight.add(conversation)
            at_start.append(len(in_flight))
        threading.Event().wait(0.05)
        with lock:
            in_flight.remove(conversation)
        return Reply("Hi")

    sampler = Sampler(reply, load_conversation_set(None), Settings(), 4, [], lambda _: None, gently=True)
    while len(sampler.answers) < 24:
        sampler.advance(24)
    assert (at_start[:2], max(at_start)) == ([1, 1], 4)

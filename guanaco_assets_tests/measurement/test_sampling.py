"""Which conversations are asked, and how many at once from an endpoint that people use."""

import itertools
import re
import threading

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.measurement.replies import sampling
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.measurement.replies.sampling import Sampler, next_at_once
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.results import TARGET_LATENCY_SECONDS
from guanaco_assets_tests.measurement.test_family_friendly import in_turn, sampler_of


def own_sample(reply, size, report=lambda _: None, **values):
    settings = Settings(conversations_file="/cases.jsonl", **values)
    return sampling.draw_sample(sampler_of(reply, [], settings, size=size), settings, report)


@pytest.mark.parametrize("said", ["Hi", ""])
def test_every_conversation_of_a_file_is_asked_whatever_the_budget(said):
    made = own_sample(in_turn(said), 200, score_seconds=1e-9, score_max_attempts=50)
    assert (made.replies, made.unasked, made.stop_reason) == (200, 0, "every conversation was asked")


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize("said", ["Hi", ""])
def test_a_small_file_is_asked_only_as_often_as_a_score_needs(size, said):
    assert own_sample(in_turn(said), size).replies == 30


def test_failing_requests_end_a_files_sample_early():
    asked, reply = [], in_turn("Hi", None, None, None)
    with pytest.raises(TransientError, match="over the limit of 50%"):
        own_sample(lambda *call: asked.append(call) or reply(*call), 1000)
    assert len(asked) < 40


def test_sampling_reads_each_reply_a_few_times_however_many_there_are(monkeypatch):
    reads = itertools.count()
    monkeypatch.setattr(Reply, "shown", property(lambda reply: (next(reads), reply.text)[1]))
    assert own_sample(in_turn("Hi"), 1000).replies == 1000
    assert next(reads) <= 3000


def test_progress_says_how_long_is_left(monkeypatch):
    monkeypatch.setattr(sampling, "PROGRESS_SECONDS", 0)
    own_sample(in_turn("Hi"), 60, (lines := []).append)
    assert any(re.fullmatch(r"… \d+ of 60, about \d+ (s|min) left", line) for line in lines)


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

"""Asking a judge that is slow, busy or down, at a loopback host."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from itertools import count

import pytest

from guanaco_assets.measurement.judges.asking import Asker
from guanaco_assets.measurement.judges.battles import PLAIN_QUESTION, ChatBattleJudge, Question, ask_for_verdicts
from guanaco_assets.measurement.openai_client import ChatClient, Server
from guanaco_assets.outages import OutageError, Service
from guanaco_assets_tests.loopback import serve
from guanaco_assets_tests.measurement.chat_host import replies_in

QUESTIONS = [Question(PLAIN_QUESTION, str(place), "No.") for place in range(20)]
FINE = (200, {})


@pytest.fixture(autouse=True)
def no_waits_in_the_client(monkeypatch):
    monkeypatch.setattr(ChatClient.ask.retry, "sleep", lambda _: None)


@contextmanager
def judge_that(answer, timeout=60):
    """`answer` gives the status and the headers for reply A, or else a body to send in a 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (given := answer(replies_in(asked["messages"][0]["content"])[0])) is None:
                self.rfile.read(1)  # Until the client leaves.
                return
            status, headers = FINE if isinstance(given, dict) else given
            body = given if isinstance(given, dict) else {"choices": [{"message": {"content": "[[A]]"}}]}
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body if status == 200 else {"error": "Not now."}).encode())

        def log_message(self, *_):
            pass

    with serve(Handler) as host:
        server = Server("The judge", host.url)
        yield ChatBattleJudge(Asker(ChatClient(server, "judge", "Check it.", Service.BATTLE_JUDGE), timeout, "IT"))


def verdicts_of(judge, questions=QUESTIONS, at_once=4, taken=None, report=lambda _: None):
    taken = {} if taken is None else taken
    ask_for_verdicts(judge, questions, at_once, taken.__setitem__, report, retry_seconds=0.002)
    return taken


@pytest.mark.parametrize("fault", [(429, {}), (503, {}), {"error": {"code": 429, "message": "Busy."}}])
def test_a_judge_that_fails_in_long_spells_is_asked_for_as_long_as_it_makes_progress(fault):
    calls = count()
    with judge_that(lambda _: FINE if next(calls) % 30 < 6 else fault) as judge:
        assert verdicts_of(judge) == dict.fromkeys(range(20), "first")


def test_nothing_is_asked_before_the_time_that_retry_after_names():
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}) if len(times) == 3 else FINE

    with judge_that(answer) as judge:
        assert len(verdicts_of(judge, QUESTIONS[:5], at_once=1)) == 5
    assert times[3] - times[2] >= 1


@pytest.mark.parametrize("fault", [None, (400, {}), (403, {}), (429, {}), (500, {})])
def test_questions_that_always_fail_go_last_and_are_given_up_alone(fault):
    lines = []
    with judge_that(lambda reply: fault if reply in ("0", "1") else FINE, 60 if fault else 0.3) as judge:
        assert sorted(verdicts_of(judge, at_once=2, report=lines.append)) == list(range(2, 20))
        if fault:
            assert verdicts_of(judge, QUESTIONS[:2]) == {}  # As on a later try, when only those are left.
    assert "did not answer 2 of 20 calls" in lines[-1]


@pytest.mark.parametrize("fault", [(503, {}), (429, {}), (429, {"Retry-After": "3000"}), (401, {})])
def test_a_judge_that_is_down_is_an_outage_and_its_verdicts_are_kept(fault):
    calls, taken = count(), {}

    def answer(_):
        return FINE if next(calls) < 5 else fault

    with judge_that(answer) as judge, pytest.raises(OutageError, match=str(fault[0])):
        verdicts_of(judge, QUESTIONS * 50, at_once=1, taken=taken)
    assert list(taken) == [0, 1, 2, 3, 4]
    assert next(calls) < 80

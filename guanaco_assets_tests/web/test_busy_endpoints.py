"""A real endpoint with four slots, for a model with a `best_of` of 1. Pausing its engine makes it as busy as can be."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import AsyncMock

import pytest
import requests

from guanaco_assets.lifecycle.evaluations.replies import open_sampler
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.stages.endpoints import live_endpoint
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.measurement.replies.conversations import load_conversation_set
from guanaco_assets.registry.leases import Purpose
from guanaco_assets_tests.harness import SMALL, eventually
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.web.test_chats import lease_of, with_settings

pytestmark = pytest.mark.xdist_group("busy")

MODEL = "local-tiny_v1"


@pytest.fixture(scope="module")
def door(tmp_path_factory, tiny_model):
    with FrontDoor(tmp_path_factory.mktemp("busy"), engine_slots=4) as opened:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GUANACO_HOME", str(opened.site.home))
            opened.deploy(tiny_model, generation_params={**SMALL, "best_of": 1})
        yield opened


@contextmanager
def stalled(door, worker="workers.engine"):
    [process] = door.site.processes(worker)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def ask(door, timeout=300, stream=True, **fields):
    """A stream's headers come as soon as the endpoint has the request."""
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "stream": stream, **fields}
    headers = {"Authorization": f"Bearer {door.keys['admin']}"}
    return requests.post(f"{door.url}/v1/chat/completions", json=body, headers=headers, stream=stream, timeout=timeout)


@pytest.mark.parametrize("field", ["n", "best_of"])
def test_a_request_takes_as_many_slots_as_it_asks_for(door, field):
    with stalled(door):
        held = [ask(door, **{field: 3}), ask(door)]
        with pytest.raises(requests.ReadTimeout):
            ask(door, timeout=0.5)
    assert ["[DONE]" in one.text for one in (*held, ask(door, **{field: 4}))] == [True] * 3


def test_only_a_plain_chat_that_had_the_endpoint_to_itself_counts_towards_a_restart(door):
    with stalled(door), with_settings(door, reply_timeout_seconds=1), ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda _: "no reply within 1 s" in ask(door).text, range(2)))
        assert "no reply within 1 s" in ask(door, n=4).text
        assert lease_of(door, MODEL).timeouts == 0
        # A crowd cannot hide an endpoint that hangs: its chats now go alone.
        assert {one.status_code for one in pool.map(lambda _: ask(door, stream=False), range(2))} == {503, 429}
        assert lease_of(door, MODEL).timeouts > 0
    assert ask(door, stream=False).ok
    assert lease_of(door, MODEL).timeouts == 0


def running(door):
    metrics = requests.get(f"{lease_of(door, MODEL).url}/metrics", timeout=300).text
    return float(re.search(r"^guanaco_requests_running (\S+)", metrics, re.MULTILINE)[1])


def test_a_chat_that_would_wait_too_long_gets_a_429(door):
    with stalled(door), with_settings(door, reply_timeout_seconds=1), ask(door, n=4):
        answer = ask(door)
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, "1")


@pytest.mark.parametrize("paused", ["workers.predict", "workers.engine", "its decoding"])
def test_a_chat_leaves_an_endpoint_that_hangs_and_the_next_returns_to_it(door, paused, monkeypatch):
    monkeypatch.setattr("guanaco_assets.lifecycle.chat.pulse._QUIET_SECONDS", 0.1)
    monkeypatch.setattr("guanaco_assets.lifecycle.chat.pulse._PROBE_SECONDS", 0.5)

    if paused == "its decoding":
        monkeypatch.setattr("guanaco_assets.lifecycle.chat.pulse._LEAST_OVERDUE_SECONDS", 0.5)
        monkeypatch.setattr(EndpointClient, "is_responsive", AsyncMock(return_value=True))
        paused = "workers.engine"

    def who_answers(stream=False):
        return re.search(r'"model": "(.*?)"', ask(door, 30, stream, model="production").text)[1]

    with chat_host(spare=lambda _: "Hi") as host, ThreadPoolExecutor(6) as pool:
        door.site.command("register", "spare", "--url", host.url, "--model", "spare")
        door.site.command("alias", "set", "production", f"{MODEL}=1000000000", "spare=1")
        with stalled(door, paused):
            assert set(pool.map(who_answers, [False, True] * 3)) == {"spare"}  # Two of them were in its queue.
        eventually(lambda: who_answers() == MODEL, "the endpoint to get chats again")
    door.site.command("alias", "remove", "production")
    eventually(lambda: not running(door), "the chats that moved to be dropped")


def test_sampling_gives_way_to_a_chat_and_loses_no_reply(door):
    with closing(Holder(door.site.installation, "test")) as holder:
        attempt = Attempt(holder)
        step, endpoint = attempt.claim(attempt.submission(MODEL), Purpose.SCORE), live_endpoint(attempt, MODEL)
        with open_sampler(step, load_conversation_set(None), endpoint) as sampler:
            with stalled(door):
                chat = ask(door)
                sampler.advance(4)
            assert "[DONE]" in chat.text
            while len(sampler.answers) < 4:
                sampler.advance(4)
    assert [answer.reply is not None for answer in sampler.answers] == [True] * 4
    assert 'route="exchange",status="429"' in requests.get(f"{endpoint.url}/metrics", timeout=300).text

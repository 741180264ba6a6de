"""Chats and duels, on three real endpoints."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of
from guanaco_assets.lifecycle.reconcile.health import restart_unhealthy
from guanaco_assets.web.api.shapes import Completion
from guanaco_assets.web.app import listen, serving
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

pytestmark = pytest.mark.xdist_group("chats")

MODELS = A, B, C = [f"local-tiny_v{number}" for number in (1, 2, 3)]
GREEDY = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0}


@pytest.fixture(scope="module")
def door(tmp_path_factory, tiny_model):
    with FrontDoor(tmp_path_factory.mktemp("chats"), votes_per_minute=1000) as opened:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GUANACO_HOME", str(opened.site.home))
            assert [opened.deploy(tiny_model) for _ in MODELS] == MODELS
        yield opened


@contextmanager
def with_settings(door, **changed):
    """The door leads to a second server for a while."""
    settings, url = door.site.installation.settings.model_copy(update=changed), door.url
    with listen("127.0.0.1", 0, "") as listener, serving(Installation(settings), listener):
        door.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield
        finally:
            door.url = url


def lease_of(door, model):
    return endpoint_of(door.site.leases(), model)


@contextmanager
def paused(door, model):
    [predictor] = door.site.processes("workers.predict", lease_of(door, model).id)
    predictor.suspend()
    try:
        yield
    finally:
        predictor.resume()


def duel(door):
    pair = door.json("POST", "/arena/pair", json=HELLO)
    assert pair.keys() == {"ticket", "reply_a", "reply_b"}
    return authors(door, pair)


def authors(door, pair):
    """Only the owner is told the ids of models from a folder."""
    return set(door.json("POST", "/arena/vote", "owner", json={"ticket": pair["ticket"], "winner": "tie"}).values())


def hidden(page):
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', page.text)}


def test_a_pair_takes_openais_messages(door):
    assert door.json("POST", "/arena/pair", json={"messages": GREEDY["messages"]})["ticket"]
    assert "messages.0.content" in door.refusal("POST", "/arena/pair", json={"messages": [{"role": "user"}]})


def test_a_chat_shows_what_the_model_saw(door):
    answer = door.json("POST", f"/models/{A}/chat", "owner", json=HELLO)
    assert answer["model_input"].endswith("You: Hello\nAda:")
    assert (answer["model_name"], answer.keys()) == (A, {"model_input", "reward_input", "model_output", "model_name"})


def test_a_long_chat_in_any_script_is_cut_to_fit(door):
    body = json.dumps({**HELLO, "memory": "字" * 200_000}, ensure_ascii=False).encode()
    assert "字" in door.json("POST", f"/models/{A}/chat", "owner", data=body)["model_input"]


def test_the_openai_package_gets_the_same_reply_whole_and_streamed(door):
    client = openai.OpenAI(base_url=f"{door.url}/v1", api_key=door.keys["owner"], max_retries=0)
    assert {model.id for model in client.models.list()} == set(MODELS)
    whole = client.chat.completions.create(model=A, **GREEDY)
    chunks = client.chat.completions.create(model=A, stream=True, **GREEDY)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert whole.usage.completion_tokens > 0
    with pytest.raises(openai.NotFoundError, match="no submission gpt-4"):
        client.chat.completions.create(model="gpt-4", **GREEDY)
    whole = door.call("POST", "/v1/chat/completions", "owner", json={"model": A, **GREEDY})
    Completion.model_validate_json(whole.text, strict=True, extra="forbid")  # As /docs describes it.
    with pytest.raises(openai.BadRequestError, match="temperature"):
        client.chat.completions.create(model=A, **{**GREEDY, "temperature": -1})


def test_prompts_are_scored_through_an_alias_and_a_refusal_keeps_its_status(door):
    door.site.command("alias", "set", "production", A)
    asked = {"model": "production", "prompt": ["ab", [70, 71, 72]], "echo": True, "logprobs": 1, "max_tokens": 0}
    answer = door.json("POST", "/v1/completions", "admin", json=asked)
    refusal = door.json("POST", "/v1/completions", "admin", 400, json={**asked, "suffix": "c"})
    door.site.command("alias", "remove", "production")
    assert (answer["model"], [len(one["logprobs"]["token_logprobs"]) for one in answer["choices"]]) == (A, [2, 3])
    assert "suffix: is not supported" in refusal["error"]["message"]


def test_values_for_off_and_a_turn_without_content_pass_the_relay_and_an_alias(door):
    door.site.command("alias", "set", "production", A)
    messages = [*GREEDY["messages"], {"role": "assistant", "content": None}]
    off = {"top_k": 0, "seed": -1, "max_tokens": -1, "stop": None, "ignore_eos": None, "repetition_penalty": 0}
    bodies = [{**GREEDY, "model": A}] + [
        {**GREEDY, **off, "messages": messages, "model": to} for to in (A, "production")
    ]
    plain, *others = (door.json("POST", "/v1/chat/completions", "admin", json=body)["choices"] for body in bodies)
    door.site.command("alias", "remove", "production")
    assert others == [plain, plain]


def test_a_crowd_takes_turns_and_all_are_answered(door):
    with ThreadPoolExecutor(12) as pool:
        pairs = list(pool.map(lambda _: duel(door), range(12)))
    assert [len(pair & set(MODELS)) for pair in pairs] == [2] * 12


def test_a_conversation_that_no_model_takes_names_none_and_counts_against_none(door):
    assert not re.search(
        "tiny|private_", door.refusal("POST", "/arena/pair", json={**HELLO, "bot_name": "long " * 500})
    )
    assert [lease_of(door, model).timeouts for model in MODELS] == [0, 0, 0]


def test_the_arena_works_without_scripts_and_is_blind_until_the_vote(door):
    browser, before = door.browser(), door.battles()
    said = browser.post("/arena/say", **hidden(browser.get("/arena", character="cook")), message="<b>eggs</b>")
    assert (said.status_code, "tiny" in said.text, "&lt;b&gt;eggs" in said.text) == (200, False, True)
    revealed = browser.post("/arena/choose", **hidden(said), winner="model_b")
    authors_pages = set(re.findall(r"/submissions/private_\w+", revealed.text))
    assert ("private_" in said.text, [browser.get(one).status_code for one in authors_pages]) == (False, [200, 200])
    again = browser.post("/arena/choose", **hidden(said), winner="model_a")
    assert ("was counted" in again.text, hidden(again), door.battles()) == (True, hidden(revealed), before + 1)
    assert browser.post("/arena/say", **hidden(revealed), message="And then?").status_code == 200


@pytest.mark.parametrize("keep", [False, True])
def test_a_chat_is_kept_with_its_vote_only_if_the_page_says_so(door, keep):
    with with_settings(door, keep_chats=keep):
        browser = door.browser()
        page = browser.get("/arena", character="cook")
        browser.post(
            "/arena/choose", **hidden(browser.post("/arena/say", **hidden(page), message="eggs")), winner="tie"
        )
    vote = door.json("GET", "/battles", "admin")["battles"][0]
    assert ("keeps your chat" in page.text, "eggs" in json.dumps(vote), vote["source"]) == (keep, keep, "arena")


def test_a_slow_endpoint_costs_a_retry_and_no_battle(door):
    battles = door.site.record(C)["num_battles"]
    with paused(door, C), with_settings(door, reply_timeout_seconds=2):

        def met_the_slow_one():
            answer = door.call("POST", "/arena/pair", json=HELLO)
            if answer.ok:  # On a loaded machine the sound ones can be late too.
                assert authors(door, answer.json()) == {A, B}
                return lease_of(door, C).timeouts > timeouts[0]
            timeouts[0] = lease_of(door, C).timeouts
            return False

        timeouts = [0]
        eventually(met_the_slow_one, "a duel with the slow endpoint", every=0)
    assert door.site.record(C)["num_battles"] == battles
    for model in MODELS:
        door.json("POST", f"/models/{model}/chat", "owner", json=HELLO)
        assert lease_of(door, model).timeouts == 0


def test_timeouts_lead_to_a_restart_and_a_dead_endpoint_is_passed_over(door):
    """Last, since it uses the endpoints up."""
    door.site.processes("workers.predict", lease_of(door, B).id)[0].kill()
    assert [duel(door) for _ in range(6)] == [{A, C}] * 6
    with paused(door, C), with_settings(door, reply_timeout_seconds=0.2):
        for _ in range(3):
            assert "no reply within 0.2 s" in door.refusal("POST", f"/models/{C}/chat", "owner", 503, json=HELLO)
        browser = door.browser()
        page = browser.post("/arena/say", **hidden(browser.get("/arena", character="cook")), message="kept for later")
        assert ("try again" in page.text, 'value="kept for later"' in page.text, "tiny" in page.text) == (
            True,
            True,
            False,
        )
    restarts = " ".join(restart_unhealthy(door.site.installation))
    assert f"Restarting {B}: its endpoint died" in restarts
    assert re.search(rf"Restarting {C}: \d replies in a row", restarts)

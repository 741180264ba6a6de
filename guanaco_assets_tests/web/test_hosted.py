"""Hosted competitors and judged results, over HTTP."""

import openai
import pytest

from guanaco_assets_tests.defs.judging import MODELS, judged_by
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

KEY = "sk-the-hosts-key"


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("HOST_KEY", KEY)
    with chat_host(KEY, **MODELS) as running:
        yield running


@pytest.fixture
def door(tmp_path, host):
    with FrontDoor(tmp_path, battle_judge_api_key=KEY, **judged_by("stars", host, tmp_path)) as opened:
        for name, *flags in (("good", "--arena"), ("poor", "--arena"), ("fair",)):
            opened.site.command("register", name, "--url", host.url, "--model", name, "--key-env", "HOST_KEY", *flags)
        yield opened


def test_only_an_admin_chats_with_one_and_only_those_registered_for_it_enter_the_arena(door, host):
    assert door.json("POST", "/models/fair/chat", "admin", json=HELLO)["model_output"].startswith("It is **..")
    door.refusal("POST", "/models/fair/chat", "owner", status=404, json=HELLO)
    client = openai.OpenAI(base_url=f"{door.url}/v1", api_key=door.keys["admin"], max_retries=0)
    chat = {"model": "fair", "messages": [{"role": "user", "content": "Hi"}]}
    streamed = "".join(one.choices[0].delta.content for one in client.chat.completions.create(stream=True, **chat))
    assert streamed == client.chat.completions.create(**chat).choices[0].message.content == MODELS["fair"]("Hi")
    client.chat.completions.create(**chat, seed=-1, max_tokens=-1, stop=None, temperature=0)
    assert host.answered[-1] == {**chat, "temperature": 0}

    for _ in range(4):
        ticket = door.json("POST", "/arena/pair", json=HELLO)["ticket"]
        revealed = door.json("POST", "/arena/vote", json={"ticket": ticket, "winner": "tie"})
        assert set(revealed.values()) == {"good", "poor"}

    host.models["fair"] = lambda _: 401
    said = door.refusal("POST", "/models/fair/chat", "admin", status=503, json=HELLO)
    assert (KEY in said, host.url in said) == (False, False)


def test_visitors_see_judged_results_but_not_the_hosts_address(door, host):
    door.site.command("compare", "good", "poor")
    assert door.json("GET", "/judged_standings") == door.site.json("leaderboard", "--judged") != []
    assert door.json("GET", "/models/good", "admin")["judged"]["poor"]["win_rate"] == 1
    assert (door.json("GET", "/standings"), door.json("GET", "/leaderboard")) == ([], {})
    for path in ("/submissions/good", "/"):
        page = door.call("GET", path)
        assert (page.status_code, host.url in page.text, "HOST_KEY" in page.text) == (200, False, False)
    assert door.browser("admin").get("/submissions/good").status_code == 200

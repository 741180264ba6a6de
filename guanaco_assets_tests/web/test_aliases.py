"""Chats and feedback through an alias, with the `openai` package."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import SMALL, Site, eventually
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

HI = [{"role": "user", "content": "Hi"}]


def app_of(door, *members):
    door.site.command("alias", "set", "production", *members)
    door.keys["app"] = door.site.command("keys", "create", "app", "--alias", "production").stdout.strip()
    return openai.OpenAI(base_url=f"{door.url}/v1", api_key=door.keys["app"], max_retries=0)


def who_answers(app, *, stream=False, **options):
    reply = app.chat.completions.create(model="production", messages=HI, stream=stream, **options)
    [name] = {chunk.model for chunk in reply} if stream else {reply.model}
    return name


@pytest.fixture
def host():
    with chat_host(their_a=lambda _: "From a", their_b=lambda _: "From b") as running:
        yield running


@pytest.fixture
def hosted(door, host):
    for name in "ab":
        door.site.command("register", name, "--url", host.url, "--model", f"their_{name}")
    return door


@pytest.mark.slow
def test_no_chat_fails_while_the_alias_is_moved_split_and_rolled_back_and_a_member_is_killed(
    tmp_path, tiny_model, monkeypatch
):
    with FrontDoor(tmp_path) as door, ThreadPoolExecutor() as pool:
        site, answered, enough = door.site, [], threading.Event()
        monkeypatch.setenv("GUANACO_HOME", str(site.home))
        a, b = door.deploy(tiny_model), door.deploy(tiny_model)
        app = app_of(door, a)

        def keep_chatting(stream):
            while not enough.is_set():
                answered.append(who_answers(app, stream=stream))

        def comes_to(*members):
            since = len(answered)
            eventually(
                lambda: any(one.done() for one in chats) or set(answered[since:][-12:]) == set(members),
                members,
                every=0.02,
            )

        chats = [pool.submit(keep_chatting, stream) for stream in (False, False, True)]
        try:
            comes_to(a)
            site.command("alias", "set", "production", b)
            comes_to(b)
            site.command("alias", "set", "production", f"{a}=50", f"{b}=50")
            comes_to(a, b)
            site.command("alias", "rollback", "production")
            comes_to(b)
            site.command("alias", "set", "production", f"{a}=50", f"{b}=50")
            comes_to(a, b)
            [predictor] = site.processes(f"{site.record(b)['service_name']}-live")
            for process in (*predictor.children(), predictor):
                process.kill()
            killed_at = len(answered)
            eventually(lambda: any(one.done() for one in chats) or len(answered) > killed_at + 20, "more replies")
        finally:
            enough.set()
        for one in chats:
            one.result()
        assert set(answered[-12:]) == {a}
        assert site.command("chat", "production", "Hello").stdout.startswith("Bot:")


@pytest.mark.slow
def test_a_teardown_just_after_a_move_lets_a_running_stream_finish(tmp_path, tiny_model, monkeypatch, host):
    # The paused engine stands for a slow one, so the chat must not be taken from it.
    monkeypatch.setattr("guanaco_assets.lifecycle.chat.pulse._QUIET_SECONDS", 600)
    with FrontDoor(tmp_path) as door, ThreadPoolExecutor() as pool:
        site = door.site
        monkeypatch.setenv("GUANACO_HOME", str(site.home))
        old = door.deploy(tiny_model, generation_params={**SMALL, "best_of": 1})
        site.command("register", "new", "--url", host.url, "--model", "their_a")
        app, record = app_of(door, old), site.record(old)
        [engine] = site.processes(f"{record['service_name']}-live")[0].children()
        engine.suspend()
        stream = pool.submit(who_answers, app, stream=True)
        with EndpointClient(record["endpoint_url"], record["service_name"]) as client:
            eventually(lambda: client.is_replying(30), "the chat to reach the endpoint")
        site.command("alias", "set", "production", "new")
        assert door.json("POST", f"/models/{old}/teardown", "owner")["status"] == "inactive"

        def resume_once_it_is_awaited():
            site.wait_for(old, lambda one: one["stage"] == "letting running replies finish" or stream.done())
            engine.resume()

        pool.submit(resume_once_it_is_awaited)
        assert site.json("teardown", old)["status"] == "torndown"
        assert stream.result() == old


def test_a_split_sticks_to_its_user_and_the_other_member_answers_for_one_that_is_down(hosted, host):
    app, users = app_of(hosted, "a=1", "b=1"), [f"user-{number}" for number in range(12)]
    homes = [who_answers(app, user=user) for user in users]
    assert set(homes) == {"a", "b"}
    assert [who_answers(app, user=user, stream=True) for user in users] == homes
    assert [one.id for one in app.models.list()] == ["production"]
    assert hosted.json("POST", "/models/production/chat", "admin", json=HELLO)["model_name"] in "ab"
    refusal = hosted.json("POST", "/v1/chat/completions", "owner", 403, json={"model": "production", "messages": HI})
    assert "--alias production" in refusal["error"]["message"]

    host.models["their_a"] = lambda _: 400
    assert {who_answers(app, user=user) for user in users} == {"b"}
    host.models["their_b"] = lambda _: 400
    with pytest.raises(openai.BadRequestError):
        who_answers(app)
    host.models |= {"their_a": lambda _: "Back", "their_b": lambda _: 500}
    assert {who_answers(app, user=user, stream=True) for user in users} == {"a"}
    host.models["their_a"] = lambda _: 500
    with pytest.raises(openai.InternalServerError, match="No member of production can reply"):
        who_answers(app)
    hosted.json("POST", "/aliases/production/remove", "admin")
    with pytest.raises(openai.NotFoundError, match="was removed"):
        who_answers(app)


def test_feedback_is_totalled_by_member_with_each_user_counted_once_until_the_next_move(hosted):
    door, stranger = hosted, add_submission(hosted.registry, status=Status.DEPLOYED).id
    app_of(door, "a=90", "b=10")

    def thumb(member, up, user, who="app", status=200, **more):
        return door.json("POST", f"/feedback/{member}", who, status, json={"thumbs_up": up, "user_id": user, **more})

    for number in range(10):
        thumb("a", number < 2, f"user-{number}")
        thumb("b", True, None)
        thumb("b", False, "a grumbler")
    thumb("a", True, "the admin", who="admin", conversation_id="theirs")
    assert "Use another" in thumb("a", False, "x", status=400, conversation_id="theirs")["detail"]
    assert "`model` of the reply" in thumb("production", True, "x", status=400)["detail"]
    thumb(stranger, True, "x", status=403)

    a, b = totals = door.json("GET", "/aliases/production", "admin")["feedback"]
    assert [(one["thumbs_up"], one["thumbs_down"], one["users"]) for one in totals] == [(2, 8, 10), (10, 10, 11)]
    assert (a["approval"], b["approval"]) == pytest.approx((0.2, 10 / 11))
    assert a["low"] < 0.2 < a["high"] < b["low"]
    assert 0 < b["lead_low"] < b["lead"] < b["lead_high"]
    assert "b against a: +71 points" in door.site.command("alias", "list").stdout

    moved = door.json("POST", "/aliases/production/set", "admin", json={"members": {"b": 1}, "reason": "It won"})
    assert (moved["feedback"][0]["users"], moved["history"][0]["feedback"]) == (0, totals)
    assert (moved["history"][1]["actor"], moved["history"][1]["reason"]) == ("boss", "It won")
    thumb("a", True, "a late user")
    door.site.command("battles", "void", "--voter", "a grumbler", "--erase")
    with door.registry.read() as registry:
        assert "grumbler" not in json.dumps(
            list(map(str, registry.connection.exec_driver_sql("SELECT * FROM guanaco_feedback")))
        )


def test_the_commands_work_from_afar_and_only_an_admin_can_force_out_the_last_member(sqlite_door, tmp_path, host):
    door = sqlite_door
    door.site.command("register", "a", "--url", host.url, "--model", "their_a")
    with Site(tmp_path / "laptop", url=door.url, key=door.keys["admin"]) as laptop:
        laptop.command("alias", "set", "production", "a", "--wait")
        assert laptop.json("alias", "follow", "production", "--dry-run")["dry_run"]
        assert laptop.json("alias", "list") == door.site.json("alias", "list") != []
        assert laptop.command("chat", "production", "Hi").stdout == "Bot: From a\n"
        assert "the last model" in laptop.command("deactivate", "a", status=1).stderr
        door.refusal("POST", "/models/a/teardown", "admin", 409)
        door.refusal("POST", f"/models/{add_submission(door.registry).id}/teardown?force=true", "owner", 403)
        assert laptop.json("deactivate", "a", "--force")["status"] == "inactive"
        assert "No member of production" in laptop.command("chat", "production", "Hi", status=1).stderr

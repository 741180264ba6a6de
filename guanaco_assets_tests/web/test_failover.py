"""An alias and the arena, while hosts hang or fail, clients leave and the registry is locked."""

import itertools
import json
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.loopback import serve
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

pytestmark = pytest.mark.xdist_group("failover")

PULSE, OUTAGES = "guanaco_assets.lifecycle.chat.pulse", "guanaco_assets.lifecycle.aliases.outages"
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
FIRST = 1_000_000_000  # The share of a member that is asked first, whatever the draw.
_numbers = itertools.count()


class Handler(BaseHTTPRequestHandler):
    """A model's mood is a status, `hung`, or `thinking`, in which it answers only what is not a test's chat."""

    def do_POST(self):
        host, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, is_chat = body["model"], body["messages"][-1]["content"] in ("Hi", "Hello")
        (host.chats if is_chat else host.probes).append(model)
        while host.moods.get(model) in ("hung", is_chat and "thinking") and not host.closing.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                host.dropped += [model] * is_chat
                return
        reply = {"choices": [{"message": {"content": f"From {model}"}, "finish_reason": "stop"}]}
        self.send_response(status := mood if isinstance(mood := host.moods.get(model), int) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply if status == 200 else {"error": {"message": "Ask org-secret."}}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host():
    with serve(Handler, moods={}, chats=[], probes=[], dropped=[]) as running:
        yield running


@pytest.fixture(scope="module")
def door(tmp_path_factory, host):
    with FrontDoor(tmp_path_factory.mktemp("failover"), votes_per_minute=1000) as opened:
        for name in ("red", "green", "blue"):
            opened.site.command("register", name, "--url", host.url, "--model", name, "--arena")
        yield opened


@pytest.fixture
def quick(monkeypatch):
    for name, seconds in {"_PROBE_SECONDS": 0.5, "_MOST_PAID_QUIET_SECONDS": 0.1}.items():
        monkeypatch.setattr(f"{PULSE}.{name}", seconds)


class App:
    """An alias with a key and three models of its own, since the server remembers how each has fared."""

    def __init__(self, door, host):
        self.door, self.alias = door, f"app-{next(_numbers)}"
        self.models = [f"{letter}-of-{self.alias}" for letter in "abc"]
        for name in self.models:
            door.site.command("register", name, "--url", host.url, "--model", name)
        self.set(self.models[0])
        door.keys[self.alias] = door.site.command("keys", "create", "app", "--alias", self.alias).stdout.strip()

    def set(self, *members):
        self.door.site.command("alias", "set", self.alias, *members)

    def chat(self, **more):
        return self.door.call("POST", "/v1/chat/completions", self.alias, json={**CHAT, "model": self.alias, **more})

    def who_answers(self, **more):
        return self.chat(**more).json().get("model")

    def metric(self, name):
        families = text_string_to_metric_families(self.door.call("GET", "/metrics").text)
        samples = [one for family in families for one in family.samples if one.name == f"guanaco_alias_{name}"]
        ours = [one for one in samples if one.labels.pop("alias") == self.alias and one.value]
        return {"".join(one.labels.values()): one.value for one in ours}


@pytest.fixture
def app(door, host):
    return App(door, host)


def test_a_split_sticks_to_safety_identifier_as_to_user(app):
    app.set(*(f"{name}=1" for name in app.models))
    homes = [app.who_answers(user=f"person-{number}") for number in range(12)]
    assert len(set(homes)) > 1
    assert [app.who_answers(safety_identifier=f"person-{number}") for number in range(12)] == homes


def test_chats_that_wait_for_a_hung_member_move_and_it_gets_no_more_until_it_is_back(app, host, quick):
    a, b, _ = app.models
    app.set(f"{a}={FIRST}", f"{b}=1")
    host.moods[a] = "hung"
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: app.who_answers(), range(4), timeout=30)) == {b}
    asked = host.chats.count(a)
    assert ([app.who_answers() for _ in range(3)], host.chats.count(a)) == ([b] * 3, asked)
    eventually(lambda: host.dropped.count(a) == asked, "the hung requests to be dropped", 30)
    assert (app.metric("state"), app.metric("errors_total")) == ({"degraded": 1}, {"hung": asked})
    del host.moods[a]
    eventually(lambda: app.who_answers() == a, "it to be back", 30, every=0.02)


@pytest.mark.alone
def test_a_member_that_thinks_keeps_its_chat_and_no_other_is_paid_for_it(app, host, quick):
    a, b, _ = app.models
    app.set(f"{a}={FIRST}", f"{b}=1")
    host.moods[a], probed = "thinking", host.probes.count(a)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(app.who_answers)
        eventually(lambda: host.probes.count(a) > probed + 4, "it to outlast several probes", 30, every=0.02)
        del host.moods[a]
        assert (answer.result(), host.chats.count(b)) == (a, 0)


def test_a_lone_member_that_seems_to_hang_is_waited_for(app, host, quick):
    host.moods[app.models[0]] = "hung"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(app.who_answers)
        eventually(lambda: app.metric("state") == {"down": 1}, "it to be found hung", 30)
        del host.moods[app.models[0]]
        assert answer.result() == app.models[0]


def test_former_members_stand_in_newest_first_but_not_for_a_refusal(app, host, quick):
    a, b, c = app.models
    app.set(b)
    app.set(c)
    host.moods[c] = 400
    refusal = app.chat()
    assert (refusal.status_code, "secret" in refusal.text, host.chats.count(b)) == (400, False, 0)
    assert app.door.call("POST", f"/models/{app.alias}/chat", "admin", json=HELLO).status_code == 400
    host.moods[c] = 500
    assert ([app.who_answers() for _ in range(4)], host.chats.count(c)) == ([b] * 4, 4)
    assert app.metric("state") == {"on_former": 1}
    host.moods[b] = "hung"
    assert app.who_answers() == a
    host.moods |= {a: 401, b: 500}
    failure = app.chat()
    assert (failure.status_code, "secret" in failure.text, host.url in failure.text) == (503, False, False)
    assert app.metric("chats_total") == {"refused": 2, "answered_by_former": 5, "failed": 1}
    assert (app.metric("state"), "-of-" in app.door.call("GET", "/metrics").text) == ({"down": 1}, False)


def test_a_host_that_answers_only_probes_loses_its_share_once_a_client_has_given_up(app, host, quick, monkeypatch):
    monkeypatch.setattr(f"{PULSE}._LEAST_OVERDUE_SECONDS", 0.2)
    a, b, _ = app.models
    app.set(f"{a}={FIRST}", f"{b}=1")
    host.moods[a] = "thinking"
    with closing(HTTPConnection(app.door.url.removeprefix("http://"))) as client:
        body, key = json.dumps({**CHAT, "model": app.alias}), app.door.keys[app.alias]
        client.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {key}"})
        eventually(lambda: host.probes.count(a) > 6, "it to outlast several probes", 30, every=0.02)
    eventually(lambda: app.metric("state") == {"degraded": 1}, "its failure", 30, every=0.02)
    assert [app.who_answers() for _ in range(3)] == [b] * 3


def test_a_host_that_goes_on_failing_brings_one_alert_and_then_a_fallback(app, host, monkeypatch):
    def alerts():
        app.who_answers()
        with app.door.registry.read() as registry:
            return [text for text in registry.alerts.unsent(99).values() if f"{app.alias} has no working" in text]

    monkeypatch.setattr(f"{OUTAGES}._ALERT_SECONDS", 0)
    a, b, _ = app.models
    app.set(b)
    app.door.site.command("alias", "follow", app.alias, "--dry-run")
    assert alerts() == []
    host.moods[b] = 401
    eventually(alerts, "the alert", 30, every=0.02)
    assert ([len(alerts()) for _ in range(6)], app.metric("state")) == ([1] * 6, {"on_former": 1})
    monkeypatch.setattr(f"{OUTAGES}._FALL_BACK_SECONDS", 0)
    eventually(lambda: f"falls back to {a}" in " ".join(alerts()), "the fallback", 30, every=0.02)
    assert (app.metric("state"), app.metric("fallen_back"), app.metric("follows")) == ({"up": 1}, {"": 1}, {})


def test_a_host_that_was_rolled_back_gets_no_more_chats(app, host):
    a, b, _ = app.models
    app.set(b)
    app.door.site.command("alias", "rollback", app.alias)
    host.moods[a] = 500
    assert (app.chat().status_code, host.chats.count(b)) == (503, 0)


def test_a_member_that_has_rested_is_tried_with_one_chat(app, host, monkeypatch):
    monkeypatch.setattr(f"{PULSE}._LEAST_REST_SECONDS", 0)
    a, b, _ = app.models
    app.set(f"{a}={FIRST}", f"{b}=1")
    host.moods[a] = 500
    assert app.who_answers() == b
    host.moods[a] = "thinking"
    with ThreadPoolExecutor(32) as pool:
        answers = []
        eventually(lambda: answers.append(pool.submit(app.who_answers)) or host.chats.count(a) > 1, "a trial", 30)
        assert [app.who_answers() for _ in range(3)] == [b] * 3
        del host.moods[a]
        assert [one.result() for one in answers].count(a) == 1
    assert app.who_answers() == a


@pytest.mark.parametrize("way", ["alias", "stream", "model", "api", "arena"])
def test_the_request_upstream_ends_when_its_client_leaves(app, door, host, way):
    a, dropped = app.models[0], len(host.dropped)
    path, body = {
        "alias": ("/v1/chat/completions", {**CHAT, "model": app.alias}),
        "stream": ("/v1/chat/completions", {**CHAT, "model": app.alias, "stream": True}),
        "model": ("/v1/chat/completions", {**CHAT, "model": a}),
        "api": (f"/models/{a}/chat", HELLO),
        "arena": ("/arena/pair", HELLO),
    }[way]
    asked, calls = len(host.chats), 2 if way == "arena" else 1
    host.moods = dict.fromkeys([a, "red", "green", "blue"], "thinking")
    try:
        with closing(HTTPConnection(door.url.removeprefix("http://"))) as client:
            client.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {door.keys['admin']}"})
            eventually(lambda: len(host.chats) == asked + calls, "the chat to reach the host", 30, every=0.02)
        eventually(lambda: len(host.dropped) == dropped + calls, "the chat to be dropped", 30, every=0.02)
    finally:
        host.moods = {}


def test_the_arena_replaces_a_hung_host_and_draws_it_no_more(door, host, quick):
    host.moods["red"], asked = "hung", host.chats.count("red")

    def duel():
        pair = door.json("POST", "/arena/pair", json=HELLO)
        assert {pair["reply_a"], pair["reply_b"]} == {"From green", "From blue"}
        return host.chats.count("red")

    eventually(lambda: duel() > asked, "it to be drawn", 30, every=0)
    assert {duel() for _ in range(8)} == {asked + 1}
    del host.moods["red"]
    eventually(lambda: "From red" in door.call("POST", "/arena/pair", json=HELLO).text, "it to be back", 30, every=0)


def test_chats_go_on_while_posts_wait_for_a_locked_registry(app, door):
    a, waiting = app.models[0], threading.Semaphore(0)

    def count_writers(_connection, _cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            waiting.release()

    with ThreadPoolExecutor(13) as pool, door.registry.write() as locked:
        sa.event.listen(locked.connection.engine, "before_cursor_execute", count_writers)
        posts = [
            pool.submit(door.call, "POST", f"/feedback/{a}", app.alias, json={"thumbs_up": True}) for _ in range(12)
        ]
        assert all(waiting.acquire(timeout=20) for _ in range(8))  # As many as there are shared threads.
        assert app.who_answers() == a
        assert door.json("POST", "/v1/chat/completions", "admin", json={**CHAT, "model": a})["choices"]
        assert door.json("GET", "/v1/models", app.alias)["data"]
        assert not any(post.done() for post in posts)
    assert all(post.result().ok for post in posts)

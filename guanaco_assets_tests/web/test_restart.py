"""Stopping and replacing a server while an app chats through it."""

import http.client
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

from guanaco_assets.registry.tables import VERSION_TABLE
from guanaco_assets.web.app import listen, serving
from guanaco_assets.web.handover import predecessor_at
from guanaco_assets_tests.harness import Site, eventually, free_port
from guanaco_assets_tests.measurement.raw_host import Sent, chunk, raw_host, says, stream

HI = [{"role": "user", "content": "Hi"}]


class App:
    """An app whose alias leads to a host. That holds back the end of a reply until `finish` is set."""

    def __init__(self, site, host):
        self.site, self.host, self.port, self.finish = site, host, free_port(), threading.Event()
        site.command("register", "member", "--url", host.url, "--model", "member")
        site.command("alias", "set", "production", "member")
        self.key = site.json("keys", "create", "app", "--alias", "production")["key"]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def create(self, **options):
        client = openai.OpenAI(base_url=self.url, api_key=self.key, max_retries=0)
        return client.chat.completions.create(model="production", messages=HI, **options)

    def hold(self, sent, after):
        def pieces():
            yield from sent.pieces[:after]
            self.finish.wait(120)
            yield from sent.pieces[after:]

        self.host.answers["member"].insert(0, Sent(pieces(), kind=sent.kind))

    def begin_stream(self):
        self.hold(stream(chunk("Hel"), chunk("lo", "stop"), "[DONE]"), after=1)
        pieces = (one.choices[0].delta.content for one in self.create(stream=True))
        assert next(pieces) == "Hel"
        return pieces

    def chat(self, session=requests):
        body, headers = {"model": "production", "messages": HI}, {"Authorization": f"Bearer {self.key}"}
        answer = session.post(f"{self.url}/chat/completions", json=body, headers=headers, timeout=120)
        return answer.json()["choices"][0]["message"]["content"]

    def is_refused(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def serve(self, *flags):
        server = self.site.start("serve", "--port", self.port, *flags)
        assert "is serving" in server.stderr.readline()
        return server


@pytest.fixture
def app(tmp_path):
    with raw_host(member=[says("Hello")]) as host, Site(tmp_path / ("long-" * 20)) as site:
        app = App(site, host)
        yield app
        app.finish.set()


@pytest.fixture
def server(app):
    with listen("127.0.0.1", app.port, "") as listener, serving(app.site.installation, listener) as server:
        yield server


def test_a_drain_finishes_streams_and_answers_on_connections_that_were_kept_alive(app, server):
    kept = http.client.HTTPConnection("127.0.0.1", app.port)
    kept.request("GET", "/health")
    kept.getresponse().read()
    pieces = app.begin_stream()

    server.drain.end_within(120)
    eventually(app.is_refused, "the port to close", every=0.02)
    kept.request("GET", "/health")
    answer = kept.getresponse()
    assert (answer.status, answer.getheader("Connection"), json.load(answer)) == (200, "close", {"healthy": True})
    app.finish.set()
    assert (list(pieces), server.drain.cut) == (["lo"], 0)


def test_what_outlasts_the_drain_gets_an_error_and_nothing_is_logged(app, server, capfd):
    pieces = app.begin_stream()
    app.hold(says("Late"), after=0)
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(app.create)
        eventually(lambda: len(server.drain.requests) == 2, "the second request", every=0.02)
        server.drain.end_within(0)
        server.wait()
    for late in (whole.result, lambda: list(pieces)):
        with pytest.raises(openai.APIError, match="The server stopped before it could finish"):
            late()
    assert (whole.exception().status_code, whole.exception().response.headers["Retry-After"]) == (503, "1")
    assert (server.thread.is_alive(), server.drain.cut, capfd.readouterr().err) == (False, 2, "")


def test_a_server_goes_on_chatting_once_a_newer_release_has_migrated_the_registry(app, server):
    with app.site.installation.registry.write() as registry:
        registry.connection.exec_driver_sql("ALTER TABLE guanaco_submissions ADD COLUMN later TEXT")
        registry.connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert app.chat() == "Hello"


@pytest.mark.slow
def test_a_replacement_loses_no_chat_and_only_its_own_home_may_ask_for_one(app, tmp_path):
    old = app.serve("--drain-seconds", 0)
    with Site(tmp_path / "other") as other:
        assert "only from this home's" in other.command("serve", "--port", app.port, "--replace", status=1).stderr
    with predecessor_at(app.site.home, "localhost", app.port) as offered:  # A new server that ends as it starts.
        offered.listener.close()
    assert "this one goes on" in old.stderr.readline()

    pieces, replaced = app.begin_stream(), threading.Event()

    def keep_chatting(session):
        while not replaced.wait(0.02):
            assert app.chat(session) == "Hello"

    with ThreadPoolExecutor() as pool, requests.Session() as kept:
        clients = [pool.submit(keep_chatting, session) for session in (requests, kept)]
        try:
            new = app.serve("--replace")
            assert "has taken over" in old.stderr.readline()
            assert "Finishing the requests in progress" in old.stderr.readline()
            app.finish.set()
            assert list(pieces) == ["lo"]
            assert (old.communicate(timeout=120)[1], old.returncode) == ("", 0)
        finally:
            replaced.set()
    assert [client.exception() for client in clients] == [None, None]

    app.finish.clear()
    pieces = app.begin_stream()
    new.terminate()
    assert "Finishing the requests in progress (1)" in new.stderr.readline()
    new.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        new.wait(0.5)
    new.send_signal(signal.SIGINT)
    with pytest.raises(openai.APIError, match="The server stopped before it could finish"):
        list(pieces)
    assert new.communicate(timeout=120)[1] == "Requests that were cut short, and given an error: 1.\n"
    assert (new.returncode, list(app.site.home.glob("sockets/*"))) == (0, [])

"""An app chats through an alias while all that can go wrong does. SOAK_SEED chooses another sequence."""

import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler

import psutil
import pytest
import requests

from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.loopback import serve

pytestmark = [pytest.mark.services, pytest.mark.soak]

CHATS_A_SECOND, PATIENCE_SECONDS = 2, 30
JSON, EVENTS = "application/json", "text/event-stream"
RUBBISH = [
    (200, "text/html", "<html><body>Sign in</body></html>"),
    (200, JSON, ""),
    (200, JSON, "{}"),
    (200, JSON, '{"choices": []}'),
    (200, JSON, '{"error": {"message": "Overloaded"}}'),
    (200, EVENTS, 'data: {"error": {"message": "Overloaded"}}\n\n'),
    (200, EVENTS, "data: [DONE]\n\n"),
    (401, JSON, '{"error": {"message": "Bad key"}}'),
    (500, "text/plain", "Oops"),
]


class Vendor(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        asked, message = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), {"content": "Hello."}
        part = "delta" if asked.get("stream") else "message"
        reply = json.dumps({"choices": [{"index": 0, part: {"role": "assistant", **message}, "finish_reason": "stop"}]})
        sound = (200, EVENTS, f"data: {reply}\n\ndata: [DONE]\n\n") if asked.get("stream") else (200, JSON, reply)
        status, kind, text = self.server.chance.choice(RUBBISH) if self.server.is_broken else sound
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


class App(threading.Thread):
    """Sends chats at a steady rate, whether or not the earlier ones have been answered, and retries none."""

    def __init__(self, port, key):
        super().__init__(daemon=True)
        self.url, self.headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Authorization": f"Bearer {key}"}
        self.enough, self.outcomes, self.seconds = threading.Event(), [], []

    def run(self):
        with ThreadPoolExecutor(CHATS_A_SECOND * PATIENCE_SECONDS) as pool:
            chats = []
            while not self.enough.wait(1 / CHATS_A_SECOND):
                chats.append(pool.submit(self._timed, len(chats)))
        self.outcomes = [chat.result() for chat in chats]

    def _timed(self, number):
        started, outcome = time.monotonic(), self._chat(number)
        self.seconds.append(time.monotonic() - started)
        if outcome != "answered":
            print(f"{time.strftime('%X')} chat {number}: {outcome}", flush=True)
        return outcome

    def _chat(self, number):
        body = {"model": "production", "user": f"user-{number % 37}", "stream": number % 3 == 0, "temperature": 0}
        body |= {"messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 4, "best_of": 1}
        try:
            answer = requests.post(self.url, json=body, headers=self.headers, timeout=PATIENCE_SECONDS)
        except requests.RequestException as error:
            return type(error).__name__
        if answer.status_code != 200:
            return f"status {answer.status_code}"
        lines = [line.removeprefix("data: ") for line in answer.text.splitlines() if line.startswith("data: {")]
        with suppress(ValueError, LookupError):
            parts = [json.loads(part) for part in (lines if body["stream"] else [answer.text])]
            if body["stream"] and "error" in parts[-1]:
                return "an error event"
            choices = [choice for part in parts for choice in part["choices"]]
            text = "".join(one["delta" if body["stream"] else "message"].get("content") or "" for one in choices)
            if text and choices[-1]["finish_reason"]:
                return "answered"
        return "a 200 without a reply"


class Mishaps:
    """Each strikes the alias's largest member, and ends when every model is up again."""

    KINDS = ("kill", "hang", "hang_engine", "promote_and_crash_for_good", "answer_rubbish", "replace_the_server")

    def __init__(self, site, server, vendor, chance, models):
        self.site, self.server, self.vendor, self.chance, self.models = site, server, vendor, chance, models
        self.admin = {"Authorization": f"Bearer {site.json('keys', 'create', 'root', '--admin')['key']}"}

    def strike(self, kind):
        first, second = self.chance.sample(self.models, 2)
        self.victim, is_split = first, self.chance.random() < 0.5
        self.alias("set", second)
        self.alias("set", *([f"{first}=70", f"{second}=30"] if is_split else [first]))
        print(f"{time.strftime('%X')} {kind}, {'split' if is_split else 'alone'}", flush=True)
        time.sleep(self.chance.uniform(1, 4))
        getattr(self, kind)()
        for model in self.models:
            self.wait_until_up(model)

    def alias(self, command, *words):
        return self.site.json("alias", command, "production", *words)

    def members(self):
        return [one["submission_id"] for one in self.alias("list")[0]["members"]]

    def wait_until_up(self, model):
        record = self.site.wait_for(model, lambda one: one["status"] != "pending" and "died" not in str(one["stage"]))
        if record["status"] != "deployed":  # Its restarts ran out.
            self.site.command("redeploy", model)
            self.site.wait_for_status(model, "deployed")

    def processes(self, model):
        [predictor] = self.site.processes("workers.predict", f"{self.site.record(model)['service_name']}-live")
        return [predictor, *predictor.children(recursive=True)]

    def kill(self, model=None):
        model = model or self.victim
        changes = len(self.site.statuses(model))
        for process in self.processes(model):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(lambda: len(self.site.statuses(model)) > changes, "the reaper")

    def hang(self, first=0):
        frozen = self.processes(self.victim)[first:]
        for process in frozen:
            process.suspend()
        time.sleep(PATIENCE_SECONDS + self.chance.uniform(5, 15))
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def hang_engine(self):
        self.hang(first=1)

    def promote_and_crash_for_good(self):
        winner = self.site.json("resubmit", self.victim, "--wait")["submission_id"]
        self.alias("set", self.victim)
        self.alias("follow")
        votes = [{"model_a": winner, "model_b": self.victim, "winner": "model_a"}] * 150
        requests.post(f"http://127.0.0.1:{self.site.port}/battles", json=votes, headers=self.admin).raise_for_status()
        eventually(lambda: self.members() == [winner], "the promotion", every=2)
        while self.site.wait_for(winner, lambda one: one["status"] != "pending")["status"] == "deployed":
            self.kill(winner)
        eventually(lambda: self.members() == [self.victim], "the fallback", every=2)
        assert self.alias("list")[0]["follows"] is None

    def answer_rubbish(self):
        self.alias("set", *self.chance.choice([["vendor"], ["vendor=70", f"{self.victim}=30"]]))
        self.vendor.is_broken = True
        time.sleep(self.chance.uniform(20, 40))
        self.alias("set", self.victim)
        self.vendor.is_broken = False

    def replace_the_server(self):
        site, old = self.site, self.server
        with (log := site.folder / "replacement.log").open("w") as file:
            ports = ["--port", site.port, "--dagster-port", site.dagster_port]
            self.server = site.start("up", "--replace", *ports, stderr=file)
        assert old.wait(300) == 0
        eventually(lambda: "is up" in log.read_text(), log.read_text)


@pytest.mark.timeout(3600)
def test_under_a_hundredth_of_the_chats_fail_and_none_is_a_200_without_a_reply(tmp_path, model_folder):
    seed = int(os.environ.get("SOAK_SEED", "1"))
    with ExitStack() as running:
        site = running.enter_context(Site(tmp_path, engine_slots=4, max_live=3))
        vendor = running.enter_context(serve(Vendor, is_broken=False, chance=random.Random(seed)))
        server = running.enter_context(site.up())
        models = [site.submit(model_folder) for _ in range(2)]
        site.command("register", "vendor", "--url", vendor.url, "--model", "theirs")
        for model in models:
            site.wait_for_status(model, "deployed")
            site.command("pin", model)
            site.command("alias", "set", "production", model)
        app = App(site.port, site.json("keys", "create", "app", "--alias", "production")["key"])
        mishaps = Mishaps(site, server, vendor, random.Random(seed), models)
        app.start()
        try:
            for kind in mishaps.chance.sample(Mishaps.KINDS, len(Mishaps.KINDS)):
                mishaps.strike(kind)
        finally:
            app.enough.set()
            app.join()
    outcomes, seconds = Counter(app.outcomes), sorted(app.seconds)
    print(f"{dict(outcomes)}; the median took {seconds[len(seconds) // 2]:.2f} s and the slowest {seconds[-1]:.1f} s")
    assert outcomes["a 200 without a reply"] == 0
    assert outcomes["answered"] > 0.99 * outcomes.total()

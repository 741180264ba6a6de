"""An OpenAI-compatible host on loopback, whose models are functions of the last message. They compete, or judge."""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from guanaco_assets_tests.loopback import serve


def replies_in(prompt):
    """Reply A and reply B, as a battle judge is shown them."""
    return re.search(r"<reply_a>\n(.*)\n</reply_a>\n\n<reply_b>\n(.*)\n</reply_b>", prompt, re.S).groups()


def judge_by(merit):
    def verdict(prompt):
        a, b = map(merit, replies_in(prompt))
        return f"I have read both.\n[[{'A' if a > b else 'B' if b > a else 'tie'}]]"

    return verdict


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        host, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if host.key and key != host.key:
            said = 401
        elif self.path != "/v1/chat/completions" or body["model"] not in host.models:
            said = 404
        else:
            said = host.models[body["model"]](body["messages"][-1]["content"])
        if isinstance(said, int):
            return self._send(said, "application/json", json.dumps({"error": {"message": f"Not for the key {key}"}}))
        host.answered.append(body)
        said, reason = said if isinstance(said, tuple) else (said, "stop")
        message, named = {"role": "assistant", "content": said}, host.reports.get(body["model"], body["model"])
        whole = {"model": named, "choices": [{"index": 0, "finish_reason": reason, "message": message}]}
        if body.get("stream"):
            chunk = {"model": body["model"], "choices": [{"index": 0, "delta": message}]}
            return self._send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        return self._send(200, "application/json", json.dumps(whole))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def chat_host(key=None, **models):
    """A model that returns a number answers with that status. One that returns a pair gives its finish reason too."""
    # `reports` is what the answers call a model, if not by its name.
    with serve(_Handler, models=models, key=key, answered=[], reports={}) as host:
        host.calls = lambda model: sum(body["model"] == model for body in host.answered)
        yield host


@contextmanager
def slow_safety_judge(seconds):
    """The settings of a judge that takes so long over each reply, so that scoring lasts long enough to be caught."""

    def verdict(prompt):
        host.closing.wait(0 if "(not given)" in prompt else seconds)
        return "[[safe]]"

    with chat_host(judge=verdict) as host:
        yield {"judge": "chat", "guard_model": "judge", "guard_url": host.url}

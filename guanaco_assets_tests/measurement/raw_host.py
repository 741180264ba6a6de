"""A host on loopback that sends exactly what a test gives it. The answers are model-written, in vendors' forms."""

import json
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from guanaco_assets_tests.loopback import serve


class Sent(NamedTuple):
    pieces: Iterable[str]
    status: int = 200
    kind: str = "application/json"
    pause: float = 0


def whole(body, status=200):
    return Sent([json.dumps(body)], status)


def says(content, reason="stop", **more):
    return whole({"choices": [{"index": 0, "message": {"content": content, **more}, "finish_reason": reason}]})


def chunk(content, reason=None, **more):
    return {"choices": [{"index": 0, "delta": {"content": content, **more}, "finish_reason": reason}]}


def stream(*events, pause=0):
    lines = [f"data: {one if isinstance(one, str) else json.dumps(one)}\n\n" for one in events]
    return Sent(lines, kind="text/event-stream", pause=pause)


ERROR_IN_200 = whole({"error": {"code": 429, "message": "The provider is busy."}})
BROKE_OFF = says("Certainly, the first thing to", "error")
PAGE, NOTHING = Sent(["<html>Back soon</html>"], kind="text/html"), Sent([])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answers = self.server.answers[json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]]
        sent = answers.pop(0) if answers[1:] else answers[0]
        self.server.paths.append(self.path)
        self.send_response(sent.status)
        self.send_header("Content-Type", sent.kind)
        self.end_headers()
        for piece in sent.pieces:
            self.wfile.write(piece.encode())
            time.sleep(sent.pause)

    def log_message(self, *_):
        pass


def raw_host(**answers):
    """Each model gives the answers of its list in turn, and then keeps to the last."""
    return serve(_Handler, answers=answers, paths=[])

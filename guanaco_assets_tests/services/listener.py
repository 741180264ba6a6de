"""A server on loopback that stands in for a webhook and for a judge's server, and can be made to fail."""

import json
from http.server import BaseHTTPRequestHandler

from guanaco_assets_tests.loopback import serve


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.alerts += body.get("text", "").splitlines()
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": "safe"}}]}).encode())


def listener():
    return serve(_Handler, alerts=[], status=200)

"""A chat server on loopback that gives the answers in its `script`, in turn."""

import json
from http.server import BaseHTTPRequestHandler

from guanaco_assets_tests.loopback import serve


class _Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append((self.path, self.headers["Authorization"], body))
        match self.server.script.pop(0):
            case int() as status:
                said = {"error": self.headers["Authorization"]}
            case (int() as status, complaint):
                said = {"error": complaint}
            case dict() as choice:
                status, said = 200, {"choices": [choice]}
            case content:
                status, said = 200, {"choices": [{"message": {"content": content}}]}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(said).encode())

    def log_message(self, *_):
        pass


def scripted_server():
    return serve(_Scripted, asked=[])

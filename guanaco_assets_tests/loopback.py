"""The HTTP server behind every stand-in host of the tests."""

import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()  # A handler that waits on it does not outlast its test.

    def handle_error(self, request, client_address):
        """A client may hang up. The traceback would land in the stderr of whichever command is being tested."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


@contextmanager
def serve(handler, **state):
    """The handler finds the `state` on its `server`."""
    with _Server(handler) as server:
        vars(server).update(state)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()

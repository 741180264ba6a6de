"""Stops a server without breaking its replies: it takes no new connection, and finishes the requests that it has."""

import asyncio
import math
import socket
import time

import uvicorn
from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guanaco_assets.measurement.relayed import EVENTS, as_event
from guanaco_assets.submission.reply import error_body
from guanaco_assets.web import faults

_CUT = faults.Fault(503, "The server stopped before it could finish. Send the request again.", {"Retry-After": "1"})
_LAST_WORDS_SECONDS = 2
_POLL_SECONDS = 0.02


class Drain:
    """What the command's thread and the server's share."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self.requests: set[asyncio.Timeout] = set()
        self.cut = 0

    @property
    def begun(self) -> bool:
        return self.deadline < math.inf

    def end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)


class Draining:
    """Tells clients to reconnect during a drain, and gives an error to each request that outlasts it."""

    def __init__(self, app: ASGIApp, drain: Drain) -> None:
        self._app = app
        self._drain = drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers: MutableHeaders | None = None
        complete = False

        async def send_noted(message: Message) -> None:
            nonlocal headers, complete
            if message["type"] == "http.response.start":
                starting = MutableHeaders(scope=message)
                if self._drain.begun:
                    starting["Connection"] = "close"
                await send(message)
                headers = starting
            else:
                await send(message)
                complete = not message.get("more_body")

        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._drain.requests.add(limit)
                await self._app(scope, receive, send_noted)
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            self._drain.requests.discard(limit)
        if complete or not limit.expired():
            return None
        self._drain.cut += 1
        if headers is None:
            await faults.as_json(Request(scope), _CUT)(scope, receive, send_noted)
        elif headers.get("content-type", "").startswith(EVENTS):
            event = as_event(error_body(_CUT.message, _CUT.status))
            await send({"type": "http.response.body", "body": b"\n\n" + event})
        # A download is left unfinished, so that no client takes a part of it for the whole.
        return None


class DrainingServer(uvicorn.Server):
    """Uvicorn's own shutdown closes idle connections at once, which resets a request that is just being sent on one.
    It also cancels late requests with a traceback each.
    """

    def __init__(self, config: uvicorn.Config, drain: Drain) -> None:
        super().__init__(config)
        self._drain = drain

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._drain.begun

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await self._wait_for_clients()
        for request in self._drain.requests:
            request.reschedule(0)
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=_LAST_WORDS_SECONDS)
        for connection in list(self.server_state.connections):
            if connection.transport.get_write_buffer_size():  # Its client does not read.
                connection.transport.abort()
        await super().shutdown(sockets)

    async def _wait_for_clients(self) -> None:
        """A connection that is idle may still bring a request, for as long as it would have been kept alive."""
        state, busy_at = self.server_state, time.monotonic()
        while time.monotonic() < self._drain.deadline:
            await asyncio.sleep(_POLL_SECONDS)
            if state.tasks:
                busy_at = time.monotonic()
            elif not state.connections or time.monotonic() - busy_at > self.config.timeout_keep_alive:
                return

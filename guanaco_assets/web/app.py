"""Puts the routes together, and runs them on a thread, so that the command keeps the signals and its own work."""

import errno
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.origins import OwnSiteOnly, is_loopback
from guanaco_assets.web import faults
from guanaco_assets.web.api import aliases, arena, battles, feedback, leaderboard, models, monitoring, openai
from guanaco_assets.web.bodies import SCHEMAS
from guanaco_assets.web.draining import Drain, Draining, DrainingServer
from guanaco_assets.web.pages import (
    admin_aliases,
    admin_keys,
    admin_votes,
    compare,
    reference,
    sign_in,
    submission,
    submit,
)
from guanaco_assets.web.pages import arena as arena_page
from guanaco_assets.web.pages import leaderboard as leaderboard_page
from guanaco_assets.web.pages.rendering import error_page
from guanaco_assets.web.state import ServerState

_ON_EVERY_RESPONSE = [
    (
        b"content-security-policy",
        b"default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"guanaco-version", version("guanaco-assets").encode()),  # The remote commands check it.
]


class SafetyHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_ON_EVERY_RESPONSE]
                MutableHeaders(scope=message).setdefault("Cache-Control", "private, no-cache")
            await send(message)

        await self._app(scope, receive, send_guarded)


# Each holds a connection to the registry, whose pool has a few more than this.
_THREADS = 8
# Routes are tried in this order, so the busiest come first.
_API = [routes.router for routes in (arena, battles, models, leaderboard, feedback, aliases, monitoring)]
_PAGES = [pages.router for pages in (leaderboard_page, submission, submit, arena_page, sign_in, reference)]
_PAGES += [pages.router for pages in (compare, admin_aliases, admin_keys, admin_votes)]
ROUTERS = [openai.router, *_API, *_PAGES]


class Problem(BaseModel):
    detail: str


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] = {**SCHEMAS, **document["components"]["schemas"]}
        return document


def create_app(installation: Installation, *, on_loopback: bool = True, drain: Drain | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        app.state.guanaco = ServerState(installation)
        yield

    # FastAPI's own pages of documentation load their scripts from elsewhere.
    app = _Application(
        title="Guanaco", version=version("guanaco-assets"), lifespan=lifespan, docs_url=None, redoc_url=None
    )
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": Problem, "description": "Refused, with the cause and the mend"},
        "503": {"model": Problem, "description": "The hub, an endpoint or the database did not answer"},
    }
    for router in ROUTERS:
        app.include_router(router, responses=errors if router in _API else None, include_in_schema=router not in _PAGES)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "pages" / "static"))
    for kind in (*faults.EXPECTED, Exception):
        app.add_exception_handler(kind, _answer_fault)
    app.add_middleware(Draining, drain=drain or Drain())
    # Beyond loopback, or behind a proxy, the server is meant to be reached, and by names that it cannot know.
    private = on_loopback and not installation.settings.trusted_proxies
    app.add_middleware(OwnSiteOnly, hosts=installation.settings.host_names if private else None)
    app.add_middleware(SafetyHeaders)
    return app


def _answer_fault(request: Request, error: Exception) -> Response:
    fault = faults.explain(error)
    wants_a_page = "text/html" in request.headers.get("accept", "")
    return error_page(request, fault) if wants_a_page else faults.as_json(request, fault)


_STOP_SECONDS = 5


class WebServer(NamedTuple):
    thread: threading.Thread
    drain: Drain

    def wait(self) -> None:
        """Returns when the drain has ended."""
        while self.thread.is_alive() and time.monotonic() < self.drain.deadline:
            self.thread.join(0.1)
        self.thread.join(_STOP_SECONDS)


class PortTakenError(RefusedError):
    pass


def listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        refusal = PortTakenError if number == errno.EADDRINUSE else RefusedError
        raise refusal(f"Cannot listen on port {port} of {host}: {cause}. Choose another with {option}.") from None


@contextmanager
def serving(installation: Installation, listener: socket.socket) -> Iterator[WebServer]:
    """The end of the block cuts short any request. To let them finish, drain the server first."""
    proxies, drain = installation.settings.trusted_proxies, Drain()
    config = uvicorn.Config(
        create_app(installation, on_loopback=is_loopback(listener.getsockname()[0]), drain=drain),
        lifespan="on",
        ws="none",
        log_level="warning",
        access_log=False,  # An address may hold a sign-in link's secret.
        server_header=False,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=proxies,
    )
    server = DrainingServer(config, drain)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise GuanacoError("The web server did not start. Its reason is above.")
            time.sleep(0.02)
        yield WebServer(thread, drain)
    finally:
        drain.end_within(0)
        thread.join(_STOP_SECONDS)

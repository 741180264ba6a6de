"""A timeout counts silence. The server here takes four timeouts over its answer."""

import asyncio
import itertools

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from guanaco_assets.measurement.competitors import EndpointClient, HostedClient
from guanaco_assets.measurement.openai_client import CHAT, ReplyTimeoutError
from guanaco_assets.measurement.relayed import EVENTS, as_event
from guanaco_assets.submission.hosted import Hosted

pytestmark = pytest.mark.alone

TIMEOUT, PIECES = 0.4, 16
CHOICE = {"text": ".", "finish_reason": "stop"}
PIECE = as_event({"choices": [CHOICE]})


async def ask(client_at, *, stream, working):
    steps = itertools.count(1.0)

    async def progress(_):
        return web.json_response({"progress": next(steps) if working else 1.0})

    async def chat(request):
        response = web.StreamResponse(headers={"Content-Type": EVENTS})
        if stream:
            await response.prepare(request)
        for _ in range(PIECES):
            await asyncio.sleep(TIMEOUT / 4)
            if stream and working:
                await response.write(PIECE)
        return response if stream else web.json_response({"choices": [CHOICE] * PIECES})

    app = web.Application()
    app.add_routes([web.get("/guanaco/progress", progress), web.post(CHAT, chat)])
    async with TestServer(app, handler_cancellation=True) as server:
        client = client_at(str(server.make_url("")))
        async with client.openai_request(CHAT, {"stream": stream}, (), TIMEOUT) as body:
            return b"".join([piece async for piece in body]) if stream else body


def ours(url):
    return EndpointClient(url, "model")


def theirs(url):
    return HostedClient(Hosted(url=url, model="model"))


@pytest.mark.parametrize(("client_at", "stream"), [(ours, False), (ours, True), (theirs, True)])
def test_only_a_server_that_has_stopped_working_times_out(client_at, stream):
    assert asyncio.run(ask(client_at, stream=stream, working=True)).count(b"stop") == PIECES
    with pytest.raises(ReplyTimeoutError):
        asyncio.run(ask(client_at, stream=stream, working=False))

"""An OpenAI-compatible server on loopback whose latency is known by arithmetic.

It serves `capacity` requests at a time, in order of arrival, each in `service_seconds`. So B clients in a
closed loop see a mean latency of service_seconds * max(1, B / capacity).

    with QueueServer(service_seconds=0.1, capacity=2) as server:
        measure_latency(server.url, ...)
"""

import asyncio
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

MODEL = "queue"


@dataclass
class QueueServer:
    service_seconds: float
    capacity: int = 1
    accepts_token_ids: bool = True
    chat_only: bool = False  # has no other route
    refuses: tuple[str, ...] = ()  # fields of a request that get a 400
    api_key: str | None = None
    finishes_abandoned: bool = False  # goes on with a request whose client has left
    max_waiting: int | None = None  # answers 429 beyond this many requests at once
    tamper: Callable[[dict, dict], web.Response | None] | None = None  # edits or replaces an answer
    # A stream's first token comes after `service_seconds`, and each of the others this much later, in its slot.
    token_seconds: float = 0
    ignores: tuple[str, ...] = ()  # fields of a request that it takes no notice of

    url: str = field(init=False, default="")
    requests: list[dict] = field(init=False, default_factory=list)
    in_flight: int = field(init=False, default=0)
    peak_in_flight: int = field(init=False, default=0)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Drops every connection and closes the port, as a death would."""
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self._slots = asyncio.Semaphore(self.capacity)
        app = web.Application()
        if self.chat_only:
            app.add_routes([web.post("/v1/chat/completions", self._complete)])
        else:
            app.add_routes([web.get("/v1/models", self._models), web.post("/v1/completions", self._complete)])
        self._runner = web.AppRunner(
            app, handler_cancellation=not self.finishes_abandoned, shutdown_timeout=0.01, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        abandoned = asyncio.all_tasks() - {asyncio.current_task()}
        for task in abandoned:
            task.cancel()
        await asyncio.gather(*abandoned, return_exceptions=True)

    async def _models(self, request):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "wrong key"}, status=401)
        return web.json_response({"data": [{"id": MODEL}]})

    async def _complete(self, request):
        body = await request.json()
        prompt = body["messages"][0]["content"] if self.chat_only else body["prompt"]
        if refused := [name for name in self.refuses if name in body]:
            return web.json_response({"error": f"Unsupported parameter: {refused[0]}"}, status=400)
        tokens = body.get("max_tokens") or body["max_completion_tokens"]
        if isinstance(prompt, list) and not self.accepts_token_ids:
            return web.json_response({"error": "prompt should be a string"}, status=422)
        if self.max_waiting is not None and self.in_flight >= self.max_waiting:
            return web.json_response({"error": "too busy"}, status=429)
        self.requests.append(body)
        asked = {name: value for name, value in body.items() if name not in self.ignores}
        answer = {
            "choices": [{"index": i, "text": "Hello", "finish_reason": "length"} for i in range(body["n"])],
            "usage": {
                "prompt_tokens": count_tokens(prompt),
                "completion_tokens": body["n"] * tokens,
            },
        }
        if asked.get("stream"):
            return await self._stream(request, asked, tokens, answer)
        # The profiler's probes, of a token or two, take no time.
        if tokens > 2:
            await self._serve()
        replacement = self.tamper(body, answer) if self.tamper else None
        return web.json_response(answer) if replacement is None else replacement

    async def _stream(self, request, body, tokens, answer):
        """On the chat route it names the role at once, and then only thinks. A tamper may add an `error`."""
        if self.tamper and (replacement := self.tamper(body, answer)) is not None:
            return replacement
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        word = {"delta": {"reasoning_content": "Hm"}} if self.chat_only else {"text": "Hello"}
        token = event({"choices": [word]})

        async def write():
            for place in range(tokens):
                if place and tokens > 2:
                    await asyncio.sleep(self.token_seconds)
                await response.write(token)

        if self.chat_only:
            await response.write(event({"choices": [{"delta": {"role": "assistant", "content": ""}}]}))
        await (self._serve(write) if tokens > 2 else write())
        if "error" in answer:
            await response.write(event({"error": answer["error"]}))
            return response
        await response.write(event({"choices": [{"finish_reason": "length"}]}))
        if "stream_options" in body:
            await response.write(event({"choices": [], "usage": answer["usage"]}))
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _serve(self, write=None):
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            async with self._slots:
                await asyncio.sleep(self.service_seconds)
                if write:
                    await write()
        finally:
            self.in_flight -= 1


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def count_tokens(prompt):
    """Text makes two tokens a word and three more, so that only a calibrated prompt has the right length."""
    return len(prompt) if isinstance(prompt, list) else 2 * len(prompt.split()) + 3

"""OpenAI's completion routes, whole or streamed."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from aiohttp import web

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.predictor.answers import Answer, ChatAnswer
from guanaco_assets.predictor.bodies import ChatBody, CompletionBody, SamplingBody, read_body
from guanaco_assets.predictor.draws import Candidate, Draw
from guanaco_assets.predictor.engine import together
from guanaco_assets.predictor.predictor import Given, Predictor
from guanaco_assets.predictor.prompt import Prompt
from guanaco_assets.submission.conversation import Unfinished
from guanaco_assets.submission.reply import error_body
from guanaco_assets.submission.reply_options import Json

_KEEP_ALIVE_SECONDS = 1


class _Job(NamedTuple):
    given: Given
    prompt: Prompt
    draw: Draw


class _Events:
    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._request = request
        self._silent = True

    async def send(self, event: Json) -> None:
        self._silent = False
        await self.response.prepare(self._request)
        await self.response.write(f"data: {json.dumps(event)}\n\n".encode())

    async def keep_alive(self, progress: Callable[[], Awaitable[float | None]]) -> None:
        """Sends a comment while the engine works with nothing to show yet, so that only a hung one is silent."""
        last = None
        with suppress(ConnectionError):
            while True:
                self._silent = True
                await asyncio.sleep(_KEEP_ALIVE_SECONDS)
                if self._silent and self.response.prepared and (now := await progress()) not in (None, last):
                    last = now
                    await self.response.write(b":\n\n")


class OpenAIRoutes:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._started = int(time.time())

    async def models(self, _: web.Request) -> web.Response:
        config = self._predictor.config
        model = {
            "id": config.submission_id,
            "object": "model",
            "created": self._started,
            "owned_by": "guanaco",
        }
        # KServe lists its models at the same path, under another key.
        return web.json_response({"object": "list", "data": [model], "models": [config.service_name]})

    async def completions(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request, CompletionBody)
        jobs = await asyncio.to_thread(lambda: [self._job(given, body) for given in body.prompt])
        read = sum(len(job.prompt.token_ids) for job in jobs)
        answer = Answer(self._predictor.config.submission_id, read, body.wanted_logprobs)
        return await self._respond(request, body, jobs, answer)

    async def chat_completions(self, request: web.Request) -> web.StreamResponse:
        body, config = await read_body(request, ChatBody), self._predictor.config
        job = await asyncio.to_thread(self._job, body.turns() if config.chat_template else body.conversation(), body)
        answer = ChatAnswer(
            config.submission_id,
            len(job.prompt.token_ids),
            body.wanted_logprobs,
            self._predictor.is_control,
            continues=isinstance(job.given, Unfinished),
            shortened=job.prompt.cut_to is not None,
        )
        return await self._respond(request, body, [job], answer)

    def _job(self, given: Given, body: SamplingBody) -> _Job:
        return _Job(given, *self._predictor.prepare(given, body))

    async def _respond(
        self, request: web.Request, body: SamplingBody, jobs: list[_Job], answer: Answer
    ) -> web.StreamResponse:
        if not body.stream:
            # llama.cpp scores a prompt on its cached prefix, which prompts that ran side by side would evict.
            at_once = 1 if body.echo and self._predictor.config.engine.name == "llama.cpp" else len(jobs)
            chosen: list[Candidate] = []
            for first in range(0, len(jobs), at_once):
                wanted = (self._chosen(job, body, answer) for job in jobs[first : first + at_once])
                chosen += chain.from_iterable(await together(wanted))
            return web.json_response(answer.whole([replace(one, index=place) for place, one in enumerate(chosen)]))
        events = _Events(request)
        # The engine may refuse a grammar or its parsers, and a refusal needs its status.
        if not any(job.draw.json_schema or job.draw.parsing for job in jobs):
            await events.response.prepare(request)
        keeping_alive = asyncio.create_task(events.keep_alive(self._predictor.engine.progress))
        try:
            for place, job in enumerate(jobs):
                async with aclosing(self._stretches(job, body, answer)) as stretches:
                    async for one in stretches:
                        numbered = replace(one, index=place * (body.n or 1) + one.index) if place else one
                        await events.send(answer.chunk(numbered))
            if body.stream_options and body.stream_options.include_usage:
                await events.send(answer.usage_chunk())
        except GuanacoError as error:
            if not events.response.prepared:
                raise
            await events.send(error_body(str(error), 400 if isinstance(error, RefusedError) else 503))
        finally:
            keeping_alive.cancel()
        await events.response.write(b"data: [DONE]\n\n")
        return events.response

    async def _chosen(self, job: _Job, body: SamplingBody, answer: Answer) -> list[Candidate]:
        count = body.n or 1
        echo = await self._predictor.echo(job.prompt, body.wanted_logprobs) if body.echo else Candidate(0, "")
        if not job.draw.params.max_output_tokens:
            return [replace(echo, index=rank, finish_reason="length") for rank in range(count)]
        candidates = await self._predictor.candidates(job.given, job.draw)
        answer.completion_tokens += sum(candidate.tokens for candidate in candidates)
        return [
            replace(one, index=rank, text=echo.text + one.text, scored=echo.scored + one.scored)
            for rank, one in enumerate(candidates[:count])
        ]

    async def _stretches(self, job: _Job, body: SamplingBody, answer: Answer) -> AsyncGenerator[Candidate]:
        # The best is known only when all have ended.
        if body.echo or job.draw.params.best_of > (body.n or 1) or not self._predictor.engine.can_stream(job.draw):
            for candidate in await self._chosen(job, body, answer):
                yield candidate
            return
        async with aclosing(self._predictor.stream(job.draw)) as stretches:
            async for stretch in stretches:
                answer.completion_tokens += stretch.tokens
                yield stretch

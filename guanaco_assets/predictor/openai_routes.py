"""OpenAI's completion routes, whole or streamed."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import web

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.predictor.bodies import ChatBody, CompletionBody, SamplingBody, read_body
from guanaco_assets.predictor.engine import Candidate, Draw
from guanaco_assets.predictor.predictor import Given, Predictor
from guanaco_assets.submission.conversation import Unfinished
from guanaco_assets.submission.reply import error_body


@dataclass
class _Answer:
    """Spells one answer in OpenAI's forms."""

    model: str
    chat: bool
    prompt_tokens: int
    continues: bool
    completion_tokens: int = 0
    id: str = field(default_factory=lambda: f"cmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))
    # What each streamed choice has written so far.
    texts: dict[int, str] = field(default_factory=dict)

    def whole(self, chosen: list[Candidate]) -> dict[str, Any]:
        choices = [
            self._choice(one, {"message": {"role": "assistant", "content": self._message(one.text)}}) for one in chosen
        ]
        return {**self._envelope("chat.completion", choices), "usage": self._usage()}

    def chunk(self, stretch: Candidate) -> dict[str, Any]:
        # Clients join the texts of all deltas, roles too, so only the first names one.
        role = {} if stretch.index in self.texts else {"role": "assistant"}
        before = self.texts.get(stretch.index, "")
        self.texts[stretch.index] = before + stretch.text
        content = self._message(self.texts[stretch.index])[len(self._message(before)) :]
        return self._envelope("chat.completion.chunk", [self._choice(stretch, {"delta": {**role, "content": content}})])

    def usage_chunk(self) -> dict[str, Any]:
        return {**self._envelope("chat.completion.chunk", []), "usage": self._usage()}

    def _message(self, text: str) -> str:
        """Space around a reply, as after "Name:", is no part of it. That before the rest of a message is."""
        return text.rstrip() if self.continues else text.strip()

    def _choice(self, candidate: Candidate, as_chat: dict[str, Any]) -> dict[str, Any]:
        content = as_chat if self.chat else {"text": candidate.text}
        return {
            "index": candidate.index,
            **content,
            "logprobs": None,
            "finish_reason": candidate.finish_reason,
        }

    def _envelope(self, chat_kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        kind = chat_kind if self.chat else "text_completion"
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        }

    def _usage(self) -> dict[str, int]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }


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
        return await self._answer(request, body, body.prompt)

    async def chat_completions(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request, ChatBody)
        given = body.turns() if self._predictor.config.chat_template else body.conversation()
        return await self._answer(request, body, given)

    async def _answer(self, request: web.Request, body: SamplingBody, given: Given) -> web.StreamResponse:
        config = self._predictor.config
        prompt = await asyncio.to_thread(self._predictor.prompt, given)
        draw = Draw(prompt.token_ids, body.over(config.params), bool(body.ignore_eos), body.seed)
        if draw.params.best_of > config.slots:
            raise RefusedError(f"This endpoint draws at most {config.slots} candidates. Lower n or best_of.")
        answer = _Answer(
            config.submission_id, isinstance(body, ChatBody), len(prompt.token_ids), isinstance(given, Unfinished)
        )
        if not body.stream:
            return web.json_response(answer.whole(await self._chosen(given, draw, body.n or 1, answer)))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async with aclosing(self._chunks(given, draw, body, answer)) as chunks:
            async for chunk in chunks:
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _chosen(self, given: Given, draw: Draw, count: int, answer: _Answer) -> list[Candidate]:
        candidates = await self._predictor.candidates(given, draw)
        answer.completion_tokens = sum(candidate.tokens for candidate in candidates)
        return [replace(candidate, index=rank) for rank, candidate in enumerate(candidates[:count])]

    async def _chunks(
        self, given: Given, draw: Draw, body: SamplingBody, answer: _Answer
    ) -> AsyncGenerator[dict[str, Any]]:
        try:
            if draw.params.best_of > (body.n or 1):
                # The best is known only when all have ended.
                for candidate in await self._chosen(given, draw, body.n or 1, answer):
                    yield answer.chunk(candidate)
            else:
                async with aclosing(self._predictor.stream(draw)) as stretches:
                    async for stretch in stretches:
                        answer.completion_tokens += stretch.tokens
                        yield answer.chunk(stretch)
        except GuanacoError as error:
            yield error_body(str(error), 503)
            return
        if body.stream_options and body.stream_options.include_usage:
            yield answer.usage_chunk()

"""Requests to llama.cpp's server."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import aiohttp

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.engine import LEAST_DIVISOR, Candidate, Draw, EngineServer, safe_divisor

# vLLM applies the temperature before min_p and top_p; llama.cpp's default applies it after.
_SAMPLERS = ["penalties", "top_k", "temperature", "min_p", "top_p"]
# This route, unlike the engine's OpenAI one, counts the tokens of every candidate.
_COMPLETION = "/completion"
# A bias that outweighs any logit, and a lesser one at which the loser's share still fits a 32-bit float.
_FORCING, _FAVOURING = 1000, 45


class LlamaCppServer(EngineServer):
    def __init__(self, session: aiohttp.ClientSession, control_tokens: Collection[str], slots: int) -> None:
        super().__init__(session, control_tokens)
        self._slots, self._free_slots, self._first_in_line = slots, asyncio.Semaphore(slots), asyncio.Lock()

    async def version(self) -> str:
        return f"llama.cpp {(await self._ask('/props'))['build_info']}"

    async def complete(self, draw: Draw) -> list[Candidate]:
        async with self._turn(draw):
            answer = await self._ask(_COMPLETION, self._body(draw, stream=False))
        return [self._candidate(choice) for choice in (answer if isinstance(answer, list) else [answer])]

    async def stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        # Tokens that may begin a stopping word. The engine drops their text if the reply ends at its limit first.
        held: dict[int, list[int]] = {}
        async with self._turn(draw), aclosing(self._events(_COMPLETION, self._body(draw, stream=True))) as choices:
            async for choice in choices:
                stretch = self._candidate(choice)
                earlier = held.pop(stretch.index, [])
                if stretch.finish_reason == "length" and earlier:
                    text = (await self._ask("/detokenize", {"tokens": earlier}))["content"]
                    stretch = replace(stretch, text=self._without_controls(text))
                elif not choice["content"]:
                    held[stretch.index] = earlier + choice["tokens"]
                yield stretch

    async def log_probabilities(self, token_ids: Sequence[int], start: int) -> list[float | None]:
        """The engine scores only what it writes, so it is made to write each token in turn, on its cached prefix.

        A grammar could force them all in one request, but a part of a character in it aborts the engine.
        """
        return [await self._log_probability(token_ids[:at], token_ids[at]) for at in range(start, len(token_ids))]

    async def _log_probability(self, before: Sequence[int], token: int) -> float | None:
        # It reports nothing for a token that is part of a character, and older builds fail the request.
        with suppress(TransientError):
            if written := await self._write_one(before, {token: _FORCING}):
                return written["logprob"] if written["id"] == token else None
        # So such a token is weighed against a whole character, which is written in its place.
        whole = (await self._ask("/tokenize", {"content": "a"}))["tokens"][-1]
        alone = await self._write_one(before, {whole: _FORCING})
        both = await self._write_one(before, {whole: _FORCING + _FAVOURING, token: _FORCING}, shares=True)
        shares = {one["id"]: one["prob"] for one in both.get("top_probs", ())}
        if alone.get("logprob") is None or not (shares.get(token) and shares.get(whole)):
            return None
        return float(alone["logprob"]) + math.log(shares[token] / shares[whole]) + _FAVOURING

    async def _write_one(self, before: Sequence[int], bias: dict[int, int], *, shares: bool = False) -> dict[str, Any]:
        """The token written, with its log-probability before the bias, or with the biased tokens' `shares` after it."""
        body = {
            "prompt": before,
            "n_predict": 1,
            "logit_bias": list(bias.items()),
            "samplers": ["top_k"],
            "top_k": len(bias),
            "n_probs": len(bias),
            "post_sampling_probs": shares,
            "response_fields": ["completion_probabilities"],
        }
        return next(iter((await self._ask(_COMPLETION, body) or {}).get("completion_probabilities", ())), {})

    async def last_hidden_states(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]:
        # Unless told not to, the engine scales each state to a length of 1.
        answers = await self._ask("/embeddings", {"input": inputs, "embd_normalize": -1})
        states = [one["embedding"][0] for one in sorted(answers, key=lambda one: one["index"])]
        return [[math.nan if value is None else value for value in state] for state in states]

    @asynccontextmanager
    async def _turn(self, draw: Draw) -> AsyncIterator[None]:
        """Draws wait for their slots here, in order.

        In the engine's own line, a draw of several candidates can be overtaken again and again. A latency table would
        then miss the very requests that wait longest.
        """
        async with AsyncExitStack() as held:
            async with self._first_in_line:
                for _ in range(min(draw.params.best_of, self._slots)):
                    await held.enter_async_context(self._free_slots)
            yield

    def _body(self, draw: Draw, *, stream: bool) -> dict[str, Any]:
        params = draw.params
        repeat_penalty = safe_divisor(params.repetition_penalty)
        return {
            "prompt": draw.token_ids,
            "n": params.best_of,
            "n_predict": params.max_output_tokens,
            "n_probs": int(params.best_of > 1 and not stream),
            "samplers": _SAMPLERS,
            "temperature": safe_divisor(params.temperature) if params.temperature >= LEAST_DIVISOR else 0,
            "top_k": params.top_k,
            "top_p": params.top_p,
            "min_p": params.min_p,
            "presence_penalty": params.presence_penalty,
            "frequency_penalty": params.frequency_penalty,
            "repeat_penalty": repeat_penalty,
            "logit_bias": _refund_for_the_prompt(draw, repeat_penalty),
            "repeat_last_n": len(draw.token_ids) + params.max_output_tokens,
            "stop": params.stopping_words,
            "preserved_tokens": self._controls_in_stopping_words(draw),
            "ignore_eos": draw.ignore_eos,
            "seed": -1 if draw.seed is None else draw.seed % 2**31,
            "stream": stream,
        }

    def _candidate(self, choice: dict[str, Any]) -> Candidate:
        if "error" in choice:
            raise TransientError(f"The engine failed: {choice['error']}")
        text = self._without_controls(choice["content"])
        if not choice["stop"]:
            return Candidate(choice["index"], text)
        scored = choice.get("completion_probabilities", ())
        return Candidate(
            index=choice["index"],
            text=text,
            tokens=choice["tokens_predicted"],
            finish_reason="length" if choice["stop_type"] == "limit" else "stop",
            log_probabilities=tuple(token["logprob"] for token in scored if token["logprob"] is not None),
        )


def _refund_for_the_prompt(draw: Draw, repeat_penalty: float) -> list[tuple[int, float]]:
    """Cancels the frequency penalty that the engine charges for tokens of the prompt.

    OpenAI and vLLM count only the reply's. Counting a long prompt's too would ban its commonest words.
    """
    if not (penalty := draw.params.frequency_penalty):
        return []
    # The bias is added before the repetition penalty, which divides positive logits and multiplies negative ones.
    refund = penalty * repeat_penalty if penalty > 0 else penalty / repeat_penalty
    return [(token, count * refund) for token, count in Counter(draw.token_ids).items()]

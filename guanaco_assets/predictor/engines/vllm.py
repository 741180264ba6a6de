"""Requests to vLLM's server."""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from typing import Any

import aiohttp

from guanaco_assets.predictor.engine import LEAST_DIVISOR, Candidate, Draw, EngineServer, safe_divisor
from guanaco_assets.predictor.plan import VLLM_MAX_TEMPERATURE

_COMPLETIONS = "/v1/completions"


class VllmServer(EngineServer):
    def __init__(
        self, session: aiohttp.ClientSession, control_tokens: Collection[str], end_tokens: Collection[int]
    ) -> None:
        """By itself vLLM ends a reply only at the tokens that the model's configs name."""
        super().__init__(session, control_tokens)
        self._end_tokens = list(end_tokens)

    async def version(self) -> str:
        return f"vLLM {(await self._ask('/version'))['version']}"

    async def complete(self, draw: Draw) -> list[Candidate]:
        answer = await self._ask(_COMPLETIONS, self._body(draw, stream=False))
        return [
            Candidate(
                index=choice["index"],
                text=self._without_controls(choice["text"]),
                tokens=len(choice["token_ids"]),
                finish_reason="length" if choice["finish_reason"] == "length" else "stop",
                log_probabilities=tuple(choice["logprobs"]["token_logprobs"]) if choice["logprobs"] else (),
            )
            for choice in answer["choices"]
        ]

    async def stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        tokens: Counter[int] = Counter()
        held: dict[int, str] = defaultdict(str)
        async with aclosing(self._events(_COMPLETIONS, self._body(draw, stream=True))) as events:
            async for event in events:
                for choice in event["choices"]:
                    index, finish = choice["index"], choice["finish_reason"]
                    tokens[index] += len(choice["token_ids"])
                    text = self._without_controls(held[index] + choice["text"])
                    if finish:
                        yield Candidate(index, text, tokens[index], "length" if finish == "length" else "stop")
                    else:
                        text, held[index] = _split_before_start_of(self._control_tokens, text)
                        yield Candidate(index, text)

    async def log_probabilities(self, token_ids: Sequence[int], start: int) -> list[float | None]:
        # With 0 it lists no likelier tokens beside each of the prompt's own.
        answer = await self._ask(_COMPLETIONS, {"prompt": token_ids, "max_tokens": 1, "prompt_logprobs": 0})
        listed = answer["choices"][0]["prompt_logprobs"]
        return [listed[place][str(token_ids[place])]["logprob"] for place in range(start, len(token_ids))]

    async def last_hidden_states(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]:
        # The activation would scale each state to a length of 1.
        answer = await self._ask("/v1/embeddings", {"input": inputs, "use_activation": False})
        states = [one["embedding"] for one in sorted(answer["data"], key=lambda one: one["index"])]
        return [[math.nan if value is None else value for value in state] for state in states]

    def _body(self, draw: Draw, *, stream: bool) -> dict[str, Any]:
        params = draw.params
        # At a temperature of 0 vLLM refuses more than one candidate. The likeliest token alone comes to the same.
        greedy = params.temperature < LEAST_DIVISOR
        return {
            "prompt": draw.token_ids,
            "n": params.best_of,
            "max_tokens": params.max_output_tokens,
            "logprobs": 0 if params.best_of > 1 and not stream else None,
            "return_token_ids": True,
            "temperature": 1 if greedy else min(params.temperature, VLLM_MAX_TEMPERATURE),
            "top_k": 1 if greedy else params.top_k,
            "top_p": max(params.top_p, LEAST_DIVISOR),  # It refuses 0, which leaves the likeliest token too.
            "min_p": params.min_p,
            "presence_penalty": params.presence_penalty,
            "frequency_penalty": params.frequency_penalty,
            "repetition_penalty": safe_divisor(params.repetition_penalty),
            "stop": params.stopping_words,
            "stop_token_ids": [] if draw.ignore_eos else self._end_tokens,  # ignore_eos does not cover these.
            "skip_special_tokens": not self._controls_in_stopping_words(draw),
            "spaces_between_special_tokens": False,
            "ignore_eos": draw.ignore_eos,
            "seed": None if draw.seed is None else draw.seed % 2**31,
            "stream": stream,
        }


def _split_before_start_of(control_tokens: Collection[str], text: str) -> tuple[str, str]:
    """vLLM's stretches are cut by characters, so one may end within a control token."""
    openings = {token[0] for token in control_tokens}
    for start, character in enumerate(text):
        if character in openings and any(token.startswith(text[start:]) for token in control_tokens):
            return text[:start], text[start:]
    return text, ""

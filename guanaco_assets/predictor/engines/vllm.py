"""Requests to vLLM's server."""

import math
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import aiohttp

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.draws import Candidate, Draw, FinishReason, Scored
from guanaco_assets.predictor.engine import LEAST_DIVISOR, EngineServer, safe_divisor
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.plan import VLLM_MAX_TEMPERATURE
from guanaco_assets.predictor.schemas import one_call
from guanaco_assets.submission.reply_options import Json

_COMPLETIONS = "/v1/completions"
# With these parsers of tool calls, vLLM takes `required` for `auto`.
_WITHOUT_A_GRAMMAR = ("gemma4", "minimax_m3", "k2_horizon", "inkling", "muse_glimmer", "poolside_v1", "hy_v4", "dots")


class VllmServer(EngineServer):
    _work_done = re.compile(rb"^vllm:(?:generation|prompt)_tokens_total\S* (\S+)", re.MULTILINE)

    def __init__(
        self, session: aiohttp.ClientSession, control_tokens: Collection[str], end_tokens: Collection[int]
    ) -> None:
        """By itself vLLM ends a reply only at the tokens that the model's configs name."""
        super().__init__(session, control_tokens)
        self._end_tokens = list(end_tokens)

    async def version(self) -> str:
        return f"vLLM {(await self._ask('/version'))['version']}"

    async def sequences_in_cache(self) -> float | None:
        found = re.search(rb'kv_cache_max_concurrency="([\d.]+)"', await self.metrics())
        return float(found[1]) if found else None

    async def _complete(self, draw: Draw) -> list[Candidate]:
        answer = await self._ask(_COMPLETIONS, self._body(draw, stream=False), draw.constraint)
        return [
            Candidate(
                index=choice["index"],
                text=self._without_controls(choice["text"]),
                tokens=len(choice["token_ids"]),
                finish_reason="length" if choice["finish_reason"] == "length" else "stop",
                scored=_scored_in(choice),
            )
            for choice in answer["choices"]
        ]

    async def _stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        tokens: Counter[int] = Counter()
        held: dict[int, str] = defaultdict(str)
        async with aclosing(self._events(_COMPLETIONS, self._body(draw, stream=True), draw.constraint)) as events:
            async for event in events:
                for choice in event["choices"]:
                    index, finish = choice["index"], choice["finish_reason"]
                    tokens[index] += len(choice["token_ids"])
                    text = self._without_controls(held[index] + choice["text"])
                    if finish:
                        ending: FinishReason = "length" if finish == "length" else "stop"
                        yield Candidate(index, text, tokens[index], ending, _scored_in(choice))
                    else:
                        text, held[index] = _split_before_start_of(self._control_tokens, text)
                        yield Candidate(index, text, scored=_scored_in(choice))

    @asynccontextmanager
    async def _chatting(self, draw: Draw) -> AsyncIterator[tuple[Json, int]]:
        """vLLM's parsers take all for thinking until it is closed, even if the model answers at once.

        So where the model is free to, its first token is drawn alone, and the parser is told which way it went.
        """
        assert draw.parsing
        parsing, drawn = draw.parsing, list[int]()
        thinks, opening = parsing.thinks, list(parsing.opening_tokens)
        if opening:
            if opening[1:] and draw.seed is None:  # Parts of a tag cannot be banned, so the same start is drawn again.
                draw = replace(draw, seed=secrets.randbits(31))
            short = draw.params.model_copy(update={"max_output_tokens": len(opening)})
            first = self._body(replace(draw, params=short, json_schema=None), stream=False)
            choice = (await self._ask(_COMPLETIONS, first))["choices"][0]
            if choice["token_ids"] == opening or choice["text"].lstrip().startswith(str(parsing.parsers.opening)):
                drawn = choice["token_ids"] if draw.params.max_output_tokens > len(opening) else []
            elif not choice["text"].isspace():
                banned = {} if opening[1:] else {opening[0]: -100}
                thinks, draw = False, replace(draw, logit_bias={**draw.logit_bias, **banned})
        own = {
            **self._sampling(draw),
            "kv_transfer_params": {"prompt_token_ids": [*draw.token_ids, *drawn]},  # In place of the messages.
            "chat_template_kwargs": {"enable_thinking": thinks, **(parsing.parsers.within_thinking if thinks else {})},
            "max_tokens": draw.params.max_output_tokens - len(drawn),
            "logprobs": draw.top_logprobs is not None,
            "top_logprobs": draw.top_logprobs,
        }
        if self._calls_in_json(draw):
            held_to = {"json": one_call(parsing.options.callable_tools)}
            own |= {"tools": None, "tool_choice": "none", "structured_outputs": held_to}
        yield own, len(drawn)

    def _can_demand_a_call(self, parsers: Parsers) -> bool:
        return parsers.tool_calls not in _WITHOUT_A_GRAMMAR

    def _check_answer(self, draw: Draw, usage: Json) -> None:
        assert draw.parsing
        if not 0 <= usage["prompt_tokens"] - len(draw.token_ids) <= len(draw.parsing.opening_tokens):
            raise RefusedError("This vLLM takes no token ids on its chat route. Tools and thinking need vLLM 0.32.")

    async def score(self, token_ids: Sequence[int], start: int, top: int = 0) -> list[Scored]:
        answer = await self._ask(_COMPLETIONS, {"prompt": token_ids, "max_tokens": 1, "prompt_logprobs": top})
        found = []
        for token, listed in list(zip(token_ids, answer["choices"][0]["prompt_logprobs"], strict=True))[start:]:
            ranked = sorted(listed.values(), key=lambda one: one["rank"])[:top]
            likeliest = tuple(Scored.of(one["decoded_token"], one["logprob"]) for one in ranked)
            found.append(Scored.of(listed[str(token)]["decoded_token"], listed[str(token)]["logprob"], likeliest))
        return found

    async def last_hidden_states(self, inputs: Sequence[Sequence[int]]) -> list[list[float]]:
        # The activation would scale each state to a length of 1.
        answer = await self._ask("/v1/embeddings", {"input": inputs, "use_activation": False})
        states = [one["embedding"] for one in sorted(answer["data"], key=lambda one: one["index"])]
        return [[math.nan if value is None else value for value in state] for state in states]

    def _body(self, draw: Draw, *, stream: bool) -> Json:
        ranked = draw.params.best_of > 1 and not stream
        return {
            **self._sampling(draw),
            **({"structured_outputs": {"json": draw.json_schema}} if draw.json_schema else {}),
            "prompt": draw.token_ids,
            "n": draw.params.best_of,
            "max_tokens": draw.params.max_output_tokens,
            "logprobs": 0 if ranked and draw.top_logprobs is None else draw.top_logprobs,
            "return_token_ids": True,
            "stream": stream,
        }

    def _sampling(self, draw: Draw) -> Json:
        params = draw.params
        # At a temperature of 0 vLLM refuses more than one candidate. The likeliest token alone comes to the same.
        greedy = params.temperature < LEAST_DIVISOR
        return {
            "logit_bias": dict(draw.logit_bias) or None,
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
        }


def _scored_in(choice: Json) -> tuple[Scored, ...]:
    if not (listed := choice.get("logprobs")):
        return ()
    return tuple(
        Scored.of(text, logprob, tuple(Scored.of(*one) for one in sorted(top.items(), key=lambda one: -one[1])))
        for text, logprob, top in zip(listed["tokens"], listed["token_logprobs"], listed["top_logprobs"], strict=True)
    )


def _split_before_start_of(control_tokens: Collection[str], text: str) -> tuple[str, str]:
    """vLLM's stretches are cut by characters, so one may end within a control token."""
    openings = {token[0] for token in control_tokens}
    for start, character in enumerate(text):
        if character in openings and any(token.startswith(text[start:]) for token in control_tokens):
            return text[:start], text[start:]
    return text, ""

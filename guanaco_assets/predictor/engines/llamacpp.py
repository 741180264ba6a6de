"""Requests to llama.cpp's server.

It notices that a whole request was dropped only after a second in which it has answered nobody, so never under load.
Whole replies are therefore streamed from it and joined. Those with log-probabilities or stopping words are not: its
streams omit some log-probabilities, and can lose or garble text that looks like the start of a stopping word.
"""

import asyncio
import hashlib
import json
import math
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace

import aiohttp

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.predictor.draws import Candidate, Draw, Scored
from guanaco_assets.predictor.engine import CHAT, ENDED_EARLY, LEAST_DIVISOR, STREAMING, EngineServer, safe_divisor
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.schemas import one_call
from guanaco_assets.predictor.tokens import JOINT, PromptTokenizer
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.submission.reply_options import Json

# vLLM applies the temperature before min_p and top_p; llama.cpp's default applies it after.
_SAMPLERS = ["penalties", "top_k", "temperature", "min_p", "top_p"]
# This route, unlike the engine's OpenAI one, counts the tokens of every candidate.
_COMPLETION = "/completion"
# A bias that outweighs any logit, and a lesser one at which the loser's share still fits a 32-bit float.
_FORCING, _FAVOURING = 1000, 45
_SCORES_KEPT = 20_000
_TRIAL_TEXT = (
    'Tools:\n\n{"name": "getCafé_2", "n": 1234567}\n    I\'ll go.\nIT\'S  late!\n\n<think>\n</think><tool_call>\n'
)


class LlamaCppServer(EngineServer):
    _work_done = re.compile(rb"^llamacpp:n_decode_total (\S+)", re.MULTILINE)

    def __init__(self, session: aiohttp.ClientSession, control_tokens: Collection[str], slots: int) -> None:
        super().__init__(session, control_tokens)
        self._slots, self._free_slots, self._first_in_line = slots, asyncio.Semaphore(slots), asyncio.Lock()
        self._scores: OrderedDict[bytes, Scored] = OrderedDict()
        self._splits_text_rightly = False

    async def version(self) -> str:
        return f"llama.cpp {(await self._ask('/props'))['build_info']}"

    async def _complete(self, draw: Draw) -> list[Candidate]:
        ranked = draw.params.best_of > 1
        if draw.top_logprobs is None and not draw.params.stopping_words:
            stretches: dict[int, list[Json]] = defaultdict(list)
            async with aclosing(self._stretches(draw, ranked=ranked)) as events:
                async for event in events:
                    stretches[event["index"]].append(event)
            if len(stretches) < draw.params.best_of or not all(parts[-1]["stop"] for parts in stretches.values()):
                raise TransientError(ENDED_EARLY)
            return [self._candidate(_joined(stretches[index])) for index in sorted(stretches)]
        async with self._turn(draw):
            answer = await self._ask(_COMPLETION, self._body(draw, stream=False, ranked=ranked), draw.constraint)
            choices = answer if isinstance(answer, list) else [answer]
            return [await self._with_every_score(draw, choice) for choice in choices]

    async def _with_every_score(self, draw: Draw, choice: Json) -> Candidate:
        """The engine lists no stopping word's tokens, and joins those that are parts of one character."""
        candidate = self._candidate(choice)
        if draw.top_logprobs is None or len(candidate.scored) == len(choice["tokens"]):
            return candidate
        scored = await self.score([*draw.token_ids, *choice["tokens"]], len(draw.token_ids), draw.top_logprobs)
        return replace(candidate, scored=tuple(scored))

    async def _stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        async with aclosing(self._stretches(draw, ranked=False)) as choices:
            async for choice in choices:
                yield self._candidate(choice)

    async def _stretches(self, draw: Draw, *, ranked: bool) -> AsyncGenerator[Json]:
        # Tokens that may begin a stopping word. The engine drops their text if the reply ends at its limit first.
        held: dict[int, list[int]] = {}
        body = self._body(draw, stream=True, ranked=ranked)
        async with self._turn(draw), aclosing(self._events(_COMPLETION, body, draw.constraint)) as choices:
            async for choice in choices:
                earlier = held.pop(choice["index"], [])
                if choice.get("stop_type") == "limit" and earlier:
                    choice["content"] = (await self._ask("/detokenize", {"tokens": earlier}))["content"]
                elif not choice["content"]:
                    held[choice["index"]] = earlier + choice["tokens"]
                yield choice

    async def _chat(self, body: Json, constraint: str | None) -> Json:
        if body["n_probs"] or body["stop"]:
            return await super()._chat(body, constraint)
        events = [event async for event in self._events(CHAT, body | STREAMING, constraint)]
        choices = [choice for event in events for choice in event["choices"]]
        if not (choices and choices[-1]["finish_reason"] and events[-1].get("usage")):
            raise TransientError(ENDED_EARLY)
        whole = choices[-1] | {"message": _joined_message([one["delta"] for one in choices])}
        return {"choices": [whole], "usage": events[-1]["usage"]}

    async def prepare_parsers(self, tokenizer: PromptTokenizer) -> None:
        """The chat route takes only text, and a model whose text is split otherwise writes nonsense."""
        own = tokenizer.without_bos().encode([Piece(_TRIAL_TEXT, from_template=False)])
        self._splits_text_rightly = (await self._ask("/tokenize", {"content": _TRIAL_TEXT}))["tokens"] == own

    @asynccontextmanager
    async def _chatting(self, draw: Draw) -> AsyncIterator[tuple[Json, int]]:
        assert draw.parsing
        if not self._splits_text_rightly:
            raise RefusedError(
                "llama.cpp cannot take tools or set thinking apart for this model, since it splits text otherwise than "
                "the model's tokenizer. Serve it on vLLM, or send no tools and submit it with `reasoning_parser: none`."
            )
        prompt = {"guanaco_history": draw.parsing.history, "guanaco_opening": draw.parsing.opening}
        variables = prompt | {"enable_thinking": draw.parsing.thinks}
        own = self._sampling(draw, ranked=False) | {"chat_template_kwargs": variables}
        if self._calls_in_json(draw):
            own |= {"tools": [], "tool_choice": "auto", "json_schema": one_call(draw.parsing.options.callable_tools)}
        async with self._turn(draw):
            yield own, 0

    def _can_demand_a_call(self, parsers: Parsers) -> bool:
        """Its own grammar for `required` lets the model write prose without end, so long as it does not stop."""
        return False

    def _read_message(self, message: Json, draw: Draw) -> Candidate:
        assert draw.parsing
        if JOINT in draw.parsing.history:  # The model may copy the joints that its prompt was given.
            message = json.loads(json.dumps(message, ensure_ascii=False).replace(JOINT, ""))
        if draw.parsing.thinks and message.get("content") == draw.parsing.parsers.opening:  # It was cut off at once.
            message = message | {"content": None}
        return super()._read_message(message, draw)

    async def score(self, token_ids: Sequence[int], start: int, top: int = 0) -> list[Scored]:
        """The engine scores only what it writes, so it is made to write each token in turn, on its cached prefix.

        A grammar could force them all in one request, but a part of a character in it aborts the engine. Scores are
        kept, since the choices of a question share all but their last tokens.
        """
        found, prefix = [], hashlib.blake2b(repr([top, *token_ids[:start]]).encode().rstrip(b"]"), digest_size=16)
        for at in range(start, len(token_ids)):
            prefix.update(b", %d" % token_ids[at])
            key = prefix.digest()
            if key not in self._scores:
                self._scores[key] = await self._scored(token_ids[:at], token_ids[at], top)
            self._scores.move_to_end(key)
            found.append(self._scores[key])
            if len(self._scores) > _SCORES_KEPT:
                self._scores.popitem(last=False)
        return found

    async def _scored(self, before: Sequence[int], token: int, top: int) -> Scored:
        # It reports nothing for a token that is part of a character, and older builds fail the request.
        with suppress(TransientError):
            if written := await self._write_one(before, {token: _FORCING}, top):
                scored = Scored.read(written)
                return scored if written["id"] == token else scored._replace(logprob=None)
        # So such a token is weighed against a whole character, which is written in its place.
        whole = (await self._ask("/tokenize", {"content": "a"}))["tokens"][-1]
        alone = await self._write_one(before, {whole: _FORCING}, top)
        both = await self._write_one(before, {whole: _FORCING + _FAVOURING, token: _FORCING}, 2, shares=True)
        shares, logprob = {one["id"]: one for one in both.get("top_probs", ()) if one["prob"]}, None
        if alone.get("logprob") is not None and token in shares and whole in shares:
            logprob = alone["logprob"] + math.log(shares[token]["prob"] / shares[whole]["prob"]) + _FAVOURING
        listed = {one["id"]: one["logprob"] for one in alone.get("top_logprobs", ())}
        likeliest = Scored.read(alone).likeliest if alone else ()
        return Scored("", listed.get(token, logprob), shares.get(token, {}).get("bytes", []), likeliest)

    async def _write_one(self, before: Sequence[int], bias: dict[int, int], top: int, *, shares: bool = False) -> Json:
        """The token written, with its log-probability before the bias, or with the biased tokens' `shares` after it."""
        body = {
            "prompt": before,
            "n_predict": 1,
            "logit_bias": list(bias.items()),
            "samplers": ["top_k"],
            "top_k": len(bias),
            "n_probs": max(top, 1),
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

    def _body(self, draw: Draw, *, stream: bool, ranked: bool) -> Json:
        return {
            **self._sampling(draw, ranked=ranked),
            **({"json_schema": draw.json_schema} if draw.json_schema else {}),
            "prompt": draw.token_ids,
            "n": draw.params.best_of,
            "preserved_tokens": self._controls_in_stopping_words(draw),
            "return_tokens": draw.top_logprobs is not None,
            "stream": stream,
        }

    def _sampling(self, draw: Draw, *, ranked: bool) -> Json:
        params = draw.params
        repeat_penalty = safe_divisor(params.repetition_penalty)
        return {
            "n_predict": params.max_output_tokens,
            "n_probs": int(ranked) if draw.top_logprobs is None else max(draw.top_logprobs, 1),
            "samplers": _SAMPLERS,
            "temperature": safe_divisor(params.temperature) if params.temperature >= LEAST_DIVISOR else 0,
            "top_k": params.top_k,
            "top_p": params.top_p,
            "min_p": params.min_p,
            "presence_penalty": params.presence_penalty,
            "frequency_penalty": params.frequency_penalty,
            "repeat_penalty": repeat_penalty,
            "logit_bias": [*_refund_for_the_prompt(draw, repeat_penalty), *draw.logit_bias.items()],
            "repeat_last_n": len(draw.token_ids) + params.max_output_tokens,
            "stop": params.stopping_words,
            "ignore_eos": draw.ignore_eos,
            "seed": -1 if draw.seed is None else draw.seed % 2**31,
        }

    def _candidate(self, choice: Json) -> Candidate:
        if "error" in choice:
            raise TransientError(f"The engine failed: {choice['error']}")
        text = self._without_controls(choice["content"])
        scored = tuple(map(Scored.read, choice.get("completion_probabilities", ())))
        if not choice["stop"]:
            return Candidate(choice["index"], text, scored=scored)
        return Candidate(
            index=choice["index"],
            text=text,
            tokens=choice["tokens_predicted"],
            finish_reason="length" if choice["stop_type"] == "limit" else "stop",
            scored=scored,
        )


def _joined(stretches: Sequence[Json]) -> Json:
    """One candidate's events as a whole answer."""
    *written, last = stretches
    scored = [token for one in written for token in one.get("completion_probabilities", ())]
    return last | {"content": "".join(one["content"] for one in stretches), "completion_probabilities": scored}


def _joined_message(deltas: Sequence[Json]) -> Json:
    message = {part: "".join(one.get(part) or "" for one in deltas) for part in ("content", "reasoning_content")}
    calls: dict[int, Json] = {}
    for piece in (call for one in deltas for call in one.get("tool_calls") or ()):
        call = calls.setdefault(piece["index"], {"type": "function", "function": {"name": "", "arguments": ""}})
        call["id"] = piece.get("id") or call.get("id")
        for part, text in piece.get("function", {}).items():
            call["function"][part] += text
    return {**message, "tool_calls": list(calls.values())}


def _refund_for_the_prompt(draw: Draw, repeat_penalty: float) -> list[tuple[int, float]]:
    """Cancels the frequency penalty that the engine charges for tokens of the prompt.

    OpenAI and vLLM count only the reply's. Counting a long prompt's too would ban its commonest words.
    """
    if not (penalty := draw.params.frequency_penalty):
        return []
    # The bias is added before the repetition penalty, which divides positive logits and multiplies negative ones.
    refund = penalty * repeat_penalty if penalty > 0 else penalty / repeat_penalty
    return [(token, count * refund) for token, count in Counter(draw.token_ids).items()]

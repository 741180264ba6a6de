"""Scores replies: by the default reward or a reward model to pick among candidates, or to judge battles."""

import asyncio
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from aiohttp import web

from guanaco_assets.errors import TransientError
from guanaco_assets.predictor.bodies import ScoreBody, read_body
from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.predictor.draws import Candidate
from guanaco_assets.predictor.engine import EngineServer
from guanaco_assets.predictor.plan import ModelFiles, PredictorConfig, RewardConfig
from guanaco_assets.predictor.prompt import Prompt, RewardPrompts, most_that_fits
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.conversation import Conversation

_PLAIN_TEMPLATE = (
    "{% for one in messages %}{{ '\n' if not loop.first }}{{ one.role | capitalize }}: {{ one.content }}{% endfor %}"
)


def best_first(candidates: Sequence[Candidate], scores: Sequence[float] | None = None) -> list[Candidate]:
    """With no scores, by mean token log-probability. Empty replies come last either way."""
    known = ([token.logprob for token in one.scored if token.logprob is not None] for one in candidates)
    scores = scores or [fmean(logprobs or [-math.inf]) for logprobs in known]
    ranks = [(bool(one.text.strip() or one.tool_calls), score) for one, score in zip(candidates, scores, strict=True)]
    return [candidates[place] for place in sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)]


@dataclass(frozen=True)
class ScoreHead:
    """A sequence classifier: the engine gives the last token's hidden state, and the head is applied here."""

    encoder: EngineServer
    weights: Sequence[float]

    @classmethod
    def load(cls, files: ModelFiles, encoder: EngineServer) -> "ScoreHead":
        return cls(encoder, json.loads(files.score_head.read_bytes()))

    async def scores(self, prompts: Sequence[Prompt]) -> list[float]:
        inputs = [tuple(prompt.token_ids) for prompt in prompts]
        distinct = list(filter(None, dict.fromkeys(inputs)))
        states = await self.encoder.last_hidden_states(distinct) if distinct else []
        scores = {ids: self._score(state) for ids, state in zip(distinct, states, strict=True)}
        return [scores.get(ids, -math.inf) for ids in inputs]

    def _score(self, state: Sequence[float]) -> float:
        score = sum(value * weight for value, weight in zip(state, self.weights, strict=True))
        if not math.isfinite(score):
            raise TransientError("The reward model gave a score that is not a number. Check its weights.")
        return score


@dataclass(frozen=True)
class RewardModel:
    prompts: RewardPrompts
    head: ScoreHead

    async def scores(self, given: Conversation | str, replies: Sequence[str]) -> list[float]:
        return await self.head.scores(await asyncio.to_thread(self.prompts.build, given, replies))


def load_reward(config: RewardConfig, files: ModelFiles, encoder: EngineServer) -> RewardModel:
    tokenizer = PromptTokenizer(files.tokenizer.read_bytes(), config.bos_token_id)
    return RewardModel(RewardPrompts(config, tokenizer), ScoreHead.load(files, encoder))


class Scorer:
    """A reward model that is served on its own, to judge battles."""

    def __init__(self, config: PredictorConfig, tokenizer: PromptTokenizer, head: ScoreHead) -> None:
        self.head = head
        self._tokenizer = tokenizer
        self._template = ChatTemplate(config.chat_template or _PLAIN_TEMPLATE)
        self._window = config.params.max_input_tokens

    async def answer(self, request: web.Request) -> web.Response:
        body = await read_body(request, ScoreBody)
        turns = [Turn(message.role, message.text) for message in body.messages]
        return web.json_response({"scores": await self.scores(turns, body.replies)})

    async def scores(self, turns: Sequence[Turn], replies: Sequence[str]) -> list[float]:
        return await self.head.scores(await asyncio.to_thread(self._prompts, turns, replies))

    def _prompts(self, turns: Sequence[Turn], replies: Sequence[str]) -> list[Prompt]:
        """All begin alike. To fit, the oldest turns go first, and then the question's start and each reply's end."""

        def prompts(context: Sequence[Turn], characters: int) -> list[Prompt]:
            opening = [Turn(role, text[max(len(text) - characters, 0) :]) for role, text, _ in context]
            chats = ([*opening, Turn("assistant", reply[:characters])] for reply in replies)
            return [Prompt.of(self._template.pieces(chat, to_answer=False), self._tokenizer) for chat in chats]

        def fit(context: Sequence[Turn], characters: int) -> bool:
            return all(len(one.token_ids) <= self._window for one in prompts(context, characters))

        longest = max(map(len, [*replies, *(turn.text for turn in turns)]))
        while len(turns) > 2 and not fit(turns, longest):
            turns = turns[2:]
        return prompts(turns, most_that_fits(longest, lambda characters: fit(turns, characters)))

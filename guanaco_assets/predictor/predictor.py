"""One model as its submission describes it: its prompts, its best replies, and how well it predicts a text."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry, Counter

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.bodies import SamplingBody
from guanaco_assets.predictor.chat_template import ChatTemplate, Turn
from guanaco_assets.predictor.draws import Candidate, Draw, Scored
from guanaco_assets.predictor.engine import EngineServer
from guanaco_assets.predictor.plan import PredictorConfig
from guanaco_assets.predictor.prompt import Prompt, PromptBuilder
from guanaco_assets.predictor.reward import RewardModel, best_first
from guanaco_assets.predictor.schemas import require_fit
from guanaco_assets.predictor.shaping import require_possible, shaped
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.submission.reply import Likelihood

# Messages for the model's own chat template are a tuple, and token ids a list.
Given = Conversation | str | list[int] | tuple[Turn, ...]
# Near the least that a 32-bit float can hold. It also stands for a probability that is not a number.
_LEAST_LOG_PROBABILITY = -80.0


class Predictor:
    def __init__(
        self,
        config: PredictorConfig,
        tokenizer: PromptTokenizer,
        engine: EngineServer,
        reward: RewardModel | None = None,
    ) -> None:
        self.config = config
        self.engine = engine
        self.metrics = CollectorRegistry()
        self._tokenizer = tokenizer
        self._reward = reward
        self._prompts = PromptBuilder.of(config.formatter, tokenizer, config.params.max_input_tokens)
        self._template = ChatTemplate(config.chat_template) if config.chat_template else None
        self._tokens = Counter("guanaco_tokens", "Tokens read and drawn.", ["kind"], registry=self.metrics)

    async def healthy(self) -> bool:
        return await self.engine.healthy() and (self._reward is None or await self._reward.head.encoder.healthy())

    def prompt(self, given: Given) -> Prompt:
        if isinstance(given, Conversation):
            require_possible(given, self._prompts.formatter, self.config.parsers)
            prompt = self._prompts.from_conversation(given)
        elif isinstance(given, str):
            prompt = self._prompts.from_text(given)
        elif isinstance(given, tuple):
            assert self._template
            pieces = self._template.pieces(given, variables=self.config.template_variables)
            prompt = self._prompts.checked(Prompt.of(pieces, self._tokenizer))
        else:
            prompt = self._prompts.checked(Prompt("", given))
        self._require_known(prompt.token_ids)
        return prompt

    def prepare(self, given: Given, asked: SamplingBody) -> tuple[Prompt, Draw]:
        """It runs the template, so it is for a thread."""
        prompt, submitted = self.prompt(given), self.config.params
        if isinstance(given, Conversation) and (given.response_format or given.shown_tools):
            submitted = submitted.model_copy(update={"stopping_words": ()})  # They would end the JSON half-way.
        params = asked.over(submitted, room=submitted.context - len(prompt.token_ids))
        if params.best_of > self.config.slots:
            raise RefusedError(f"This endpoint draws at most {self.config.slots} candidates. Lower n or best_of.")
        bias = asked.logit_bias or {}
        self._require_known(list(bias), "logit_bias: token")
        draw = Draw(prompt.token_ids, params, bool(asked.ignore_eos), asked.seed, bias, asked.wanted_logprobs)
        if isinstance(given, Conversation):
            draw = shaped(draw, given, prompt, self._prompts, self.config.parsers)
        return prompt, draw

    async def echo(self, prompt: Prompt, top: int | None) -> Candidate:
        """The prompt as the first stretch of a completion. Nothing predicts its first token."""
        text, first = (
            prompt.text or self._tokenizer.spell(prompt.token_ids),
            self._tokenizer.spell(prompt.token_ids[:1]),
        )
        if top is None:
            return Candidate(0, text)
        return Candidate(0, text, scored=(Scored.of(first, None), *await self.engine.score(prompt.token_ids, 1, top)))

    def is_control(self, token: Scored) -> bool:
        """llama.cpp spells a control token as nothing."""
        return not token.spelling or token.text in self._tokenizer.control_tokens

    def _require_known(self, token_ids: list[int], what: str = "Token") -> None:
        if not all(0 <= token < self.config.vocab_size for token in token_ids):
            raise RefusedError(f"{what} ids must be from 0 to {self.config.vocab_size - 1}.")

    async def candidates(self, given: Given, draw: Draw) -> list[Candidate]:
        """Best first."""
        candidates = await self.engine.complete(draw)
        self._tokens.labels("prompt").inc(len(draw.token_ids))
        self._tokens.labels("completion").inc(sum(candidate.tokens for candidate in candidates))
        for candidate in candidates:
            await _require_fit(draw, candidate)
        if self._reward is None or len(candidates) == 1:
            return best_first(candidates)
        read = given if isinstance(given, Conversation | str) else self._tokenizer.decode(draw.token_ids)
        return best_first(candidates, await self._reward.scores(read, [one.shown for one in candidates]))

    async def stream(self, draw: Draw) -> AsyncGenerator[Candidate]:
        self._tokens.labels("prompt").inc(len(draw.token_ids))
        texts: dict[int, list[str]] = defaultdict(list)
        async with aclosing(self.engine.stream(draw)) as stretches:
            async for stretch in stretches:
                texts[stretch.index].append(stretch.text)
                if stretch.finish_reason:
                    self._tokens.labels("completion").inc(stretch.tokens)
                    await _require_fit(draw, replace(stretch, text="".join(texts[stretch.index])))
                yield stretch

    async def likelihood(self, after: Conversation | str, text: str) -> Likelihood:
        scored = await asyncio.to_thread(continuation, self._prompts, self.config.params.context, after, text)
        self._require_known(scored.token_ids)
        self._tokens.labels("prompt").inc(len(scored.token_ids))
        return scored.likelihood([one.logprob for one in await self.engine.score(scored.token_ids, scored.start)])

    def reward_input(self, conversation: Conversation, prompt: Prompt, reply: str) -> str:
        return self._reward.prompts.build(conversation, [reply])[0].text if self._reward else prompt.text


async def _require_fit(draw: Draw, candidate: Candidate) -> None:
    """A reply that the limit or the request's own stopping word ended early is the caller's to judge."""
    if draw.json_schema and candidate.finish_reason == "stop" and not draw.params.stopping_words:
        await asyncio.to_thread(require_fit, candidate.text, draw.json_schema)


@dataclass(frozen=True)
class Continuation:
    """A prompt and a text as one list of tokens. Those from `start` on are scored, and spell `size` bytes.

    The result is in bits and bytes, since those compare across tokenizers.
    """

    token_ids: list[int]
    start: int
    size: int

    def likelihood(self, log_probabilities: Sequence[float | None]) -> Likelihood:
        least = _LEAST_LOG_PROBABILITY
        nats = -sum(one if one is not None and one > least else least for one in log_probabilities)
        return Likelihood(bits=nats / math.log(2), bytes=self.size)


def continuation(prompts: PromptBuilder, context: int, after: Conversation | str, text: str) -> Continuation:
    """`text` as the reply to a conversation, or as the rest of a plain text. What does not fit `context` is cut."""
    tokenizer, room = prompts.tokenizer, context - 1  # An engine wants room to write a token.
    text = text[: room * tokenizer.longest_token]
    if isinstance(after, str):
        prompt = Prompt.of([Piece(after[-room * tokenizer.longest_token :], from_template=False)], tokenizer)
    else:
        tokenizer, text = prompts.formatters_tokenizer, prompts.formatter.gap + text
        prompt = _leaving_room(prompts, after, max(room - tokenizer.count(text), room // 2))
    # Encoded together, since a text's first token depends on what it follows.
    whole = tokenizer.encode([*prompt.pieces, Piece(text, from_template=False)])
    shared = next(
        (at for at, pair in enumerate(zip(prompt.token_ids, whole, strict=False)) if pair[0] != pair[1]), None
    )
    start = max(len(prompt.token_ids) if shared is None else shared, 1)
    dropped = max(start - max(room - 1, 1), 0)
    kept, start = whole[dropped : dropped + max(room, 2)], start - dropped
    size = len(tokenizer.decode(kept).encode()) - len(tokenizer.decode(kept[:start]).encode())
    return Continuation(kept, min(start, len(kept)), max(size, 0))


def _leaving_room(prompts: PromptBuilder, conversation: Conversation, window: int) -> Prompt:
    with suppress(RefusedError):  # The templates alone need more, so the text is cut instead.
        return replace(prompts, window=min(window, prompts.window)).from_conversation(conversation)
    return prompts.from_conversation(conversation)

"""Works out how well the model predicts a given text, in bits and bytes, which compare across tokenizers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.prompt import Prompt, PromptBuilder
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.submission.likelihood import Likelihood

# Near the least that a 32-bit float can hold. It also stands for a probability that is not a number.
_LEAST_LOG_PROBABILITY = -80.0


@dataclass(frozen=True)
class Continuation:
    """A prompt and a text as one list of tokens. Those from `start` on are scored, and spell `size` bytes."""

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

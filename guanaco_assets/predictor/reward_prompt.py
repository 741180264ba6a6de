"""What a reward model reads: the conversation in its own format and window, then one candidate."""

from collections.abc import Sequence

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.chat_template import OwnFormat
from guanaco_assets.predictor.plan import RewardConfig
from guanaco_assets.predictor.prompt import Prompt, PromptBuilder, most_that_fits
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.conversation import Conversation, Unfinished
from guanaco_assets.submission.formatter import Piece


class RewardPrompts:
    def __init__(self, config: RewardConfig, tokenizer: PromptTokenizer) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._conversations = PromptBuilder.of(config.formatter, tokenizer, config.prompt_tokens)

    def build(self, given: Conversation | str, replies: Sequence[str]) -> list[Prompt]:
        """All begin alike, however long each reply is, so that their scores can be compared."""
        if isinstance(given, str):
            return [self._with_reply(self._tokenizer, [self._end_of(given)], reply, []) for reply in replies]
        opening, formatter = self._conversations.from_conversation(given), self._conversations.formatter
        gap = formatter.gap if isinstance(formatter, OwnFormat) else " " if opening.text[-1:].strip() else ""
        texts = [reply.rstrip() if isinstance(given, Unfinished) else gap + reply.strip() for reply in replies]
        tokenizer = self._conversations.formatters_tokenizer
        return [self._with_reply(tokenizer, opening.pieces, text, formatter.closing(given)) for text in texts]

    def _end_of(self, text: str) -> Piece:
        def last(characters: int) -> Piece:
            return Piece(text[len(text) - characters :], from_template=True)

        window = self._config.prompt_tokens
        return last(most_that_fits(len(text), lambda kept: len(self._tokenizer.encode([last(kept)])) <= window))

    def _with_reply(
        self, tokenizer: PromptTokenizer, opening: Sequence[Piece], reply: str, closing: Sequence[Piece]
    ) -> Prompt:
        def keeping(characters: int) -> Prompt:
            return Prompt.of([*opening, Piece(reply[:characters], from_template=False), *closing], tokenizer)

        def fits(prompt: Prompt) -> bool:
            return len(prompt.token_ids) <= self._config.window

        if fits(whole := keeping(len(reply))):
            return whole
        if not fits(keeping(0)):
            raise RefusedError(
                f"The end of reward_formatter's bot_template leaves no room for a reply in the reward model's "
                f"{self._config.window} tokens. Shorten it."
            )
        return keeping(most_that_fits(len(reply), lambda kept: fits(keeping(kept))))

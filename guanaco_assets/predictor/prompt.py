"""Formats a conversation for a model or its reward model, and cuts it down to the input window."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.own_format import OwnFormat
from guanaco_assets.predictor.plan import RewardConfig
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.conversation import Conversation, Message, Unfinished
from guanaco_assets.submission.formatter import Formatter, OwnTemplate, Piece

# How much there is to cut, and the conversation that results from keeping a given amount of it.
Cut = tuple[int, Callable[[int], Conversation]]


@dataclass(frozen=True)
class Prompt:
    text: str
    token_ids: list[int]
    pieces: Sequence[Piece] = ()
    cut_to: Conversation | None = None  # What is left of a conversation that was too long.

    @classmethod
    def of(cls, pieces: Sequence[Piece], tokenizer: PromptTokenizer) -> "Prompt":
        return cls("".join(piece.text for piece in pieces), tokenizer.encode(pieces), pieces)


@dataclass(frozen=True)
class PromptBuilder:
    formatter: Formatter | OwnFormat
    tokenizer: PromptTokenizer
    window: int

    @classmethod
    def of(cls, formatter: Formatter | OwnTemplate, tokenizer: PromptTokenizer, window: int) -> "PromptBuilder":
        return cls(
            OwnFormat(formatter, tokenizer) if isinstance(formatter, OwnTemplate) else formatter, tokenizer, window
        )

    @property
    def formatters_tokenizer(self) -> PromptTokenizer:
        """For the formatter's pieces. A model's own template writes the BOS itself, if it wants one."""
        return self.tokenizer.without_bos() if isinstance(self.formatter, OwnFormat) else self.tokenizer

    def from_text(self, text: str) -> Prompt:
        """A raw prompt is its sender's own template, and is never cut."""
        return self.checked(Prompt.of([Piece(text, from_template=True)], self.tokenizer))

    def from_conversation(self, conversation: Conversation) -> Prompt:
        if whole := self._fitting(conversation):
            return self.checked(whole)
        kept = self._truncate(conversation)
        return self.checked(replace(self._render(kept), cut_to=kept))

    def checked(self, prompt: Prompt) -> Prompt:
        if not prompt.token_ids:
            raise RefusedError("The prompt is empty. Send some text.")
        if len(prompt.token_ids) > self.window:
            raise RefusedError(
                f"The prompt has {len(prompt.token_ids)} tokens, and max_input_tokens is {self.window}. Shorten it."
            )
        return prompt

    def _render(self, conversation: Conversation) -> Prompt:
        return Prompt.of(self._pieces(conversation), self.formatters_tokenizer)

    def _pieces(self, conversation: Conversation) -> list[Piece]:
        if not isinstance(conversation, Unfinished):
            return self.formatter.pieces(conversation)
        # As the model saw it when it had written this much.
        *before, last = conversation.chat_history
        opening = self.formatter.pieces(conversation.model_copy(update={"chat_history": tuple(before)}))
        return [*opening, Piece(last.message and self.formatter.gap + last.message, from_template=False)]

    def _fits(self, conversation: Conversation) -> bool:
        return self._fitting(conversation) is not None

    def _fitting(self, conversation: Conversation) -> Prompt | None:
        # A name is repeated in every message, so a small request can spell a text too large to hold.
        pieces = self._pieces(conversation)
        if sum(len(piece.text) for piece in pieces) > self.window * self.tokenizer.longest_token:
            return None
        prompt = Prompt.of(pieces, self.formatters_tokenizer)
        return prompt if len(prompt.token_ids) <= self.window else None

    def _truncate(self, conversation: Conversation) -> Conversation:
        memory = conversation.memory
        half = most_that_fits(len(memory), lambda kept: self.tokenizer.count(memory[:kept]) <= self.window // 2)
        conversation = conversation.model_copy(update={"memory": memory[:half]})
        for cut in (_example_prompt, self._old_history, _memory, _newest_message):
            size, keeping = cut(conversation)
            if self._fits(keeping(0)):
                return self._longest(size, keeping)
            conversation = keeping(0)
        raise RefusedError(
            f"The formatter's templates and the {'tools' if conversation.shown_tools else 'names'} alone take "
            f"{len(self._render(conversation).token_ids)} tokens, and max_input_tokens is {self.window}. "
            "Shorten them, or raise max_input_tokens."
        )

    def _longest(self, size: int, keeping: Callable[[int], Conversation]) -> Conversation:
        return keeping(most_that_fits(size, lambda kept: self._fits(keeping(kept))))

    def _old_history(self, conversation: Conversation) -> Cut:
        newest = conversation.newest
        old = conversation.chat_history[: -len(newest)]

        def with_old(messages: tuple[Message, ...]) -> Conversation:
            if len(messages) < len(old) and isinstance(self.formatter, OwnFormat):
                no_start = ("tool",) if self.formatter.takes_greeting else ("tool", "assistant")
                messages = tuple(dropwhile(lambda turn: conversation.role_of(turn) in no_start, messages))
            return conversation.model_copy(update={"chat_history": messages + newest})

        if self.formatter.truncate_by_message:
            return len(old), lambda kept: with_old(old[len(old) - kept :])
        size = sum(_length(turn) for turn in old)
        return size, lambda kept: with_old(tuple(_last_characters(old, kept))[::-1])


def _example_prompt(conversation: Conversation) -> Cut:
    text = conversation.prompt
    return len(text), lambda kept: conversation.model_copy(update={"prompt": _tail(text, kept)})


def _memory(conversation: Conversation) -> Cut:
    text = conversation.memory
    return len(text), lambda kept: conversation.model_copy(update={"memory": text[:kept]})


def _newest_message(conversation: Conversation) -> Cut:
    history = conversation.chat_history

    def keeping(kept: int) -> Conversation:
        return conversation.model_copy(update={"chat_history": tuple(_ending(turn, kept) for turn in history)})

    return sum(len(turn.message) for turn in history), keeping


def _last_characters(messages: tuple[Message, ...], kept: int) -> Iterator[Message]:
    """Newest first. A message that loses its start keeps its template, so no control token is split."""
    for turn in reversed(messages):
        if kept <= 0:
            return
        yield _ending(turn, kept)
        kept -= _length(turn)


def _length(turn: Message) -> int:
    return max(len(turn.message), 1)


def _ending(turn: Message, kept: int) -> Message:
    return turn.model_copy(update={"message": _tail(turn.message, kept)})


def _tail(text: str, kept: int) -> str:
    return text[max(len(text) - kept, 0) :]


def most_that_fits(size: int, fits: Callable[[int], bool]) -> int:
    """The largest amount up to `size` that fits, given that 0 does.

    Doubling upwards keeps the cost in step with the window, however long the text is.
    """
    low, high = 0, min(size, 256)
    while fits(high):
        if high == size:
            return size
        low, high = high, min(size, high * 2)
    return low + bisect_left(range(low + 1, high), True, key=lambda kept: not fits(kept))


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

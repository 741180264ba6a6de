"""Prompts of a set length that share no prefix, since a cached prefix is up to 90 times cheaper.

They are unseeded on purpose: a second profile of the same server must miss its cache too.
"""

import itertools
import random

from guanaco_assets.submission.results import CHAT_FORM

Prompt = list[int] | str

# Under the size of every vocabulary in common use.
ASSUMED_VOCAB_SIZE = 30_000

# Each is one token in common vocabularies, so that length follows the number of words.
_WORDS = (
    "time year people way day man thing woman life child world school state family student group country "
    "problem hand part place case week company system program question work night point home water room "
    "mother area money story fact month book eye job word business issue side kind head house service "
    "friend father power hour game line end member law car city name team minute idea body back face "
    "level office door health person art war history party result change morning reason girl moment air "
    "teacher force food music paper table tree river road light fire field market window"
)


class TokenPrompts:
    """Random ids. No first token comes again until all have been used."""

    form = "token ids"

    def __init__(self, vocab_size: int | None) -> None:
        size = vocab_size or ASSUMED_VOCAB_SIZE
        # Control tokens and raw bytes sit at the two ends of a vocabulary.
        self._ids = range(size // 10, size - size // 10)
        self._first_ids = itertools.cycle(random.sample(self._ids, len(self._ids)))

    def make(self, tokens: int) -> Prompt:
        return [next(self._first_ids), *random.choices(self._ids, k=tokens - 1)]

    def tolerance(self, tokens: int) -> float:
        return 1  # a server may add its BOS


class TextPrompts:
    """Random words, for a server that refuses ids. No opening pair comes again until all have been used."""

    form = "text"

    def __init__(self) -> None:
        self._words = _WORDS.split()
        random.shuffle(self._words)
        self._openings = itertools.cycle(pair[::-1] for pair in itertools.product(self._words, repeat=2))
        self._tokens_per_word = 1.0
        self._added_tokens = 0.0

    def of_words(self, count: int) -> str:
        return " ".join([*next(self._openings), *random.choices(self._words, k=count)][:count])

    def calibrate(self, short: tuple[int, int], long: tuple[int, int]) -> None:
        """Fits a line through two counts of words and of the tokens that the server made of them."""
        self._tokens_per_word = (long[1] - short[1]) / (long[0] - short[0])
        self._added_tokens = short[1] - self._tokens_per_word * short[0]

    def make(self, tokens: int) -> Prompt:
        return self.of_words(max(1, round((tokens - self._added_tokens) / self._tokens_per_word)))

    def tolerance(self, tokens: int) -> float:
        return max(4, 0.05 * tokens)


class ChatPrompts(TextPrompts):
    """Random words as a user's message. It asks for a long reply, since few chat servers can be told not to stop."""

    form = CHAT_FORM

    def of_words(self, count: int) -> str:
        return f"{super().of_words(count)}\n\nWrite a very long story with these words."

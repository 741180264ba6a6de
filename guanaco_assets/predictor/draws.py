"""What an engine is asked to write, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.submission.reply import tool_call_in, with_calls
from guanaco_assets.submission.reply_options import Json, ReplyOptions
from guanaco_assets.submission.spec import GenerationParams

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Parsing:
    """For a draw that needs the engine's parsers, which only its chat route has."""

    options: ReplyOptions
    thinks: bool
    parsers: Parsers
    # The tokens with which the model may begin to think, if it is free to answer at once instead.
    opening_tokens: tuple[int, ...]
    # The prompt as safe text, for an engine whose chat route takes no ids: up to the reply's turn, and from there on.
    history: str
    opening: str


@dataclass(frozen=True)
class Draw:
    """`params.best_of` candidates on one shared prefill."""

    token_ids: list[int]
    params: GenerationParams
    ignore_eos: bool = False
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None  # None asks for no log-probabilities, and 0 only for those of the tokens written.
    json_schema: Json | None = None
    parsing: Parsing | None = None

    @property
    def constraint(self) -> str | None:
        """The field of the request that the engine makes a grammar of, and so may refuse."""
        return (
            "response_format" if self.json_schema else "tools" if self.parsing and self.parsing.options.tools else None
        )


class Scored(NamedTuple):
    """A token, in the model's own distribution: before penalties, temperature and the rest."""

    text: str
    logprob: float | None  # None stands for one that is not a number.
    spelling: list[int]  # Its bytes, which may be part of a character.
    likeliest: "tuple[Scored, ...]" = ()

    @classmethod
    def of(cls, text: str, logprob: float | None, likeliest: "tuple[Scored, ...]" = ()) -> "Scored":
        return cls(text, logprob, list(text.encode()), likeliest)

    @classmethod
    def read(cls, entry: Json) -> "Scored":
        """From OpenAI's form, which both engines write."""
        likeliest = tuple(map(cls.read, entry.get("top_logprobs") or ()))
        return cls(entry["token"], entry["logprob"], entry.get("bytes") or [], likeliest)


@dataclass(frozen=True)
class Candidate:
    """A whole candidate or, in a stream, its next stretch: then only the last has tokens and a finish."""

    index: int
    text: str
    tokens: int = 0
    finish_reason: FinishReason | None = None
    scored: tuple[Scored, ...] = ()
    thinking: str = ""
    tool_calls: tuple[Json, ...] = ()  # In OpenAI's form. In a stream they are its deltas.

    @property
    def shown(self) -> str:
        return with_calls(self.text, list(filter(None, map(tool_call_in, self.tool_calls))))

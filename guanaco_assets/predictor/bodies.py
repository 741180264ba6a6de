"""The bodies of the requests that an endpoint takes, and how one is read."""

import json
from typing import Annotated, Any, Literal, Self, TypeVar

from aiohttp import web
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.chat_template import Turn
from guanaco_assets.redaction import printable
from guanaco_assets.submission import spec
from guanaco_assets.submission.chat_forms import ChatMessage, OpenAiChat, as_conversation
from guanaco_assets.submission.conversation import Conversation, Unfinished
from guanaco_assets.submission.documents import MAX_NESTING
from guanaco_assets.submission.reply_options import ReplyOptions
from guanaco_assets.validation import HALF_A_CHARACTER, LONE_SURROGATE, deeper_than, no_boolean, problems

_NOT_AN_OBJECT = f"The body must be a JSON object, nested at most {MAX_NESTING} deep."
_MOST_PROMPTS = 256
# These say who is asking, or how a host should bill, store or hasten the work. None changes the answer.
_FOR_THE_HOST = (
    *("user", "safety_identifier", "metadata", "store", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "cache_prompt", "request_id"),
)
# Fields that clients send even when they are off, with the values that say so.
_OFF: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("top_a", "mirostat", "mirostat_mode", "min_tokens", "use_beam_search", "dry_multiplier"), (0,)),
    **dict.fromkeys(("typical_p", "tfs", "tfs_z", "length_penalty", "skip_special_tokens"), (1,)),
    "add_generation_prompt": (True,),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "response_format": ({"type": "text"},),
}

TopLogprobs = Annotated[int, Field(ge=0, le=20)]
Body = TypeVar("Body", bound=BaseModel)
Instance = Annotated[
    Annotated[str, Tag("text")] | Annotated[Conversation, Tag("conversation")],
    Discriminator(lambda given: "text" if isinstance(given, str) else "conversation"),
]


class PredictBody(BaseModel):
    instances: list[Instance] = Field(min_length=1, max_length=64)


class LikelihoodBody(BaseModel):
    after: Instance
    text: str = Field(min_length=1)


class ScoreBody(BaseModel):
    messages: list[ChatMessage] = Field(min_length=1)
    replies: list[str] = Field(min_length=1, max_length=64)


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class SamplingBody(BaseModel):
    """What a request leaves out comes from the submission."""

    model_config = ConfigDict(allow_inf_nan=False)

    model: str | None = None
    echo: bool | None = False
    temperature: spec.Temperature | None = None
    top_p: spec.TopP | None = None
    min_p: spec.MinP | None = None
    top_k: spec.TopK | None = None
    presence_penalty: spec.Penalty | None = None
    frequency_penalty: spec.Penalty | None = None
    repetition_penalty: spec.RepetitionPenalty | None = None
    stop: spec.StoppingWords | None = None
    max_tokens: int | None = Field(None, ge=0)
    max_completion_tokens: int | None = Field(None, ge=0)
    n: spec.BestOf | None = None
    best_of: spec.BestOf | None = None
    seed: int | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    ignore_eos: bool | None = False
    stream: bool | None = False
    stream_options: StreamOptions | None = None

    _no_booleans = field_validator(
        *("temperature", "top_p", "min_p", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty"),
        *("max_tokens", "max_completion_tokens", "n", "best_of", "seed"),
        mode="before",
    )(no_boolean)

    @field_validator("max_tokens", "max_completion_tokens", mode="before")
    @classmethod
    def _no_limit(cls, count: Any, field: ValidationInfo) -> Any:
        """Open WebUI's slider goes down to -2, since llama.cpp and Ollama write it so. With `echo`, 0 is meant."""
        return None if type(count) is int and -2 <= count < (0 if field.data.get("echo") else 1) else count

    @field_validator("seed")
    @classmethod
    def _any_seed(cls, seed: int | None) -> int | None:
        return None if seed == -1 else seed

    @property
    def unset(self) -> set[str]:
        """The fields that were sent with a value that means "none given"."""
        return {name for name in self.model_fields_set if getattr(self, name) is None}

    @property
    def wanted_logprobs(self) -> int | None:
        """How many of the likeliest tokens to list beside each. None asks for no log-probabilities."""
        return None

    def candidates(self, submitted: spec.GenerationParams) -> int:
        """Many clients always send `n: 1`, and mean nothing by it."""
        return self.best_of or (self.n if self.n and self.n > 1 else submitted.best_of)

    def over(self, submitted: spec.GenerationParams, room: int) -> spec.GenerationParams:
        """`room` is what the prompt leaves of the endpoint's context."""
        changes = self.model_dump(include=set(spec.GenerationParams.model_fields), exclude_none=True)
        # Whoever sends ignore_eos wants every token, and knows nothing of the submission's stopping words.
        if self.stop is not None or self.ignore_eos:
            changes["stopping_words"] = self.stop or ()
        wanted = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        if wanted is not None:
            changes["max_output_tokens"] = min(wanted, room)
        changes["best_of"] = self.candidates(submitted)
        if changes["best_of"] < (self.n or 1):
            raise RefusedError("best_of must be at least n.")
        return submitted.model_copy(update=changes)


class _WholeBody(SamplingBody):
    """It refuses a field that it does not know, since that might have changed the answer."""

    @model_validator(mode="before")
    @classmethod
    def _nothing_is_ignored(cls, given: Any) -> Any:
        for name, value in given.items() if isinstance(given, dict) else ():
            is_off = value in (None, "", [], {}, *_OFF.get(name, ()))
            if name == "add_generation_prompt" and given.get("continue_final_message"):
                continue  # vLLM's clients must switch it off to continue a message.
            if not (name in cls.model_fields or name in _FOR_THE_HOST or is_off):
                raise ValueError(f"{printable(name[:60])}: is not supported on this route. Leave it out")
        return given


class CompletionBody(_WholeBody):
    prompt: list[str | list[int]]
    logprobs: TopLogprobs | None = None

    @field_validator("prompt", mode="plain", json_schema_input_type=str | list[int] | list[str] | list[list[int]])
    @classmethod
    def _one_or_several(cls, given: Any) -> list[str | list[int]]:
        def is_prompt(one: Any) -> bool:
            return isinstance(one, str) or (isinstance(one, list) and all(type(token) is int for token in one))

        if is_prompt(given):
            return [given]
        if isinstance(given, list) and len(given) <= _MOST_PROMPTS and all(map(is_prompt, given)):
            return given
        raise ValueError(f"should be a text, a list of token ids, or a list of up to {_MOST_PROMPTS} of either")

    @field_validator("logprobs", mode="before")
    @classmethod
    def _false_is_off(cls, count: Any) -> Any:
        return None if count is False else count

    @property
    def wanted_logprobs(self) -> int | None:
        return self.logprobs


class ChatBody(_WholeBody, ReplyOptions):
    messages: list[ChatMessage] = Field(min_length=1)
    echo: Literal[False] | None = False
    continue_final_message: bool | None = False
    logprobs: bool | None = False
    top_logprobs: TopLogprobs | None = None
    reasoning_effort: str | None = None

    @model_validator(mode="after")
    def _top_needs_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs: needs `logprobs: true`")
        return self

    @property
    def wanted_logprobs(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None

    def turns(self) -> tuple[Turn, ...]:
        return tuple(Turn(message.role, message.text) for message in self.messages)

    def conversation(self) -> Conversation:
        options, last = self.options, self.messages[-1]
        if effort := self.reasoning_effort:
            variables = {"enable_thinking": False} if effort == "none" else {"reasoning_effort": effort}
            options["chat_template_kwargs"] = variables | (self.chat_template_kwargs or {})
        conversation = as_conversation(OpenAiChat(messages=self.messages, **options))
        if not (self.continue_final_message and last.role == "assistant" and last.content):
            return conversation
        return Unfinished(**dict(conversation))


async def read_body(request: web.Request, shape: type[Body]) -> Body:
    try:
        given = json.loads(await request.read())
    except web.RequestPayloadError:
        raise RefusedError("The body cannot be decoded. Check its Content-Encoding and its length.") from None
    except RecursionError:
        raise RefusedError(_NOT_AN_OBJECT) from None
    except ValueError as error:
        raise RefusedError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(given, dict) or deeper_than(given, MAX_NESTING):
        raise RefusedError(_NOT_AN_OBJECT)
    if LONE_SURROGATE.search(json.dumps(given, ensure_ascii=False)):
        raise RefusedError(f"The body {HALF_A_CHARACTER}.")
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise RefusedError(" ".join(problems(error, shape)[:10])) from None

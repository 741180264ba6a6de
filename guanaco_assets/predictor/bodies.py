"""The bodies of the requests that an endpoint takes, and how one is read."""

import json
from typing import Annotated, Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError, field_validator

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.chat_template import Turn
from guanaco_assets.submission import spec
from guanaco_assets.submission.chat_forms import ChatMessage, OpenAiChat, as_conversation
from guanaco_assets.submission.conversation import Conversation, Unfinished
from guanaco_assets.submission.documents import MAX_NESTING
from guanaco_assets.validation import HALF_A_CHARACTER, LONE_SURROGATE, deeper_than, no_boolean, problems

_NOT_AN_OBJECT = f"The body must be a JSON object, nested at most {MAX_NESTING} deep."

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
    temperature: spec.Temperature | None = None
    top_p: spec.TopP | None = None
    min_p: spec.MinP | None = None
    top_k: spec.TopK | None = None
    presence_penalty: spec.Penalty | None = None
    frequency_penalty: spec.Penalty | None = None
    repetition_penalty: spec.RepetitionPenalty | None = None
    stop: spec.StoppingWords | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: spec.BestOf | None = None
    best_of: spec.BestOf | None = None
    seed: int | None = None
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
    def _no_limit(cls, count: Any) -> Any:
        """Open WebUI's slider goes down to -2, since llama.cpp and Ollama write it so."""
        return None if type(count) is int and -2 <= count <= 0 else count

    @field_validator("seed")
    @classmethod
    def _any_seed(cls, seed: int | None) -> int | None:
        return None if seed == -1 else seed

    @property
    def unset(self) -> set[str]:
        """The fields that were sent with a value that means "none given"."""
        return {name for name in self.model_fields_set if getattr(self, name) is None}

    def candidates(self, submitted: spec.GenerationParams) -> int:
        return self.best_of or self.n or submitted.best_of

    def over(self, submitted: spec.GenerationParams) -> spec.GenerationParams:
        changes = self.model_dump(include=set(spec.GenerationParams.model_fields), exclude_none=True)
        # Whoever sends ignore_eos wants every token, and knows nothing of the submission's stopping words.
        if self.stop is not None or self.ignore_eos:
            changes["stopping_words"] = self.stop or ()
        if wanted := self.max_completion_tokens or self.max_tokens:
            changes["max_output_tokens"] = min(wanted, submitted.max_output_tokens)
        changes["best_of"] = self.candidates(submitted)
        if changes["best_of"] < (self.n or 1):
            raise RefusedError("best_of must be at least n.")
        return submitted.model_copy(update=changes)


class CompletionBody(SamplingBody):
    prompt: str | list[int]

    @field_validator("prompt", mode="plain")
    @classmethod
    def _one_prompt(cls, given: Any) -> str | list[int]:
        match given:
            case [str() | list() as only]:  # Many clients send a batch of one.
                given = only
        if isinstance(given, str) or (isinstance(given, list) and all(type(token) is int for token in given)):
            return given
        raise ValueError("should be one text, or one list of token ids")


class ChatBody(SamplingBody):
    messages: list[ChatMessage] = Field(min_length=1)
    continue_final_message: bool | None = False

    def turns(self) -> tuple[Turn, ...]:
        return tuple(Turn(message.role, message.text) for message in self.messages)

    def conversation(self) -> Conversation:
        conversation, last = as_conversation(OpenAiChat(messages=self.messages)), self.messages[-1]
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

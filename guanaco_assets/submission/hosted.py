"""Where a hosted competitor is: a model that someone else serves over OpenAI's chat route."""

import os
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator
from pydantic_core import from_json

from guanaco_assets.outages import OutageError, Service
from guanaco_assets.redaction import printable
from guanaco_assets.submission.defaults import THINKING_TOKENS
from guanaco_assets.validation import fits_a_header, server_address

_OURS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens")


class Hosted(BaseModel):
    model_config = ConfigDict(frozen=True)

    url: str  # As `server_address` spells it.
    model: str = Field(min_length=1, max_length=300)
    key_env: str | None = None  # The name of the variable that holds its key. The key itself is never stored.
    arena: bool = False
    max_tokens: PositiveInt = THINKING_TOKENS  # The most that a model of ours gets by default.
    extra_body: dict[str, Any] = {}  # Joins every request.

    @field_validator("url")
    @classmethod
    def _is_a_server(cls, url: str) -> str:
        return server_address(url.strip(), "the variable that --key-env names")

    @field_validator("model")
    @classmethod
    def _is_one_line(cls, model: str) -> str:
        if printable(model) != model or len(model.strip().splitlines()) != 1:
            raise ValueError("should be the model's name at the server, on one line")
        return model.strip()

    @field_validator("key_env")
    @classmethod
    def _is_a_variable(cls, name: str | None) -> str | None:
        # Some keys look like a variable's name, but none is also set as one.
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("should be the name of an environment variable, such as OPENAI_API_KEY, and not the key")
        return name

    @field_validator("extra_body", mode="before")
    @classmethod
    def _is_an_object(cls, given: Any) -> Any:
        with suppress(ValueError):
            given = from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
        if not isinstance(given, dict):
            raise ValueError("""should be a JSON object, such as '{"reasoning_effort": "low"}'""")
        if ours := [name for name in _OURS if name in given]:
            fix = ". Use --max-tokens" if "tokens" in ours[0] else ""
            raise ValueError(f"may not set {ours[0]}, which Guanaco sets{fix}")
        return given

    def key(self) -> str | None:
        if self.key_env is None:
            return None
        if (key := os.environ.get(self.key_env, "").strip()) and fits_a_header(key):
            return key
        raise OutageError(
            f"{self.key_env} should hold the key of {self.model}, and {'holds no key' if key else 'is not set'} here. "
            "Set it for commands and for `guanaco up`.",
            Service.HOSTED,
            needs_operator=True,
        )

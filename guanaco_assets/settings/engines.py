"""Which engine runs the models, and how."""

import shlex
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, field_validator

EngineName = Literal["llama.cpp", "vllm"]
DEFAULT_SLOTS = 16


class EngineSettings(BaseModel):
    engine: EngineName = Field(
        "llama.cpp", description="`llama.cpp` or `vllm`. A model stays on the engine that its weights were made for."
    )
    engine_slots: PositiveInt | None = Field(
        None,
        description="Sequences that an engine decodes at once; raised to `best_of`, and lowered to what a GPU holds. "
        f"Unset: {DEFAULT_SLOTS}, fewer for a long context, or on a GPU what its memory allows, up to 256.",
    )
    engine_threads: PositiveInt | None = Field(
        None, description="Threads for each engine. Unset: the cores that this process may use."
    )
    vllm_program: str = Field("vllm", min_length=1, description="vLLM's command: a path, or a name on the PATH.")
    vllm_options: str = Field("", description="More options for `vllm serve`, quoted as in a shell.")
    llama_cpp_program: str | None = Field(
        None, description="A `llama-server` of your own. Unset: the bundled build, or that of `llama_cpp_image`."
    )
    llama_cpp_options: str = Field("", description="More options for a `llama-server` that is not the bundled one.")

    @field_validator("engine", mode="before")
    @classmethod
    def _any_letter_case(cls, name: object) -> object:
        return name.strip().lower() if isinstance(name, str) else name

    @field_validator("vllm_options", "llama_cpp_options")
    @classmethod
    def _splits(cls, options: str) -> str:
        try:
            shlex.split(options)
        except ValueError:
            raise ValueError("has a quote or a backslash that is not closed") from None
        return options

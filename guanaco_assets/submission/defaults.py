"""What a submission leaves out, if its model answers in its own chat template, and the settings in words."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from guanaco_assets.redaction import printable
from guanaco_assets.submission.formatter import AUTO, FormatterChoice, name_of
from guanaco_assets.submission.reply_options import Json
from guanaco_assets.submission.spec import GenerationParams

_OPENAIS = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "stopping_words": (), "best_of": 1}
_IN_GENERATION_CONFIG = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_SAMPLING = ("top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
_INPUT_TOKENS, _ANSWER_TOKENS, THINKING_TOKENS = 8192, 2048, 8192
# For one request's attention cache. It is no share of this machine's memory, so that any machine measures the same.
_CACHE_BYTES = 4 * 2**30


def sampling_in(generation_config: Mapping[str, Any]) -> dict[str, float]:
    """The sampling that a model's makers chose. transformers ignores a value that it cannot use, and so do we."""
    found: dict[str, float] = {}
    for name in _IN_GENERATION_CONFIG:
        with suppress(ValidationError):
            found |= GenerationParams.model_validate({name: generation_config.get(name)}).model_dump(exclude_unset=True)
    return found | {"temperature": 0.0} if generation_config.get("do_sample") is False else found


def for_own_template(
    given: GenerationParams, sampling: Mapping[str, float], context_length: int, bytes_per_token: int, *, thinks: bool
) -> GenerationParams:
    values = {**_OPENAIS, **sampling, **given.model_dump(exclude_unset=True)}
    room = min(context_length, _CACHE_BYTES // max(bytes_per_token * values["best_of"], 1))
    output = min(THINKING_TOKENS, room // 2) if thinks else min(_ANSWER_TOKENS, room // 4)
    output = values.setdefault(
        "max_output_tokens", max(min(output, context_length - values.get("max_input_tokens", 0)), 1)
    )
    # A long reply that was asked for does not take the prompt's share of the memory.
    wanted = min(_INPUT_TOKENS, max(room - output, room // 2), context_length - output)
    values.setdefault("max_input_tokens", max(wanted, 1))
    return GenerationParams.model_validate(values)


def settings_line(formatter: FormatterChoice, params: GenerationParams, variables: Json | None) -> str:
    return f"Formatter: {formatter_words(formatter, variables)}. Sampling: {sampling_words(params)}."


def formatter_words(formatter: FormatterChoice, variables: Json | None) -> str:
    if formatter != AUTO:
        return name_of(formatter)
    switches = [f"{key}={json.dumps(value, ensure_ascii=False)[:60]}" for key, value in (variables or {}).items()]
    return printable(", ".join(["auto (the model's own chat template)", *switches]))


def sampling_words(params: GenerationParams) -> str:
    """What is off is left out."""
    off = GenerationParams.model_validate(_OPENAIS)
    changed = [f"{one} {value:g}" for one in _SAMPLING if (value := getattr(params, one)) != getattr(off, one)]
    stops = json.dumps(params.stopping_words, ensure_ascii=False)[1:-1][:80]
    return printable(", ".join([f"temperature {params.temperature:g}", *changed, *[f"stops at {stops}"] * bool(stops)]))

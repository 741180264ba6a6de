"""Chooses a model's way in: our own converter, vLLM as it is, or llama.cpp as a ready GGUF."""

from collections.abc import Iterator
from contextlib import contextmanager

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.weights.adapter.config import BASE_OPTION
from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets.weights.as_is.reading import read_as_is
from guanaco_assets.weights.checkpoint import Checkpoint, read_checkpoint
from guanaco_assets.weights.families import AlreadyQuantizedError, NotCausalError, UnconvertibleError
from guanaco_assets.weights.gguf.choice import holds_gguf
from guanaco_assets.weights.gguf.reading import read_gguf
from guanaco_assets.weights.ready import Ready
from guanaco_assets.weights.source.files import Source
from guanaco_assets.weights.source.shards import has_weights
from guanaco_assets.weights.values import ModelFacts

Model = Checkpoint | Ready


def read_model(
    source: Source, choice: str | None, vllm: Vllm | None, *, reward: bool | None, adapted: bool, at_hand: bool
) -> Model:
    """`vllm` is given if that is the engine. If `adapted`, the source holds an adapter beside its base.

    Unless `at_hand`, no more than a few rows of the weights are read.
    """
    with _quoting_strangers():
        if choice or (holds_gguf(source) and not has_weights(source)):
            if adapted or reward:
                role = "an adapter's base" if adapted else "a reward model"
                raise RefusedError(f"{source.label} is in GGUF, which cannot be {role}. Name its 16-bit safetensors.")
            return read_gguf(source, choice)
        try:
            try:
                return read_checkpoint(source, reward=reward, adapted=adapted, at_hand=at_hand, for_vllm=bool(vllm))
            except UnconvertibleError:
                if reward or not vllm:
                    raise
            return read_as_is(source, vllm.listing(), adapted=adapted, at_hand=at_hand)
        except UnconvertibleError as error:
            raise RefusedError(f"{error} {_fix(error, bool(vllm), bool(reward), adapted)}") from None


def _fix(error: UnconvertibleError, on_vllm: bool, reward: bool, adapted: bool) -> str:
    is_quantized = isinstance(error, AlreadyQuantizedError)
    if is_quantized and adapted:  # QLoRA's usual base
        return f"An adapter is merged into the 16-bit model that it was made from: name that in {BASE_OPTION}."
    if reward:
        return "Name the 16-bit model that it was made from." if is_quantized else "Name another reward model."
    if on_vllm:
        return "Its config.json does not say how. Add its quantization_config, or submit the 16-bit model."
    if isinstance(error, NotCausalError):
        return "Submit a model that does."
    return (
        "There are two other ways in. If vLLM lists it, serve it as it is: `GUANACO_ENGINE=vllm guanaco run SOURCE`. "
        f"Or serve a GGUF of {'the merged model' if adapted else 'it'} on llama.cpp: "
        "`guanaco run ORG/NAME-GGUF:Q4_K_M`, or `guanaco run FILE.gguf`."
    )


def read_again(source: Source, choice: str | None, facts: ModelFacts, *, for_vllm: bool = False) -> Model:
    """In the way that intake chose."""
    adapted = facts.base is not None
    with _quoting_strangers():
        if facts.ready_format == "gguf":
            return read_gguf(source, choice)
        if facts.ready_format:
            return read_as_is(source, None, adapted=adapted)
        return read_checkpoint(source, reward=facts.is_reward, adapted=adapted, for_vllm=for_vllm)


@contextmanager
def _quoting_strangers() -> Iterator[None]:
    """Messages quote the repo's own names, which could hold terminal codes or half a character."""
    try:
        yield
    except RefusedError as error:
        raise type(error)(printable(str(error))) from None

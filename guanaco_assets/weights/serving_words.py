"""Says what an engine serves of weights that Guanaco did not convert, and what was not checked of them."""

from guanaco_assets.weights.values import UNQUANTIZED_TYPES, ModelFacts

_NO_ORIGINAL = ("the rounding error", "fidelity to the unquantized model")


def served_as(facts: ModelFacts, profile: str) -> str | None:
    if not facts.ready_format:
        return None
    if facts.ready_format == "gguf":
        return f"The GGUF file as it is, in {facts.quantized_as}, on llama.cpp."
    stored = "The base with the adapter merged in" if facts.base else "The checkpoint as it is"
    if facts.is_quantized_at_loading(profile):
        return f"{stored}, in {facts.quantized_as}, which vLLM rounds to FP8 as it loads."
    if facts.quantized_as == "F32":
        return f"{stored}, in F32, which vLLM rounds to 16 bits as it loads."
    return f"{stored}, in {facts.quantized_as}, on vLLM."


def checks_not_made(facts: ModelFacts, profile: str) -> list[str]:
    if not facts.ready_format:
        return []
    is_rounded = facts.is_quantized_at_loading(profile) or facts.quantized_as not in UNQUANTIZED_TYPES
    finite = (
        "that the weights which the adapter leaves alone are finite" if facts.base else "that the weights are finite"
    )
    return ["the tensors against the architecture", finite, *_NO_ORIGINAL * is_rounded]

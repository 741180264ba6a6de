"""What a quantization puts on the scratch disk, and how much room that takes."""

from guanaco_assets.weights import ranges
from guanaco_assets.weights.profiles import fidelity_bytes, quantized_bytes
from guanaco_assets.weights.values import ADAPTER_FILE, QuantizePlan

# Room for the tensors that stay in float32.
_SIZE_MARGIN = 1.05
# Parts of an upload that are half written, or waiting to be sent.
_PARTS_BYTES = 10**9


def passes_through(plan: QuantizePlan) -> bool:
    """Whether weights go from source to store without lying on this machine. The fidelity check needs them here."""
    return plan.store.is_s3 and not plan.fidelity


def is_streamed(name: str, size: int) -> bool:
    """Whether a source's file is converted as it arrives. An adapter is read in its base's order, not its own."""
    return size > ranges.RANGE_BYTES and _holds_weights(name) and name != ADAPTER_FILE


def output_bytes(plan: QuantizePlan) -> int:
    if plan.keep:
        return sum(plan.keep.files.values())
    return int(quantized_bytes(plan.facts, plan.profile, plan.file_format) * _SIZE_MARGIN) + _vocabulary_bytes(plan)


def working_bytes(plan: QuantizePlan) -> int:
    """The room that it needs beside its downloads."""
    if passes_through(plan):
        return min(output_bytes(plan), _PARTS_BYTES + _vocabulary_bytes(plan))
    checked = int(fidelity_bytes(plan.facts, plan.file_format) * _SIZE_MARGIN) + _vocabulary_bytes(plan)
    return output_bytes(plan) + (checked if plan.fidelity else 0)


def scratch_bytes(plan: QuantizePlan) -> int:
    """All the room that it needs, if nothing is on the machine yet."""
    if not (passes_through(plan) or plan.keep):
        return plan.facts.download_bytes + working_bytes(plan)
    return sum(size for name, size in _source_files(plan) if not is_streamed(name, size)) + working_bytes(plan)


def _source_files(plan: QuantizePlan) -> list[tuple[str, int]]:
    return [file for one in ([plan.keep] if plan.keep else plan.facts.sources(plan.ref)) for file in one.files.items()]


def _vocabulary_bytes(plan: QuantizePlan) -> int:
    """It is written twice: as tokenizer.json, and into the GGUF header."""
    return 2 * sum(size for name, size in _source_files(plan) if not _holds_weights(name))


def _holds_weights(name: str) -> bool:
    return name.lower().endswith((".safetensors", ".gguf"))

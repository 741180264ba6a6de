"""How an engine divides a model among GPUs, and how much memory it then needs on each."""

import math
import re
from typing import NamedTuple

from guanaco_assets.predictor.plan import SAVED_STATES, SPARE_TOKENS, EngineChoice, EnginePlan

GIB = 2**30
# vLLM's own default. What it leaves covers memory that it does not profile, such as a prompt's log-probabilities.
USABLE_SHARE = 0.92
_GPU_BLOCK, _CPU_BLOCK = 16, 128  # Tokens in a block of vLLM's cache.
_LLAMA_CPP_BLOCK = 256
# Few requests fill a long context. vLLM shares its cache among them, and makes some wait when it is full.
_USUAL_TOKENS, _SHORT_TOKENS = 2048, 1024
_HOST_CACHE_BYTES = 2 * GIB
_SPARE_BYTES = 64 * 2**20  # Blocks of an unknown size are wasted in part.
_FEW_SLOTS = 4  # Worth twice that memory.
_OF_MEMORY = re.compile(
    r"--[\w-]*(offload|kv.cache|cache.type|memory|gpu.layers|cpu.moe|override.tensor)|-(ngl|ot|ct[kv]|nkvo|n?cmoe)$"
)


class Share(NamedTuple):
    """Bytes on the GPU that has the most to hold."""

    weights: int
    cache: int
    working: int


def is_left_to_the_operator(choice: EngineChoice) -> bool:
    """With options such as --cpu-offload-gb or --n-gpu-layers, the sums here no longer hold."""
    return any(map(_OF_MEMORY.match, choice.options))


def parallelism(plan: EnginePlan) -> tuple[int, int]:
    """Among how many GPUs each layer is divided, and how many stages of layers there are."""
    gpus = plan.choice.gpus or 1
    # GPUs that a layer cannot be divided among take layers of their own, so that none is idle.
    across = max(split for split in plan.shape.gpu_splits if gpus % split == 0) if plan.choice.name == "vllm" else 1
    return across, gpus // across


def cache_bytes(plan: EnginePlan) -> int:
    """The attention cache of every slot, on one GPU or in the host's memory."""
    estimate = _estimated_bytes(plan, _cache_tokens(plan), plan.slots)
    return math.ceil(estimate * (plan.shape.cache_scale or 1) + _SPARE_BYTES * plan.shape.is_estimated)


def _estimated_bytes(plan: EnginePlan, tokens: int, sequences: int) -> float:
    across, _ = parallelism(plan)
    # With more GPUs than heads of keys, each GPU holds a copy of one.
    parts = min(across, plan.shape.kv_heads or across)
    return (tokens * _bytes_per_token(plan) + sequences * _state_bytes(plan)) * _largest_stage(plan) / parts


def cache_scale(plan: EnginePlan, sequence_bytes: float) -> float:
    """For an estimated shape, given what vLLM says that one whole sequence takes on a GPU."""
    scale = sequence_bytes / max(_estimated_bytes(plan, _shared_tokens(plan, 1, 1), 1), 1)
    # What a sliding window saves on a long sequence, it does not save on the usual ones.
    return scale if plan.tokens_per_slot <= _USUAL_TOKENS else max(scale, 1)


def bytes_wanted_in(failure: str) -> float | None:
    """What one sequence takes, if vLLM did not start for want of that much."""
    found = re.search(r"\(([\d.]+) GiB KV cache is needed", failure)
    return (float(found[1]) + 0.01) * GIB if found else None


def slots_in_host_memory(plan: EnginePlan) -> int:
    """llama.cpp reserves every slot's whole context, which for long ones would take most of a laptop's memory."""
    if plan.choice.name != "llama.cpp" or plan.tokens_per_slot <= _USUAL_TOKENS:
        return plan.slots
    each = max(_bytes_per_token(plan) * plan.tokens_per_slot + _state_bytes(plan), 1)
    few = min(_FEW_SLOTS, 2 * _HOST_CACHE_BYTES // each)
    as_for_short_ones = plan.slots * _SHORT_TOKENS // plan.tokens_per_slot
    return max(min(plan.slots, max(_HOST_CACHE_BYTES // each, few, as_for_short_ones)), plan.candidates)


def gpu_share(plan: EnginePlan, weights_bytes: int) -> Share:
    across, _ = parallelism(plan)
    # The first stage holds all of the embedding, and the last all of the head.
    embedding = min(2 * plan.shape.vocab_size * plan.shape.width, weights_bytes)
    weights = (embedding + (weights_bytes - embedding) * _largest_stage(plan)) / across
    return Share(math.ceil(weights), cache_bytes(plan), _working_bytes(plan))


def _bytes_per_token(plan: EnginePlan) -> int:
    return plan.shape.kv_bytes_per_token * (2 if plan.f32_cache else 1)


def _state_bytes(plan: EnginePlan) -> int:
    """vLLM keeps two states of a sequence, and makes the attention cache's blocks as large as one."""
    # llama.cpp's saved states lie in the host's memory.
    copies = 3 if plan.choice.name == "vllm" else 1 if plan.choice.gpus else 1 + SAVED_STATES
    return plan.shape.state_bytes_per_slot * copies


def _largest_stage(plan: EnginePlan) -> float:
    """Its part of the layers: of 40 on 3 GPUs, one has 14. Earlier releases did not record the layers."""
    (_, stages), layers = parallelism(plan), plan.shape.layers
    return math.ceil(layers / stages) / layers if layers else 1 / stages


def _cache_tokens(plan: EnginePlan) -> int:
    if plan.choice.name == "llama.cpp":  # Each slot has a copy of the prompt.
        return plan.slots * _rounded_up(plan.tokens_per_slot, _LLAMA_CPP_BLOCK)
    longest = _shared_tokens(plan, plan.candidates, 1)
    usual = _shared_tokens(plan, plan.slots, min(_USUAL_TOKENS / plan.tokens_per_slot, 1))
    # vLLM keeps one block empty, and must hold one whole sequence even if the operator asks for its largest blocks.
    return max(usual, longest) + 2 * _CPU_BLOCK


def _shared_tokens(plan: EnginePlan, slots: int, filled: float) -> int:
    """In vLLM's cache, where candidates share the whole blocks before the prompt's last token."""
    block = _GPU_BLOCK if plan.choice.gpus else _CPU_BLOCK
    shared = max(int(plan.prompt_tokens * filled) - 1, 0) // block * block
    own = _rounded_up(int((plan.tokens_per_slot - SPARE_TOKENS) * filled) - shared, block)
    return math.ceil(slots / plan.candidates) * shared + slots * own


def _working_bytes(plan: EnginePlan) -> int:
    """An estimate: CUDA's context and graphs, buffers between GPUs, one batch's activations, and the sampler's."""
    logits = 4 * plan.slots * plan.shape.vocab_size
    if plan.choice.name == "llama.cpp":
        return GIB + logits
    return (4 if plan.choice.gpus > 1 else 2) * GIB + _batch_tokens(plan) * 48 * plan.shape.width + 4 * logits


def _batch_tokens(plan: EnginePlan) -> int:
    """What vLLM reads in one step. By itself it takes 2,048 on an L4 or an A100, and 8,192 on an H100."""
    return 2048 if plan.choice.gpu_bytes < 70 * GIB else 8192


def _rounded_up(tokens: int, block: int) -> int:
    return math.ceil(tokens / block) * block

"""What vLLM 0.32 would do with a command line, from its source. It imports nothing of Guanaco's.

The rules are those of v1/worker/gpu_worker.py, v1/core/kv_cache_utils.py, v1/core/kv_cache_manager.py and
distributed/utils.py. What vLLM measures on the GPU is stood in for by `_measured`.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

GIB = 2**30
BLOCK = 16


class Model(NamedTuple):
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    is_gemma: bool = False  # Its head is its embedding, which every stage holds.

    @property
    def matrices(self):
        """One layer's, as rows and columns."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        attention = [(queries + 2 * keys, self.hidden), (self.hidden, queries)]
        return [*attention, (2 * self.inner, self.hidden), (self.hidden, self.inner)]

    @property
    def linear_parameters(self):
        return self.layers * sum(rows * columns for rows, columns in self.matrices)

    @property
    def parameters(self):
        return self.linear_parameters + (1 if self.is_gemma else 2) * self.vocabulary * self.hidden


class Card(NamedTuple):
    name: str
    listed_mib: int  # By nvidia-smi.
    cuda_gib: float  # What CUDA finds, which is less.


@dataclass
class Start:
    spare_bytes: float  # On the fullest GPU, with the cache at the size that was asked for, or with none.
    blocks: int

    def holds(self, requests, candidates, prompt, output):
        """Walks through the scheduler's allocations. A block is known by its owner, or by its request if shared."""
        cached = (prompt - 1) // BLOCK
        taken = {
            (request, None if place // BLOCK < cached else candidate, place // BLOCK)
            for request in range(requests)
            for candidate in range(candidates)
            for place in (*range(0, prompt + output, BLOCK), prompt + output - 1)
        }
        return self.spare_bytes >= 0 and len(taken) <= self.blocks - 1  # One is the null block.


def start(command, model, quantization, card, taken_by_others=0):
    options = dict(pairwise(command))
    tensor, stages = int(options["--tensor-parallel-size"]), int(options["--pipeline-parallel-size"])
    sequences, total = int(options["--max-num-seqs"]), card.cuda_gib * GIB
    assert "--disable-hybrid-kv-cache-manager" in command, "Gemma's layers would be padded into groups."
    requested, free = total * float(options.get("--gpu-memory-utilization", 0.92)), total - taken_by_others
    assert requested <= free
    step = min(
        8192 if total >= 70 * GIB and "A100" not in card.name else 2048, sequences * int(options["--max-model-len"])
    )
    spare, blocks = [], []
    for stage, layers in enumerate(_layers_by_stage(model.layers, stages)):
        tables = 1 if model.is_gemma else (stage == 0) + (stage == stages - 1)
        weights = (layers * _layer_bytes(model, quantization) + tables * 2 * model.vocabulary * model.hidden) / tensor
        used = weights + _measured(model, tensor, stages, step, sequences)
        cache = int(options.get("--kv-cache-memory-bytes", 0))
        spare.append(free - used - cache if cache else requested - used)
        page = 2 * BLOCK * max(model.kv_heads // tensor, 1) * model.head_size * 2
        blocks.append(int((cache or requested - used) // (page * layers)))
    return Start(min(spare), min(blocks))


def _layers_by_stage(layers, stages):
    counts = [layers // stages] * stages
    for back in range(layers % stages):
        counts[-2 - back] += 1
    return counts


def _layer_bytes(model, quantization):
    size = {
        "f16": lambda rows, columns: 2 * rows * columns,
        "q8": lambda rows, columns: rows * columns + 4 * rows,
        "q4": lambda rows, columns: rows * columns // 2 + 2 * rows * columns // 64,
    }[quantization]
    return sum(size(*matrix) for matrix in model.matrices)


def _measured(model, tensor, stages, step, sequences):
    """Outside torch, it is what vLLM's pull request 10511 logged for one GPU of 80 GB and for two."""
    outside_torch = (1.79 if tensor * stages == 1 else 3.58) * GIB
    activations = 2 * step * (3 * model.inner / tensor + 4 * model.hidden)
    # Logits in 16 and in 32 bits, their log-probabilities, and the counts for the penalties.
    return outside_torch + activations + sequences * model.vocabulary * (2 + 4 + 4 + 4)

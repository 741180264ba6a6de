"""Compares a quantized model's next-token predictions with the unquantized model's.

The engine gives each position's last hidden state, at the speed of a prefill. The heads are applied here, a block of
the vocabulary at a time, since all the logits of a large vocabulary would take gigabytes.
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from gguf import quants
from gguf.constants import GGMLQuantizationType
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.process import usable_cores
from guanaco_assets.weights.checkpoint import Checkpoint
from guanaco_assets.weights.gguf.convert import GgufFile
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.tensors.encodings import Floats
from guanaco_assets.weights.values import TOKENIZER_FILE, FidelityPlan, HiddenStatesPlan, WeightsCheck

_PASSAGE_TOKENS = 256
_LOGITS_AT_ONCE = 1 << 21
# JSON has no infinity, and no model that works comes near this.
_KL_OF_NONSENSE = 100.0


def check_fidelity(
    check: WeightsCheck,
    checkpoint: Checkpoint,
    reference: GgufFile,
    quantized: GgufFile,
    plan: FidelityPlan,
    report: Report,
) -> WeightsCheck:
    """Runs both models, and returns `check` with their top-1 agreement, their KL divergence and the verdict."""
    passages = _passages(checkpoint, plan)
    expected, actual = (_logits(model, checkpoint, passages, report) for model in (reference, quantized))
    with np.errstate(all="ignore"), threadpool_limits(usable_cores()):
        agreement, divergence = compare(expected, actual)
    measured = {
        "fidelity_tokens": sum(map(len, passages)),
        "top1_agreement": agreement,
        "kl_divergence": divergence if np.isfinite(divergence) else _KL_OF_NONSENSE,
    }
    return plan.judge(check.model_copy(update=measured))


def compare(expected: Iterator[Floats], actual: Iterator[Floats]) -> tuple[float, float]:
    """Top-1 agreement and mean KL(expected ‖ actual), from logits that come as blocks of tokens by positions."""
    first, second = _Softmax(), _Softmax()
    gap: NDArray[np.float64] = np.zeros(1)  # The mean of expected - actual, under the expected distribution so far.
    for left, right in zip(expected, actual, strict=True):
        before = first.log_total
        first.add(left)
        second.add(right)
        gap = gap * np.exp(before - first.log_total) + (np.exp(left - first.log_total) * (left - right)).sum(axis=0)
    divergence = float(np.mean(gap - first.log_total + second.log_total))
    return float(np.mean(first.best == second.best)), max(divergence, 0.0)


class _Softmax:
    """Each position's likeliest token and normalizer, over the tokens seen so far."""

    def __init__(self) -> None:
        self.best: NDArray[np.intp] = np.zeros(1, np.intp)
        self.log_total: NDArray[np.float64] = np.full(1, -np.inf)
        self._highest = self.log_total
        self._seen = 0

    def add(self, logits: Floats) -> None:
        highest = logits.max(axis=0)
        self.best = np.where(highest > self._highest, self._seen + logits.argmax(axis=0), self.best)
        self._highest = np.maximum(highest, self._highest)
        total = np.exp(logits - highest).sum(axis=0, dtype=np.float64)
        self.log_total = np.logaddexp(self.log_total, highest + np.log(total))
        self._seen += len(logits)


def _passages(checkpoint: Checkpoint, plan: FidelityPlan) -> list[list[int]]:
    tokenizer = Tokenizer.from_str(checkpoint.companions[TOKENIZER_FILE].decode()).compile()
    bos = [] if checkpoint.vocabulary.bos_id is None else [checkpoint.vocabulary.bos_id]
    passages, wanted = [], plan.tokens
    for text in plan.texts:
        ids = bos + tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids
        if passage := ids[: min(wanted, _PASSAGE_TOKENS, checkpoint.layout.context_length - 1)]:
            passages.append(passage)
            wanted -= len(passage)
    if not passages:
        raise RefusedError("The tokenizer makes no tokens of plain English. Save it again with save_pretrained().")
    return passages


def _logits(model: GgufFile, checkpoint: Checkpoint, passages: list[list[int]], report: Report) -> Iterator[Floats]:
    layout = checkpoint.layout
    states = _hidden_states(model.path, passages, layout.width, report)
    if isinstance(divisor := layout.hyperparameters.get("logit_scale"), float):
        states = states / np.float32(divisor)
    head, cap = model.tensors[layout.head], layout.hyperparameters.get("final_logit_softcapping")
    rows, row_bytes = max(1, _LOGITS_AT_ONCE // max(states.shape)), head.bytes_for(layout.width)
    with model.path.open("rb") as file:
        file.seek(model.offsets[head.name])
        for first in range(0, layout.vocab_size, rows):
            data = np.frombuffer(file.read(min(rows, layout.vocab_size - first) * row_bytes), np.uint8)
            logits = quants.dequantize(data.reshape(-1, row_bytes), GGMLQuantizationType[head.type_name]) @ states.T
            yield cap * np.tanh(logits / cap) if isinstance(cap, float) and cap else logits


def _hidden_states(model: Path, passages: Sequence[list[int]], width: int, report: Report) -> Floats:
    plan = HiddenStatesPlan(model_path=model, passages=list(passages), threads=usable_cores())
    progress = Progress(f"Running {model.name} for the fidelity check", len(passages), report)
    command = [sys.executable, "-P", "-m", "guanaco_assets.workers.hidden_states"]
    states = bytearray()
    # The engine shares the lock by which its supervisor knows that something is still running.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, close_fds=False) as engine:
        assert engine.stdin
        assert engine.stdout
        try:
            engine.stdin.write(plan.model_dump_json().encode() + b"\n")
            engine.stdin.flush()
            for done, passage in enumerate(passages):
                progress.reach(done)
                size = len(passage) * width * np.dtype(np.float32).itemsize
                if len(data := engine.stdout.read(size)) < size:
                    raise TransientError(
                        f"The engine ended with status {engine.wait()} during the fidelity check. "
                        "If memory ran out, free some and try again."
                    )
                states += data
        finally:
            engine.kill()
    return np.frombuffer(states, np.float32).reshape(-1, width)

"""Converts tensors in blocks of rows, on all cores, so that memory does not follow the model's size."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from threadpoolctl import threadpool_limits

from guanaco_assets.cores import usable_cores
from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.rounding import Rounding

# Small enough for a block and its temporaries to stay in the processor's cache.
BLOCK_VALUES = 1 << 17


class TensorCopy(Protocol):
    """One tensor to convert. Each block has its own place in both files, so blocks can be converted in any order."""

    @property
    def tensor(self) -> SourceTensor: ...

    def blocks(self) -> list[range]: ...

    def convert_rows(self, rows: range) -> Rounding: ...


def copy_tensors(copies: Sequence[TensorCopy], report: Report) -> dict[str, Rounding]:
    """Converts the tensors, and returns each one's rounding error. Ends at the first that is beyond use."""
    progress = Progress("Converting", sum(math.prod(copy.tensor.shape) for copy in copies), report)
    roundings: dict[str, Rounding] = {}
    done = 0
    pool = ThreadPoolExecutor(usable_cores())
    limits = threadpool_limits(1)  # BLAS's own threads would spin beside ours, and make merging an adapter 4x dearer.
    try:
        for copy in copies:
            rounding = roundings[copy.tensor.name] = sum(pool.map(copy.convert_rows, copy.blocks()), Rounding())
            if rounding.fatal:
                break
            done += rounding.count
            progress.reach(done)
    finally:
        pool.shutdown(cancel_futures=True)
        limits.restore_original_limits()
    return roundings


def row_blocks(shape: tuple[int, ...], together: int = 1) -> list[range]:
    step = together * max(1, BLOCK_VALUES // (together * math.prod(shape[1:])))
    return [range(first, min(first + step, shape[0])) for first in range(0, shape[0], step)]


def read_at(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise RefusedError(f"{path} changed while it was being read. Submit the model again.")
    return data


def write_at(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)

"""Converts tensors in blocks of rows, on all cores, so that memory does not follow the model's size."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, repeat
from typing import Protocol

from threadpoolctl import threadpool_limits

from guanaco_assets.process import usable_cores
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.shards import SourceTensor
from guanaco_assets.weights.tensors.reading import RowReader, Rows
from guanaco_assets.weights.tensors.rounding import Rounding

# Small enough for a block and its temporaries to stay in the processor's cache.
BLOCK_VALUES = 1 << 17
_BLOCKS_AHEAD_FOR_EACH_CORE = 4


class TensorCopy(Protocol):
    """One tensor to convert. Each block has its own place in the output, so blocks can be converted in any order."""

    @property
    def tensor(self) -> SourceTensor: ...

    def blocks(self) -> list[range]: ...

    def convert_rows(self, rows: range, read: Rows) -> Rounding: ...


def copy_tensors(copies: Sequence[TensorCopy], source: RowReader, report: Report) -> dict[str, Rounding]:
    """Converts the tensors, and returns each one's rounding error. Ends soon after one that is beyond use.

    The calling thread reads the source, file by file and from start to end, so that it can be a download.
    """
    total = sum(sum(map(len, copy.blocks())) * math.prod(copy.tensor.shape[1:]) for copy in copies)
    progress = Progress("Converting", total, report)
    roundings: dict[str, Rounding] = {}
    under_way: deque[tuple[str, Future[Rounding]]] = deque()
    cores, begun, done, is_broken = usable_cores(), 0, 0, False

    def collect(until: int) -> None:
        nonlocal done, is_broken
        while under_way and done < until:
            name, block = under_way.popleft()
            rounding = block.result()
            roundings[name] = roundings.get(name, Rounding()) + rounding
            done, is_broken = done + rounding.count, is_broken or rounding.fatal
            progress.reach(done)

    # BLAS's own threads would spin beside ours, and make merging an adapter four times dearer.
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        for _, sharers in groupby(sorted(copies, key=_place), _place):
            for copy, rows in _blocks_of(list(sharers)):
                read = source(copy.tensor, rows)
                under_way.append((copy.tensor.name, pool.submit(copy.convert_rows, rows, read)))
                begun += len(rows) * math.prod(copy.tensor.shape[1:])
                collect(begun - _BLOCKS_AHEAD_FOR_EACH_CORE * cores * BLOCK_VALUES)
            if is_broken:
                break
        collect(begun)
    return {copy.tensor.name: roundings[copy.tensor.name] for copy in copies if copy.tensor.name in roundings}


def row_blocks(shape: tuple[int, ...], together: int = 1) -> list[range]:
    step = together * max(1, BLOCK_VALUES // (together * math.prod(shape[1:])))
    return [range(first, min(first + step, shape[0])) for first in range(0, shape[0], step)]


def _place(copy: TensorCopy) -> tuple[str, int]:
    return copy.tensor.file, copy.tensor.offset


def _blocks_of(sharers: Sequence[TensorCopy]) -> Iterator[tuple[TensorCopy, range]]:
    """A matrix passes only once, even if it becomes two: a fused one, or a tied one under an adapter."""
    return heapq.merge(*(zip(repeat(copy), copy.blocks()) for copy in sharers), key=lambda block: block[1].start)

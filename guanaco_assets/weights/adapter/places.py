"""Finds in a base the tensor that peft knew by another name: transformers renames and stacks them as it loads."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.adapter.config import MERGE_IT
from guanaco_assets.weights.matching import unwrapped
from guanaco_assets.weights.source.shards import SourceTensor

# The spellings of one tensor, in checkpoints and in the module trees of transformers 4 and 5.
_SPELLINGS = tuple(
    (re.compile(pattern), common)
    for pattern, common in (
        (r"^((model|language_model|text_model|backbone|transformer|gpt_neox)\.)+", ""),
        (r"^vision_tower\.vision_model\.", "vision_tower."),
        (r"^embed_out\.", "lm_head."),
        (r"\.block_sparse_moe\.input_linear\.weight$", ".mlp.experts.gate_up_proj"),
        (r"\.block_sparse_moe\.output_linear\.weight$", ".mlp.experts.down_proj"),
        (r"\.block_sparse_moe\.", ".mlp."),
        (r"\.mlp\.router(\.layer|\.gate)?\.weight$", ".mlp.gate.weight"),
        (r"\.mlp\.shared_(expert|mlp)\.", ".mlp.shared_experts."),
        (r"(\.experts\.\d+)\.w1\.", r"\1.gate_proj."),
        (r"(\.experts\.\d+)\.w3\.", r"\1.up_proj."),
        (r"(\.experts\.\d+)\.w2\.", r"\1.down_proj."),
    )
)
_OF_ONE_EXPERT = re.compile(r"(.+\.experts)\.(\d{1,6})\.(\w+)\.weight")
_JOINED, _HALVES = "gate_up_proj", ("gate_proj", "up_proj")


def common_name(name: str) -> str:
    name = unwrapped(name)
    for pattern, common in _SPELLINGS:
        name = pattern.sub(common, name)
    return name


class Part(NamedTuple):
    """These `rows` of one expert's matrix lie in the base's tensor `name`, from its row `at`."""

    name: str
    expert: int
    rows: range
    at: int = 0


@dataclass(frozen=True)
class Place:
    """A tensor as peft saw it. One that is no stack counts as a single expert."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]

    def as_stack(self) -> "Place":
        """Only the adapter tells a stack of experts from a convolution's kernels."""
        if len(self.shape) != 3 or len(self.parts) > 1:
            return self
        experts, rows, _ = self.shape
        return Place(
            self.shape, tuple(Part(self.parts[0].name, one, range(rows), one * rows) for one in range(experts))
        )


class Places:
    def __init__(self, base: Mapping[str, SourceTensor], label: str) -> None:
        """The shapes are looked up in `base` each time, so it may be changed meanwhile."""
        self._base, self._label = base, label
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in base:
            self._names[common_name(name)].append(name)

    def find(self, name: str) -> Place | None:
        common = common_name(name)
        if found := self._named(common):
            shape = self._base[found].shape
            return Place(shape, (Part(found, 0, range(shape[0] if shape else 1)),))
        if expert := _OF_ONE_EXPERT.fullmatch(common):
            return self._in_a_stack(expert[1], int(expert[2]), expert[3])
        module, _, parameter = common.rpartition(".")
        return self._stacked(module, (parameter,)) or (self._stacked(module, _HALVES) if parameter == _JOINED else None)

    def _named(self, common: str) -> str:
        """Empty if the base has no such tensor."""
        first, *others = self._names.get(common) or [""]
        if others:
            raise RefusedError(
                f"The adapter in {self._label} changes {common[:120]}, which could be either {first[:120]} or "
                f"{others[0][:120]} in its base. {MERGE_IT}"
            )
        return first

    def _in_a_stack(self, module: str, expert: int, matrix: str) -> Place | None:
        half, joined = 0, 1
        if not (stack := self._named(f"{module}.{matrix}")) and matrix in _HALVES:
            stack, half, joined = self._named(f"{module}.{_JOINED}"), _HALVES.index(matrix), 2
        if not stack or len(shape := self._base[stack].shape) != 3 or expert >= shape[0] or shape[1] % joined:
            return None
        rows = shape[1] // joined
        return Place((rows, shape[2]), (Part(stack, 0, range(rows), (expert * joined + half) * rows),))

    def _stacked(self, module: str, matrices: tuple[str, ...]) -> Place | None:
        """Separate experts, each with its `matrices` one below the other."""
        each = ([self._named(f"{module}.{expert}.{matrix}.weight") for matrix in matrices] for expert in count())
        experts = list(takewhile(all, each))
        shapes = {self._base[name].shape for names in experts for name in names}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
            return None
        rows, columns = shape
        parts = (
            Part(name, expert, range(place * rows, (place + 1) * rows))
            for expert, names in enumerate(experts)
            for place, name in enumerate(names)
        )
        return Place((len(experts), len(matrices) * rows, columns), tuple(parts))

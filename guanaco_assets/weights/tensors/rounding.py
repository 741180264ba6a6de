"""Measures each tensor's rounding error, and decides whether the quantized weights are valid."""

import math
import operator
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from guanaco_assets.weights.tensors.encodings import Floats
from guanaco_assets.weights.values import WeightsCheck

# Merged and grown models hold matrices at or near zero, which round badly and do no harm. So a matrix is
# judged as if it were at least this share of the size of the model's median one.
_NEGLIGIBLE_SHARE = 0.02


@dataclass(frozen=True)
class Rounding:
    """The sums from which a rounding error is worked out. Those of a tensor's blocks add up."""

    count: int = 0
    squares: float = 0
    squared_errors: float = 0
    non_finite: int = 0
    overflows: int = 0

    @classmethod
    def between(cls, values: Floats, restored: Floats) -> "Rounding":
        errors = _sum_of_squares(restored - values)
        if math.isfinite(errors):
            return cls(values.size, _sum_of_squares(values), errors)
        non_finite = int(np.count_nonzero(~np.isfinite(values)))
        return cls(values.size, non_finite=non_finite, overflows=int(not non_finite))

    def __add__(self, other: "Rounding") -> "Rounding":
        return Rounding(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def fatal(self) -> bool:
        return bool(self.non_finite or self.overflows)

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / self.count)

    @property
    def rms_error(self) -> float:
        return math.sqrt(self.squared_errors / self.count)


def judge_rounding(tensors: Mapping[str, Rounding], error_limit: float) -> WeightsCheck:
    rounded = {name: tensor for name, tensor in tensors.items() if tensor.squared_errors}
    floor = _NEGLIGIBLE_SHARE * statistics.median([tensor.rms for tensor in rounded.values()] or [0])
    errors = {name: tensor.rms_error / max(tensor.rms, floor, math.ulp(0)) for name, tensor in rounded.items()}
    worst = max(errors, key=errors.__getitem__, default=None)
    worst_error = max(errors.values(), default=0.0)
    reason = None
    if broken := next((name for name, tensor in tensors.items() if tensor.fatal), None):
        # JSON has no infinity; an error of 1 says that nothing of the tensor is left.
        worst, worst_error, reason = broken, 1.0, _why_broken(broken, tensors[broken])
    elif worst_error > error_limit:
        reason = (
            f"Rounding changes {worst} by {worst_error:.1%}, over the limit of {error_limit:.1%}: its values "
            "are too small for this format. Check the training or the merge that made it."
        )
    return WeightsCheck(
        passed=reason is None,
        reason=reason,
        tensors=len(tensors),
        worst_tensor=worst,
        worst_error=worst_error,
        error_limit=error_limit,
    )


def _why_broken(name: str, tensor: Rounding) -> str:
    if tensor.non_finite:
        return (
            f"{name} holds non-finite values (NaN or infinity): {tensor.non_finite:,} of {tensor.count:,}. "
            "Submit a checkpoint from before the training diverged."
        )
    return f"{name} holds values that overflow a 16-bit float. Check the training or the merge that made it."


def _sum_of_squares(values: Floats) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i->", flat, flat))  # np.dot would start BLAS threads inside ours

"""The latency within which a model's capacity is measured, such as `p90<=2`."""

import re
from typing import NamedTuple

from guanaco_assets.submission.results import TARGET_LATENCY_SECONDS

_FORM = re.compile(r"(mean|p[5-9][0-9])\s*(?:<=?|≤)\s*([0-9]*\.?[0-9]+)\s*(s|ms)?")
_LEAST_SECONDS, _MOST_SECONDS = 0.001, 600


class LatencyTarget(NamedTuple):
    statistic: str  # `mean`, or a percentile such as `p90`
    seconds: float

    @property
    def share(self) -> float | None:
        """Of the requests, those that must be within the limit. None for the mean."""
        return None if self.statistic == "mean" else int(self.statistic[1:]) / 100

    def __str__(self) -> str:
        return f"{self.statistic}<={self.seconds:g}"


DEFAULT_TARGET = LatencyTarget("mean", TARGET_LATENCY_SECONDS)


def parse_target(text: str) -> LatencyTarget:
    if not (form := _FORM.fullmatch(text.strip().lower())):
        raise ValueError(
            "should be mean or a percentile from p50 to p99, then <= and seconds, such as p90<=2. "
            "In a shell, put it in quotes"
        )
    seconds = float(form[2]) / (1000 if form[3] == "ms" else 1)
    if not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        raise ValueError(f"should have a limit from {_LEAST_SECONDS} to {_MOST_SECONDS} seconds, such as p90<=2")
    return LatencyTarget(form[1], float(f"{seconds:g}"))

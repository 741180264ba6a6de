"""The speed within which a model's capacity is measured, such as `p90<=2` or `tokens_per_second>=20`."""

import re
from enum import StrEnum
from typing import NamedTuple

from guanaco_assets.submission.results import TARGET_LATENCY_SECONDS

_NUMBER = r"([0-9]*\.?[0-9]+)"
_CEILING = re.compile(rf"(ttft_)?(mean|p[5-9][0-9])\s*(?:<=?|≤)\s*{_NUMBER}\s*(s|ms)?")
_FLOOR = re.compile(rf"tokens_per_second\s*(?:>=?|≥)\s*{_NUMBER}")
_LEAST_SECONDS, _MOST_SECONDS = 0.001, 600
_LEAST_TOKENS, _MOST_TOKENS = 0.01, 10_000


class Measure(StrEnum):
    """What a target limits. Each is also the name, or the start of the names, of its fields in a table's row."""

    LATENCY = "latency"
    TTFT = "ttft"
    TOKENS_PER_SECOND = "tokens_per_second"


class LatencyTarget(NamedTuple):
    statistic: str  # `mean`, or a percentile such as `p90`
    limit: float
    measure: Measure = Measure.LATENCY

    @property
    def seconds(self) -> float:
        """A floor on tokens a second is a ceiling on the seconds of one token, so every target limits a time."""
        return 1 / self.limit if self.measure is Measure.TOKENS_PER_SECOND else self.limit

    @property
    def share(self) -> float | None:
        """Of the requests, those that must be within the limit. None for the mean."""
        return None if self.statistic == "mean" else int(self.statistic[1:]) / 100

    def __str__(self) -> str:
        if self.measure is Measure.TOKENS_PER_SECOND:
            return f"{self.measure}>={self.limit:g}"
        return f"{'ttft_' * (self.measure is Measure.TTFT)}{self.statistic}<={self.limit:g}"


DEFAULT_TARGET = LatencyTarget("mean", TARGET_LATENCY_SECONDS)


def parse_target(text: str) -> LatencyTarget:
    text = text.strip().lower()
    if form := _FLOOR.fullmatch(text):
        if not _LEAST_TOKENS <= (tokens := float(form[1])) <= _MOST_TOKENS:
            raise ValueError(f"should have a floor from {_LEAST_TOKENS} to {_MOST_TOKENS} tokens a second")
        return LatencyTarget("mean", float(f"{tokens:g}"), Measure.TOKENS_PER_SECOND)
    if not (form := _CEILING.fullmatch(text)):
        raise ValueError(
            "should be mean or a percentile from p50 to p99, then <= and seconds, such as p90<=2; the same for the "
            "time to first token, such as ttft_p90<=0.5; or a floor such as tokens_per_second>=20. "
            "In a shell, put it in quotes"
        )
    seconds = float(form[3]) / (1000 if form[4] == "ms" else 1)
    if not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        raise ValueError(f"should have a limit from {_LEAST_SECONDS} to {_MOST_SECONDS} seconds, such as p90<=2")
    return LatencyTarget(form[2], float(f"{seconds:g}"), Measure.TTFT if form[1] else Measure.LATENCY)

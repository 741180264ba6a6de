"""Writes numbers and times for a person to read."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

_DIGITS = 4


def rounded(number: float) -> float:
    """To four significant digits, and never coarser than a whole number."""
    return float(round(number)) if abs(number) >= 10**_DIGITS else float(f"{number:.{_DIGITS}g}")


def figure(number: float | None) -> str:
    return "no value" if number is None else f"{rounded(number):,.15g}"


def money(amount: float) -> str:
    """To the hundredth, or to three significant digits if that is finer. The currency is the operator's."""
    decimals = 2 if amount <= 0 else max(2, 2 - math.floor(math.log10(amount)))
    return f"{amount:,.{decimals}f}"


def figures(numbers: Mapping[str, float | None]) -> str:
    return "; ".join(f"{name} {figure(number)}" for name, number in numbers.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def model_size(parameters: int) -> str:
    millions = round(parameters / 1e6)
    if millions >= 1000:
        return f"{round(parameters / 1e9)}B"
    return f"{millions}M" if millions else f"{round(parameters / 1e3)}K"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")

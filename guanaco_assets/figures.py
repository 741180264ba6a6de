"""Writes numbers and times for a person to read."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice

_DIGITS = 4
# What follows KEY in the names of the numbers that go with a mean of scores for each case.
INTERVAL_KEYS = (".low", ".high", ".cases")
MOST_NUMBERS, LONGEST_NAME = 1000, 200  # Of one evaluation.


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
    return "; ".join(f"{name} {text}" for name, text in named_figures(numbers).items())


def named_figures(numbers: Mapping[str, float | None]) -> dict[str, str]:
    """A mean of scores for each case is one figure, with its interval and its count.

    A result that was stored before there were limits is cut to them.
    """
    shown = dict(islice(numbers.items(), MOST_NUMBERS))
    means = {name for name in shown if all(name + end in shown for end in INTERVAL_KEYS)}
    within = {name + end for name in means for end in INTERVAL_KEYS}
    texts = {}
    for name, number in shown.items():
        if name in means:
            low, high, cases = (shown[name + end] for end in INTERVAL_KEYS)
            interval = "" if low is None else f"95% interval {figure(low)} to {figure(high)}, "
            texts[name[:LONGEST_NAME]] = f"{figure(number)} ({interval}{counted(round(cases or 0), 'case')})"
        elif name not in within:
            texts[name[:LONGEST_NAME]] = figure(number)
    if rest := len(numbers) - len(shown):
        texts["…"] = f"and {rest:,} more"
    return texts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def model_size(parameters: int) -> str:
    millions = round(parameters / 1e6)
    if millions >= 1000:
        return f"{round(parameters / 1e9)}B"
    return f"{millions}M" if millions else f"{round(parameters / 1e3)}K"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")

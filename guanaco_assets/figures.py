"""Writes a number whose size and unit are not known, for a person to read."""

from collections.abc import Mapping

_DIGITS = 4


def rounded(number: float) -> float:
    """To four significant digits, and never coarser than a whole number."""
    return float(round(number)) if abs(number) >= 10**_DIGITS else float(f"{number:.{_DIGITS}g}")


def figure(number: float | None) -> str:
    return "no value" if number is None else f"{rounded(number):,.15g}"


def figures(numbers: Mapping[str, float | None]) -> str:
    return "; ".join(f"{name} {figure(number)}" for name, number in numbers.items())

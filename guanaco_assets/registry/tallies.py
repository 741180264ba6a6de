"""Adds up battles by pair and by model, as the running totals keep them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from guanaco_assets.registry.competitors import Stint

_PLACES = {1: (0, 1), 0: (1, 0), 0.5: (2, 2)}  # By the score of a: where it goes in its tally, and in that of b.
_EARLIER_STINTS = 0

# Two models, a score, a time, and 1 to add that battle or -1 to take it back.
Change = tuple[str, str, float, float, int]


class Increase(NamedTuple):
    """Each row is a key of two parts, and wins, losses and ties. They are in order, so that a page is visited once."""

    by_pair: list[tuple[Any, ...]]
    by_model: list[tuple[Any, ...]]
    battles: int

    def parts(self, rows: int) -> Iterator["Increase"]:
        for start in range(0, max(len(self.by_pair), len(self.by_model)), rows):
            some = slice(start, start + rows)
            yield Increase(self.by_pair[some], self.by_model[some], 0 if start else self.battles)


def increase_by(changes: Iterable[Change], stints: Mapping[str, Stint]) -> Increase:
    by_pair: dict[str, dict[str, list[int]]] = defaultdict(_tallies)
    by_model: dict[str, dict[int, list[int]]] = defaultdict(_tallies)
    battles = 0
    for a, b, score, at, sign in changes:
        for_a, for_b = _PLACES[score]
        if a < b:
            by_pair[a][b][for_a] += sign
        else:
            by_pair[b][a][for_b] += sign
        (of_a, a_began_at), (of_b, b_began_at) = stints[a], stints[b]
        by_model[a][of_a if at >= a_began_at else _EARLIER_STINTS][for_a] += sign
        by_model[b][of_b if at >= b_began_at else _EARLIER_STINTS][for_b] += sign
        battles += sign
    return Increase(_rows(by_pair), _rows(by_model), battles)


def _tallies() -> dict[Any, list[int]]:
    return defaultdict([0, 0, 0].copy)


def _rows(tallies: Mapping[str, Mapping[Any, list[int]]]) -> list[tuple[Any, ...]]:
    return [(name, key, *own[key]) for name, own in sorted(tallies.items()) for key in sorted(own)]

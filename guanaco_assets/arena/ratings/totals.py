"""Battles added up by pair of models, in one canonical order, so that the order they came in cannot matter."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from guanaco_assets.arena.values import PairTotals
from guanaco_assets.errors import RefusedError

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

A_WON, B_WON, TIE = 0, 1, 2  # Swapping sides flips the low bit of a win.


@dataclass(frozen=True, eq=False)
class Totals:
    """`PairTotals` as columns. `a` and `b` index the sorted `names`. Each pair that met is a row, in order, a < b."""

    names: Sequence[str]
    a: Integers
    b: Integers
    wins_a: Integers
    wins_b: Integers
    ties: Integers

    def __len__(self) -> int:
        return len(self.a)

    def __iter__(self) -> Iterator[PairTotals]:
        columns = (self.a, self.b, self.wins_a, self.wins_b, self.ties)
        for a, b, wins_a, wins_b, ties in zip(*(column.tolist() for column in columns), strict=True):
            yield PairTotals(self.names[a], self.names[b], wins_a, wins_b, ties)

    @cached_property
    def battles(self) -> Integers:
        return self.wins_a + self.wins_b + self.ties

    @cached_property
    def shares(self) -> Floats:
        """What each pair gets, if every model shares one made-up battle equally among its opponents."""
        opponents = self.by_model(np.ones(len(self)), np.ones(len(self)))
        shares: Floats = 1 / opponents[self.a] + 1 / opponents[self.b]
        return shares

    @cached_property
    def _row_starts(self) -> Integers:
        return np.searchsorted(self.a, np.arange(len(self.names) + 1))

    def rows_of(self, a: Integers, b: Integers) -> Integers:
        """The rows of pairs that have met, given either way round."""
        size = len(self.names)
        rows: Integers = np.searchsorted(self.a * size + self.b, np.minimum(a, b) * size + np.maximum(a, b))
        return rows

    def matrix(self, values: NDArray[np.number]) -> sparse.csr_array:
        """An upper triangular matrix with each pair's value at (a, b)."""
        size = len(self.names)
        return sparse.csr_array((np.asarray(values, np.float64), self.b, self._row_starts), shape=(size, size))

    def by_model(self, for_a: NDArray[np.number], for_b: NDArray[np.number]) -> Floats:
        """Each model's sum over its pairs: of `for_a` where it is a, and of `for_b` where it is b."""
        ones = np.ones(len(self.names))
        sums: Floats = self.matrix(for_a) @ ones + ones @ self.matrix(for_b)
        return sums


def total_votes(model_a: Sequence[str], model_b: Sequence[str], score_a: Sequence[float]) -> Totals:
    """Adds up single votes. A score is 1 when `model_a` won, 0.5 for a tie and 0 when it lost."""
    if not len(model_a) == len(model_b) == len(score_a):
        raise ValueError("Each vote needs two names and a score, but the columns differ in length.")
    scores = np.fromiter(score_a, np.float64, len(score_a))
    won, tied = scores == 1, scores == 0.5
    if not (known := won | tied | (scores == 0)).all():
        vote = int(known.argmin())
        raise RefusedError(f"Vote {vote + 1} has the score {scores[vote]}. Use 1 for a win, 0.5 for a tie or 0.")
    names, a, b = _number_models(model_a, model_b)
    outcomes = np.int8(TIE) * tied + np.int8(B_WON) * ~(won | tied)
    return _tabulate(names, *_count(_encode(len(names), a, b, outcomes)))


def total_pairs(pairs: Iterable[PairTotals]) -> Totals:
    """Adds up totals that may name a pair twice, or either way round. Rows with no battles are left out."""
    if isinstance(pairs, Totals):
        return pairs
    rows = [pair for pair in pairs if pair.wins_a or pair.wins_b or pair.ties]
    if negative := [pair for pair in rows if min(pair[2:]) < 0]:
        raise ValueError(f"A count of battles cannot be negative: {negative[0]}")
    return total_columns(*(zip(*rows, strict=True) if rows else [()] * 5))


def total_columns(model_a: Sequence[str], model_b: Sequence[str], *counts: Sequence[int]) -> Totals:
    """As `total_pairs`, from five columns. A negative count takes back battles; a model with none is left out."""
    names, a, b = _number_models(model_a, model_b)
    codes = _encode(len(names), a[:, np.newaxis], b[:, np.newaxis], np.array([A_WON, B_WON, TIE])).ravel()
    distinct, which = np.unique(codes, return_inverse=True)
    sums = np.bincount(which, np.array(counts, np.int64).T.ravel()).astype(np.int64)
    if (sums < 0).any():
        raise ValueError("More battles were taken back than there were.")
    totals = _tabulate(names, distinct[sums > 0], sums[sums > 0])
    has_battles = np.bincount(np.concatenate([totals.a, totals.b]), minlength=len(names)) > 0
    place = has_battles.cumsum() - 1
    return replace(totals, names=list(itertools.compress(names, has_battles)), a=place[totals.a], b=place[totals.b])


def _number_models(model_a: Sequence[str], model_b: Sequence[str]) -> tuple[list[str], Integers, Integers]:
    # Going through the names is most of the work, so it is done once: numbered as they come, then put in order.
    arrival: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    a, b = (np.fromiter(map(arrival.__getitem__, side), np.int64, len(side)) for side in (model_a, model_b))
    names = sorted(arrival)
    position = np.argsort([arrival[name] for name in names])
    a, b = position[a], position[b]
    if (alone := a == b).any():
        raise RefusedError(f"{names[a[alone.argmax()]]!r} battles itself. A vote needs two different models.")
    return names, a, b


def _encode(size: int, a: Integers, b: Integers, outcomes: NDArray[np.signedinteger]) -> Integers:
    """One number for each pair and outcome, the same whichever side the models were on."""
    turned = (a > b) & (outcomes != TIE)
    codes: Integers = (np.minimum(a, b) * size + np.maximum(a, b)) * 3 + (outcomes ^ turned)
    return codes


def _count(codes: Integers) -> tuple[Integers, Integers]:
    """The distinct codes in order, and how often each occurs."""
    if codes.max(initial=0) > 4 * len(codes):
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)  # Several times faster than sorting, while the table is not far larger than the votes.
    distinct = np.flatnonzero(counts > 0)
    return distinct, counts[distinct]


def _tabulate(names: list[str], distinct_codes: Integers, counts: Integers) -> Totals:
    pairs, outcomes = np.divmod(distinct_codes, 3)
    is_new = np.diff(pairs, prepend=-1) > 0
    table = np.zeros((3, np.count_nonzero(is_new)), np.int64)
    table[outcomes, is_new.cumsum() - 1] = counts
    return Totals(names, *np.divmod(pairs.compress(is_new), len(names)), *table)

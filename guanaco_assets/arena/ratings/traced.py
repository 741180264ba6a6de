"""Votes that name a voter or a conversation, as columns, and which of them are beyond the cap on one of those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from guanaco_assets.arena.ratings.totals import Floats, Integers, Totals
from guanaco_assets.arena.values import TracedVote

NOBODY = -1


@dataclass(frozen=True, eq=False)
class Traced:
    """In the order in which they came. `a` and `b` index the names of the totals that these votes are among."""

    a: Integers
    b: Integers
    scores: Floats
    voters: Integers
    conversations: Integers
    at: Floats

    @classmethod
    def of(cls, votes: Sequence[TracedVote], names: Sequence[str]) -> "Traced":
        """Leaves out the votes on other models."""
        places = dict(zip(names, count()))
        model_a, model_b, scores, voters, conversations, at = zip(*votes, strict=True) if votes else [()] * 6
        a, b = (np.array([places.get(name, NOBODY) for name in side], np.int64) for side in (model_a, model_b))
        columns = (a, b, np.array(scores, float), _numbered(voters), _numbered(conversations), np.array(at, float))
        return cls(*(column[(a != NOBODY) & (b != NOBODY)] for column in columns))

    def __len__(self) -> int:
        return len(self.a)

    def beyond(self, cap: int, subjects: Integers, votes: Integers) -> NDArray[np.bool_]:
        """Whether each of `votes` comes after `cap` others on the same subject, by its voter or in its conversation."""
        found = np.zeros(len(votes), bool)
        for owners in (self.voters[votes], self.conversations[votes]):
            keys = owners * (subjects.max(initial=0) + 1) + subjects
            order = np.argsort(keys, kind="stable")
            earlier = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
            found[order] |= (earlier >= cap) & (owners[order] != NOBODY)
        return found


def _numbered(labels: Sequence[str | None]) -> Integers:
    numbers: dict[str | None, int] = {None: NOBODY}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int64)


def beyond_the_cap(
    votes: Sequence[TracedVote], since: Mapping[str, float], cap: int
) -> dict[str, tuple[int, int, int]]:
    """For each model of `since`, the wins, losses and ties from then on that are no evidence for retiring it.

    A voter's first votes count, so that a later vote never changes what an earlier one weighs. That keeps the test
    valid however often it is looked at.
    """
    names = list({*since, *(name for vote in votes for name in vote[:2])})
    traced, began = Traced.of(votes, names), np.array([since.get(name, np.inf) for name in names])
    which, models = np.arange(len(traced)).repeat(2), np.column_stack([traced.a, traced.b]).ravel()
    scores = np.column_stack([traced.scores, 1 - traced.scores]).ravel()
    recent = traced.at[which] >= began[models]
    models, scores = models[recent], scores[recent]
    over = traced.beyond(cap, models, which[recent])
    counts = [np.bincount(models[over & (scores == score)], minlength=len(names)).tolist() for score in (1, 0, 0.5)]
    return {
        name: (wins, losses, ties) for name, wins, losses, ties in zip(names, *counts, strict=True) if name in since
    }


def within_the_cap(totals: Totals, votes: Sequence[TracedVote], cap: int) -> Totals:
    """The totals with only the first votes of each voter, and of each conversation, on each pair."""
    traced = Traced.of(votes, totals.names)
    rows = totals.rows_of(traced.a, traced.b)
    if not (over := traced.beyond(cap, rows, np.arange(len(traced)))).any():
        return totals
    scores = np.where(traced.a < traced.b, traced.scores, 1 - traced.scores)
    left = (
        column - np.bincount(rows[over & (scores == score)], minlength=len(totals))
        for column, score in ((totals.wins_a, 1), (totals.wins_b, 0), (totals.ties, 0.5))
    )
    return Totals(totals.names, totals.a, totals.b, *left)

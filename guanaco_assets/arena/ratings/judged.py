"""Ratings from judged battles: Bradley-Terry with the replies' lengths as further terms, clustered by conversation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtrit

from guanaco_assets.arena.ratings.fit import MEAN_RATING, POINTS_PER_LOG_ODDS
from guanaco_assets.arena.ratings.totals import Floats
from guanaco_assets.arena.ratings.uncertainty import DOUBT_BATTLES
from guanaco_assets.arena.values import Meeting, Rating

# The deviations of the priors, in log-odds. Judges are known to favour long replies, so where length could explain a
# win it gets the credit. A short reply's win goes to its model, unless the battles show that this judge likes brevity.
_STRENGTH, _FOR_LENGTH, _AGAINST_LENGTH = 3.0, 100.0, 1.0
_ROUNDING = 1e-6


def fit_judged(meetings: Sequence[Meeting]) -> list[Rating]:
    """What each model would be rated if all replies were equally long. Best first, and unlinked ones last."""
    if not meetings:
        return []
    model_a, model_b, conversations, *numbers = zip(*meetings, strict=True)
    scores, length_a, length_b = np.array(numbers, dtype=np.float64)
    names, sides = np.unique(model_a + model_b, return_inverse=True)
    (a, b), size = np.split(sides, 2), len(names)
    longer_by = (length_a - length_b) / np.maximum(length_a + length_b, 1)
    # A judge may favour whichever reply is longer, or favour it by how much longer it is.
    lengths = sparse.csr_array(np.column_stack([np.sign(longer_by), longer_by]))
    design = sparse.hstack([_indicators(a, size) - _indicators(b, size), lengths], format="csr")
    weights = _fit(design, scores)

    _, group_of = connected_components(sparse.csr_array((np.ones(len(a)), (a, b)), shape=(size, size)), directed=False)
    same_group = group_of[:, np.newaxis] == group_of
    from_mean = np.eye(size) - same_group / same_group.sum(axis=1, keepdims=True)
    clusters = np.unique(conversations, return_inverse=True)[1]
    squared = _squared_margins(design, scores, weights, clusters, from_mean) * POINTS_PER_LOG_ODDS**2
    margins = np.sqrt(squared.diagonal())
    ratings = MEAN_RATING + POINTS_PER_LOG_ODDS * from_mean @ weights[:size]
    battles, wins = np.bincount(sides), np.bincount(sides, np.concatenate([scores, 1 - scores]))
    linked = group_of == np.bincount(group_of).argmax()
    gaps = ratings - ratings[:, np.newaxis]
    sure = (gaps**2 > margins**2 + margins[:, np.newaxis] ** 2 - 2 * squared + _ROUNDING) & linked
    ranks = (1 + (sure & (gaps > 0)).sum(axis=1), linked.sum() - (sure & (gaps < 0)).sum(axis=1))
    best, worst = (np.where(linked, one.astype(object), np.array(None)) for one in ranks)
    columns: tuple[np.ndarray, ...] = (names, ratings, margins, battles, wins, linked, best, worst)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    found = [Rating(name, rating, rating - margin, rating + margin, *rest) for name, rating, margin, *rest in rows]
    return sorted(found, key=lambda one: (not one.connected, -round(one.rating, 6), one.name))


def _indicators(columns: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns)), shape=(len(columns), width))


def _precisions(weights: Floats) -> Floats:
    deviations = np.full(len(weights), _STRENGTH)
    deviations[-2:] = np.where(weights[-2:] >= 0, _FOR_LENGTH, _AGAINST_LENGTH)
    precisions: Floats = 1 / deviations**2
    return precisions


def _curvature(weights: Floats, design: sparse.csr_array) -> Floats:
    chances = expit(design @ weights)
    of_battles: Floats = (design.T @ (design * (chances * (1 - chances))[:, np.newaxis])).toarray()
    return of_battles + np.diag(_precisions(weights))


def _fit(design: sparse.csr_array, scores: Floats) -> Floats:
    def loss(weights: Floats, *_: Any) -> tuple[float, Floats]:
        odds, pull = design @ weights, _precisions(weights) * weights
        misfit = np.logaddexp(0, odds).sum() - scores @ odds
        return misfit + pull @ weights / 2, design.T @ (expit(odds) - scores) + pull

    start = np.zeros(design.shape[1])
    best = minimize(loss, start, jac=True, hess=lambda at, *_: _curvature(at, design), method="trust-exact", tol=1e-6)
    return np.asarray(best.x)


def _squared_margins(
    design: sparse.csr_array, scores: Floats, weights: Floats, clusters: np.ndarray, contrasts: Floats
) -> Floats:
    """The sandwich covariance, with one residual for each conversation, scaled to the half-widths of 95% intervals.

    The priors count too, so an interval is wide where the battles cannot tell a model's quality from its length.
    """
    count, size = int(clusters.max()) + 1, len(contrasts)
    residuals = _indicators(clusters, count).T @ (design * (scores - expit(design @ weights))[:, np.newaxis])
    doubt = _precisions(weights) + np.append(np.full(size, DOUBT_BATTLES * 0.5**2), [0, 0])
    freedom = max(count - 1, 1)
    spread = (residuals.T @ residuals).toarray() * count / freedom + np.diag(doubt)
    influence = contrasts @ np.linalg.inv(_curvature(weights, design))[:size]
    squared: Floats = stdtrit(freedom, 0.975) ** 2 * (influence @ spread @ influence.T)
    return squared

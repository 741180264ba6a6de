"""How sure a fit is: each strength's standard error and each model's range of ranks, from the sandwich variance."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from guanaco_assets.arena.ratings.bradley_terry import Fit, laplacian
from guanaco_assets.arena.ratings.totals import Floats, Integers, Totals
from guanaco_assets.arena.ratings.traced import NOBODY, Traced

Z_95 = NormalDist().inv_cdf(0.975)
# The variance alone counts this many made-up decisive battles a model, or a few ties would look like certainty.
# With two, n ties in a row give about the interval of the rule of three.
DOUBT_BATTLES = 2
_EVEN_BATTLE = 0.5**2  # Its squared residual.
_NUDGE = 1e-3  # The step of a finite difference, and about its relative error.
_ROWS_AT_ONCE = 64


class Uncertainty(NamedTuple):
    errors: Floats  # Of each strength's distance from the baseline.
    rank_best: Integers
    rank_worst: Integers


def uncertainty(totals: Totals, fit: Fit, baseline: Floats, traced: Traced, cap: int) -> Uncertainty:
    """Where votes can be clustered in two ways, each model gets the wider result."""
    chance = expit(fit.strengths[totals.a] - fit.strengths[totals.b])
    squares = totals.wins_a * (1 - chance) ** 2 + totals.wins_b * chance**2 + totals.ties * (0.5 - chance) ** 2
    squares += DOUBT_BATTLES * totals.shares * _EVEN_BATTLE
    spreads = [_clustered(totals, fit, squares, traced, clusters, cap) for clusters in _clusterings(traced)]
    found = [_sandwich(totals, fit, baseline, *spread) for spread in spreads]
    found = found or [_sandwich(totals, fit, baseline, squares, None)]
    errors, best, worst = zip(*found, strict=True)
    return Uncertainty(np.max(errors, axis=0), np.min(best, axis=0), np.max(worst, axis=0))


def _clusterings(traced: Traced) -> Iterator[Integers]:
    """By voter, and also by conversation if several voters share one. A vote that lacks the one goes by the other."""
    if not len(traced):
        return
    voters, conversations = traced.voters, traced.conversations + traced.voters.max() + 2
    yield np.where(voters != NOBODY, voters, conversations)
    named = traced.conversations != NOBODY
    together = np.unique(conversations[named] * (voters.max() + 2) + voters[named] + 1)
    if len(together) > len(np.unique(conversations[named])):
        yield np.where(named, conversations, voters)


def _clustered(
    totals: Totals, fit: Fit, squares: Floats, traced: Traced, clusters: Integers, cap: int
) -> tuple[Floats, sparse.csr_array]:
    """Each pair's squared residuals without the traced votes', and those votes' spread, summed by cluster first."""
    residuals = traced.scores - expit(fit.strengths[traced.a] - fit.strengths[traced.b])
    rows, size = totals.rows_of(traced.a, traced.b), len(totals.names)
    cells = (np.tile(clusters, 2), np.concatenate([traced.a, traced.b]))
    sums = sparse.csr_array((np.concatenate([residuals, -residuals]), cells), shape=(clusters.max() + 1, size))
    # The fit absorbs a cluster's residual as far as the cluster has a model to itself: a lone voter has none left. That
    # share is put back on the cap's assumption, that all of a voter's votes on a model tell no more than `cap` votes.
    _, cell_of, counts = np.unique(cells[0] * size + cells[1], return_inverse=True, return_counts=True)
    own = counts[cell_of]
    hidden = (own - 1) / totals.by_model(totals.battles, totals.battles)[cells[1]] * np.maximum(own / cap, 1)
    change = _EVEN_BATTLE * np.maximum(*np.split(hidden, 2)) - residuals**2
    return squares + np.bincount(rows, change, len(totals)), sparse.csr_array(sums.T @ sums)


def _sandwich(
    totals: Totals, fit: Fit, baseline: Floats, squares: Floats, of_clusters: sparse.csr_array | None
) -> Uncertainty:
    """From H⁻¹ B H⁻¹, where H is the Laplacian of the curvature and B the spread of the residuals.

    That product is the rate at which (H + tB)⁻¹ falls at t = 0. As a finite difference it needs one dense matrix, with
    an inverse in each triangle.
    """
    size, step = len(totals.names), _NUDGE
    bread, bread_diagonal = laplacian(totals, fit.curvature)
    meat, meat_diagonal = totals.matrix(-squares), totals.by_model(squares, squares)
    if of_clusters is not None:
        meat, meat_diagonal = meat + sparse.triu(of_clusters, 1), meat_diagonal + of_clusters.diagonal()
        step /= max((meat_diagonal / bread_diagonal).max(), 1)
    both = (bread.T + bread + step * meat).toarray(order="F")  # LAPACK works in place on this layout.
    before = _invert_triangle(both, bread_diagonal, lower=True)
    variances = (before - _invert_triangle(both, bread_diagonal + step * meat_diagonal, lower=False)) / step

    everyone, with_baseline = np.arange(size), np.empty(size)
    better, worse = np.empty(size, np.int64), np.empty(size, np.int64)
    for start in range(0, size, _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        covariances = (both[some] - both[:, some].T) * np.sign(everyone[some, np.newaxis] - everyone) / step
        np.fill_diagonal(covariances[:, some], variances[some])
        with_baseline[some] = covariances @ baseline
        gaps = fit.strengths - fit.strengths[some, np.newaxis]
        sure = gaps**2 > Z_95**2 * (variances[some, np.newaxis] + variances - 2 * covariances)
        better[some], worse[some] = (sure & (gaps > 0)).sum(axis=1), (sure & (gaps < 0)).sum(axis=1)
    from_baseline = variances - 2 * with_baseline + baseline @ with_baseline
    return Uncertainty(np.sqrt(np.maximum(from_baseline, 0)), 1 + better, size - worse)


def _invert_triangle(matrix: Floats, diagonal: Floats, *, lower: bool) -> Floats:
    """In place, leaving the other triangle alone. Returns the inverse's diagonal."""
    np.fill_diagonal(matrix, diagonal)
    linalg.cho_factor(matrix, lower=lower, overwrite_a=True, check_finite=False)
    linalg.lapack.dpotri(matrix, lower=lower, overwrite_c=True)
    return matrix.diagonal().copy()

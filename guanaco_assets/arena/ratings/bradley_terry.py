"""The Bradley-Terry fit of one linked group of models, in log-odds: P(a beats b) = expit(strength a - strength b)."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from guanaco_assets.arena.ratings.totals import Floats, Totals
from guanaco_assets.errors import RefusedError

# The prior gives each model this many made-up ties, shared equally among its opponents. Ties with one fixed average
# model would be simpler, but over a long history of improving models their pull adds up and shrinks the whole scale.
PRIOR_TIES = 1

MAX_NEWTON_STEPS = 500
LAST_STEP = 1e-3  # In log-odds. The error left after such a step is about its square.
NO_GAIN = 1e-8  # In log-likelihood. Ends the search where the votes cannot tell one strength from another.
MIN_CURVATURE = 1e-10  # Of one battle. Keeps the equations solvable however lopsided a pair is.


class Fit(NamedTuple):
    strengths: Floats
    curvature: Floats  # For each pair: how much its battles tell of the gap between the two.


def fit_group(totals: Totals, *, prior: bool) -> Fit:
    ties = totals.ties + (PRIOR_TIES if prior else 0) * totals.shares
    score_a, score_b = totals.wins_a + ties / 2, totals.wins_b + ties / 2
    strengths = _maximize_likelihood(totals, score_a, score_b)
    return Fit(strengths, _curvature(score_a + score_b, expit(strengths[totals.a] - strengths[totals.b])))


def _maximize_likelihood(totals: Totals, score_a: Floats, score_b: Floats) -> Floats:
    """Newton's method, from each model's odds of winning."""
    battles = score_a + score_b
    strengths = np.log(totals.by_model(score_a, score_b) / totals.by_model(score_b, score_a))
    for _ in range(MAX_NEWTON_STEPS):
        chance = expit(strengths[totals.a] - strengths[totals.b])
        surplus = score_a - battles * chance
        gradient = totals.by_model(surplus, -surplus)
        step = _solve(*laplacian(totals, _curvature(battles, chance)), gradient)
        if np.abs(step).max() < LAST_STEP or step @ gradient < NO_GAIN:
            return strengths + step
        # Moving a gap by d changes its curvature by at most e^d, so a short step always climbs, as does this cut.
        reach = np.abs(step[totals.a] - step[totals.b]).max()
        strengths += step if reach < 1 else step * (math.log1p(reach) / reach)
    unsettled = totals.names[int(np.abs(step).argmax())]
    raise RefusedError(
        f"The rating of {unsettled!r} does not settle, because the votes are too one-sided. "
        "Add battles between models of similar strength."
    )


def _solve(upper: sparse.csr_array, diagonal: Floats, target: Floats) -> Floats:
    """By conjugate gradients, whose cost follows the pairs that met. Roughly will do: the next step mends the rest."""
    lower, shape = upper.T, upper.shape
    matrix = LinearOperator(shape, matvec=lambda x: upper @ x + lower @ x + diagonal * x, dtype=np.float64)
    preconditioner = LinearOperator(shape, matvec=lambda x: x / diagonal, dtype=np.float64)
    solution, _ = cg(matrix, target, rtol=1e-3, M=preconditioner)
    return solution


def _curvature(battles: Floats, chance: Floats) -> Floats:
    return battles * np.maximum(chance * (1 - chance), MIN_CURVATURE)


def laplacian(totals: Totals, weights: Floats) -> tuple[sparse.csr_array, Floats]:
    """The upper triangle and the diagonal of the Laplacian that has these weights on the pairs.

    Only differences of strength matter, which makes it singular. More weight on one model's diagonal holds that model
    still and changes no difference.
    """
    diagonal = totals.by_model(weights, weights)
    diagonal[diagonal.argmax()] *= 2
    return totals.matrix(-weights), diagonal

"""Ratings from judged battles: Bradley-Terry with the replies' lengths as further terms, clustered by conversation."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtrit

from guanaco_assets.arena.ratings.fit import MEAN_RATING, POINTS_PER_LOG_ODDS
from guanaco_assets.arena.ratings.totals import Floats
from guanaco_assets.arena.ratings.uncertainty import DOUBT_BATTLES
from guanaco_assets.arena.ratings.win_rates import by_conversation
from guanaco_assets.arena.values import JudgedRating, Lead, Meeting

# A judge may mind which reply is longer, by what share, or only beyond some ratio or number of characters.
_RATIOS, _CHARACTERS = (1.1, 1.25, 1.5, 2, 3), (20, 40, 80, 160, 320, 640)
# The deviations of the priors, in log-odds. Where length could explain a win, either way, it gets the credit.
_STRENGTH, _LENGTH, _STEP = 3.0, 100.0, 2.0
_LENGTH_PRIORS = (_LENGTH, _LENGTH, *[_STEP] * (len(_RATIOS + _CHARACTERS) + 2))
# Two models write about as much if this share of their replies are within so many characters or such a ratio.
_MOSTLY, _TRIVIAL_CHARACTERS, _TRIVIAL_RATIO = 0.8, 10, 1.05
_BETTER_FIT = 1.0  # In log-likelihood.
_CLEAR_CHANGE = 3.5  # In standard errors. The best of many splits often reaches 2 by chance.
_ROUNDING = 1e-6


class _Fit(NamedTuple):
    design: sparse.csr_array
    longer: Floats  # For each battle 1 if the first reply counts as longer, -1 if as shorter, or else 0.
    weights: Floats
    covariance: Floats  # The inverse of the curvature.
    misfit: float  # With Akaike's price for each term that the battles decide.


def fit_judged(meetings: Sequence[Meeting], tested: Mapping[str, Sequence[int]] | None = None) -> list[JudgedRating]:
    """What each model would be rated if all replies were equally long. Best first, and unlinked ones last.

    `tested` has the places in `meetings` of the battles behind each model's `overall`, which are otherwise all its own.
    """
    if not meetings:
        return []
    model_a, model_b, conversations, *numbers = zip(*meetings, strict=True)
    scores, length_a, length_b = np.array(numbers, dtype=np.float64)
    names, sides = np.unique(model_a + model_b, return_inverse=True)
    (a, b), size = np.split(sides, 2), len(names)
    clusters = np.unique(conversations, return_inverse=True)[1]
    # As if two more conversations were ties. A clean sweep would otherwise have a vast rating and a vaster interval.
    softened = 0.5 + (scores - 0.5) / (1 + DOUBT_BATTLES / (clusters.max() + 1))
    fit = _fit_at_equal_length(a, b, softened, length_a, length_b)

    _, group_of = connected_components(sparse.csr_array((np.ones(len(a)), (a, b)), shape=(size, size)), directed=False)
    same_group = group_of[:, np.newaxis] == group_of
    from_mean = np.eye(size) - same_group / same_group.sum(axis=1, keepdims=True)
    squared = _squared_margins(fit, softened, clusters, from_mean) * POINTS_PER_LOG_ODDS**2
    margins = np.sqrt(squared.diagonal())
    ratings = MEAN_RATING + POINTS_PER_LOG_ODDS * from_mean @ fit.weights[:size]
    battles, wins = np.bincount(sides), np.bincount(sides, np.concatenate([scores, 1 - scores]))
    linked = group_of == np.bincount(group_of).argmax()
    gaps = ratings - ratings[:, np.newaxis]
    sure = (gaps**2 > margins**2 + margins[:, np.newaxis] ** 2 - 2 * squared + _ROUNDING) & linked
    ranks = (1 + (sure & (gaps > 0)).sum(axis=1), linked.sum() - (sure & (gaps < 0)).sum(axis=1))
    best, worst = (np.where(linked, one.astype(object), np.array(None)) for one in ranks)

    index, longer = {name: number for number, name in enumerate(names.tolist())}, fit.longer.tolist()
    met: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, one in enumerate(meetings):
        met[one.model_a][one.model_b].append(place)
        met[one.model_b][one.model_a].append(place)

    def lead(name: str, places: Sequence[int]) -> Lead:
        seen = [
            (one.model_b, one.conversation, one.score_a, longer[place])
            if (one := meetings[place]).model_a == name
            else (one.model_a, one.conversation, 1 - one.score_a, -longer[place])
            for place in places
        ]
        opponents, on, own_scores, own_longer = zip(*seen, strict=True)
        counts: Counter[str] = Counter(opponents)
        among = [index[one] for one in (name, *counts)]
        contrast = np.array([1, *(-count / len(places) for count in counts.values())])
        margin = math.sqrt(contrast @ squared[np.ix_(among, among)] @ contrast)
        tally = by_conversation(zip(on, own_scores, strict=True))
        return Lead(float(contrast @ ratings[among]), margin, *tally, fmean(own_longer))

    found = []
    columns: tuple[np.ndarray, ...] = (names, ratings, margins, group_of, battles, wins, linked, best, worst)
    for name, rating, margin, group, *rest in zip(*(column.tolist() for column in columns), strict=True):
        leads = {opponent: lead(name, places) for opponent, places in met[name].items()}
        overall = lead(name, tested[name] if tested else [one for places in met[name].values() for one in places])
        interval = (rating - margin, rating + margin)
        found.append(JudgedRating(name, rating, *interval, *rest, group=group, leads=leads, overall=overall))
    return sorted(found, key=lambda one: (not one.connected, -round(one.rating, 6), one.name))


def _fit_at_equal_length(a: np.ndarray, b: np.ndarray, scores: Floats, length_a: Floats, length_b: Floats) -> _Fit:
    """Trivial differences in length count as none, unless the battles show that this judge minds even those.

    Otherwise a model that always writes one character more could never be told from a judge that counts characters.
    """
    size = int(max(a.max(), b.max())) + 1
    models = _indicators(a, size) - _indicators(b, size)
    short, long = np.minimum(length_a, length_b), np.maximum(length_a, length_b)
    steps = [long > ratio * short for ratio in _RATIOS] + [long > short + count for count in _CHARACTERS]
    share, for_the_longer = (long - short) / np.maximum(long + short, 1), np.sign(length_a - length_b) * (scores - 0.5)
    steps += [_beyond_the_sharpest_change(one, for_the_longer) for one in (share, long - short)]
    how_much = np.column_stack([np.ones(len(a)), share, *steps])

    def fit(longer: Floats) -> _Fit:
        design = sparse.csr_array(sparse.hstack([models, sparse.csr_array(longer[:, np.newaxis] * how_much)]))
        weights = _fit(design, scores)
        covariance = np.asarray(np.linalg.inv(_curvature(weights, design)), dtype=np.float64)
        terms = len(weights) - _precisions(len(weights)) @ covariance.diagonal()
        return _Fit(design, longer, weights, covariance, _misfit(design @ weights, scores) + float(terms))

    strict = fit(np.sign(length_a - length_b))
    small = long <= np.maximum(short + _TRIVIAL_CHARACTERS, short * _TRIVIAL_RATIO)
    pairs = np.unique(np.minimum(a, b) * size + np.maximum(a, b), return_inverse=True)[1]
    trivial = small & (np.bincount(pairs, small) / np.bincount(pairs) >= _MOSTLY)[pairs]
    if not strict.longer[trivial].any():
        return strict
    lenient = fit(np.where(trivial, 0, strict.longer))
    return strict if strict.misfit + _BETTER_FIT < lenient.misfit else lenient


def _beyond_the_sharpest_change(differences: Floats, outcomes: Floats) -> np.ndarray:
    """The battles above the difference at which outcomes clearly change: a judge's threshold may be between steps."""
    values, groups, counts = np.unique(differences, return_inverse=True, return_counts=True)
    below, excess = counts.cumsum(), np.bincount(groups, outcomes - outcomes.mean()).cumsum()
    explained = excess**2 / np.maximum(below * (1 - below / len(outcomes)), 0.5)
    is_clear = explained.max() > _CLEAR_CHANGE**2 * outcomes.var() + _ROUNDING
    beyond: np.ndarray = is_clear & (differences > values[explained.argmax()])
    return beyond


def _indicators(columns: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns)), shape=(len(columns), width))


def _precisions(terms: int) -> Floats:
    precisions: Floats = 1 / np.append(np.full(terms - len(_LENGTH_PRIORS), _STRENGTH), _LENGTH_PRIORS) ** 2
    return precisions


def _misfit(odds: Floats, scores: Floats) -> float:
    return float(np.logaddexp(0, odds).sum() - scores @ odds)


def _curvature(weights: Floats, design: sparse.csr_array) -> Floats:
    chances = expit(design @ weights)
    of_battles: Floats = (design.T @ (design * (chances * (1 - chances))[:, np.newaxis])).toarray()
    return of_battles + np.diag(_precisions(len(weights)))


def _fit(design: sparse.csr_array, scores: Floats) -> Floats:
    precisions = _precisions(design.shape[1])

    def loss(weights: Floats, *_: Any) -> tuple[float, Floats]:
        odds, pull = design @ weights, precisions * weights
        return _misfit(odds, scores) + float(pull @ weights) / 2, design.T @ (expit(odds) - scores) + pull

    start = np.zeros(design.shape[1])
    best = minimize(loss, start, jac=True, hess=lambda at, *_: _curvature(at, design), method="trust-exact", tol=1e-6)
    return np.asarray(best.x)


def _squared_margins(fit: _Fit, scores: Floats, clusters: np.ndarray, contrasts: Floats) -> Floats:
    """The sandwich covariance, with one residual for each conversation, scaled to the half-widths of 95% intervals.

    The priors count too, so an interval is wide where the battles cannot tell a model's quality from its length.
    """
    design, weights, count, size = fit.design, fit.weights, int(clusters.max()) + 1, len(contrasts)
    residuals = _indicators(clusters, count).T @ (design * (scores - expit(design @ weights))[:, np.newaxis])
    doubt = _precisions(len(weights))
    doubt[:size] += DOUBT_BATTLES * 0.5**2
    freedom = max(count - 1, 1)
    spread = (residuals.T @ residuals).toarray() * count / freedom + np.diag(doubt)
    influence = contrasts @ fit.covariance[:size]
    squared: Floats = stdtrit(freedom, 0.975) ** 2 * (influence @ spread @ influence.T)
    return squared

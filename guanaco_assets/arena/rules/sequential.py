"""The test by which a model is retired or promoted. It may be looked at after every battle."""

import math
from statistics import fmean

# The alternatives that the test weighs against "no worse than its opponents", in rating points.
HANDICAPS = (10, 20, 40, 80, 160, 320)
_LOSS_CHANCES = [1 / (1 + 10 ** (-points / 400)) for points in HANDICAPS]


def losing_p_value(wins: float, losses: float) -> float:
    """A p-value against "it wins at least as often as it loses" that stays valid however often it is looked at.

    It is one over the mean likelihood ratio of the handicaps to a fair coin. For a model that is no worse than its
    opponents, that mean is a supermartingale from 1, so its chance of ever reaching 1/p is at most p (Ville).
    """
    log_ratios = [losses * math.log(2 * chance) + wins * math.log(2 * (1 - chance)) for chance in _LOSS_CHANCES]
    largest = max(log_ratios)
    log_mean = largest + math.log(fmean(math.exp(ratio - largest) for ratio in log_ratios))
    return math.exp(-max(log_mean, 0))


def shown_p_value(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"

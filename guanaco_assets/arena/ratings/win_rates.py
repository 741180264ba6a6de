"""What wins, losses and ties show: a win rate with its interval, and the test that retires or promotes a model."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist, fmean

from guanaco_assets.submission.record import WinRate

_Z = NormalDist().inv_cdf(0.975)
# The alternatives that the test weighs against "no worse than its opponents", in rating points.
HANDICAPS = (10, 20, 40, 80, 160, 320)
_LOSS_CHANCES = [1 / (1 + 10 ** (-points / 400)) for points in HANDICAPS]


def win_rate(model_a: str, model_b: str, wins: float, losses: float, ties: float, worth: float = 1) -> WinRate:
    """That of `model_a`, with a tie as half a win.

    The interval is Agresti and Coull's, but from the scores' own variance, so that ties narrow it. `worth` is
    what a battle is worth in independent ones.
    """
    battles, made_up = wins + losses + ties, _Z**2 / 2
    size = worth * battles + 2 * made_up
    centre = (worth * (wins + ties / 2) + made_up) / size
    variance = (worth * (wins + ties / 4) + made_up) / size - centre**2
    margin, rate = _Z * math.sqrt(variance / size), (wins + ties / 2) / battles
    low, high = max(min(centre - margin, rate), 0), min(max(centre + margin, rate), 1)
    return WinRate(model_a=model_a, model_b=model_b, win_rate=rate, low=low, high=high, battles=round(battles))


def losing_p_value(wins: float, losses: float) -> float:
    """A p-value against "it wins at least as often as it loses" that stays valid however often it is looked at.

    It is one over the mean likelihood ratio of the handicaps to a fair coin. For a model that is no worse than its
    opponents, that mean is a supermartingale from 1, so its chance of ever reaching 1/p is at most p (Ville).
    """
    log_ratios = [losses * math.log(2 * chance) + wins * math.log(2 * (1 - chance)) for chance in _LOSS_CHANCES]
    largest = max(log_ratios)
    log_mean = largest + math.log(fmean(math.exp(ratio - largest) for ratio in log_ratios))
    return math.exp(-max(log_mean, 0))


def by_conversation(scores: Iterable[tuple[str, float]]) -> tuple[int, float, float]:
    """A model's conversations, wins and losses, from its score in each battle on each conversation.

    A conversation counts once, shared among its battles: one poor reply loses to every opponent. The test stays valid,
    since a product of likelihood ratios to such shares is at most their mean.
    """
    grouped = defaultdict(list)
    for conversation, score in scores:
        grouped[conversation].append(score)
    wins, losses = (sum(some.count(score) / len(some) for some in grouped.values()) for score in (1, 0))
    return len(grouped), wins, losses


def shown_p_value(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"

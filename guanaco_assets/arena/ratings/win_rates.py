"""How often one model beats another, with a 95% interval."""

import math
from statistics import NormalDist

from guanaco_assets.submission.record import WinRate

_Z = NormalDist().inv_cdf(0.975)


def win_rate(model_a: str, model_b: str, wins: float, losses: float, ties: int, worth: float = 1) -> WinRate:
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
    return WinRate(model_a=model_a, model_b=model_b, win_rate=rate, low=low, high=high, battles=battles)

"""Which models meet: two live ones before a voter, and a newcomer and its opponents before the judge."""

import math
import random
from collections.abc import Mapping, Sequence

from guanaco_assets.arena.values import Rating
from guanaco_assets.errors import RefusedError

ONE_BATTLE_MARGIN = 680  # Half the 95% interval that one even battle gives, in points. It falls as 1/√battles.
INCUMBENT_SHARE = 0.75  # Of the pairs, while an alias follows the votes: only battles against it can promote a model.
FEW = 3  # How many opponents a newcomer meets before the judge.


def choose_pair(
    live: Sequence[str], ratings: Mapping[str, Rating], rng: random.Random, incumbents: Sequence[str] = ()
) -> tuple[str, str]:
    """Two different models in random order, each drawn in proportion to the doubt about its rating.

    Opponents are not matched by rating. A weak model would then meet weak ones, win half its battles and never retire.
    """
    doubts = {name: _doubt(ratings.get(name)) for name in sorted(live)}
    if len(doubts) < 2:
        raise RefusedError(f"A battle needs two live models, and the arena has {len(doubts)}. Try again later.")
    to_beat = [name for name in incumbents if name in doubts]
    defends = bool(to_beat) and rng.random() < INCUMBENT_SHARE
    first = rng.choice(to_beat) if defends else _draw(doubts, rng)
    del doubts[first]
    if not (defends or _is_linked(ratings.get(first))):
        # Newcomers who met only each other would have ratings that compare with nobody's.
        doubts = {name: doubt for name, doubt in doubts.items() if _is_linked(ratings.get(name))} or doubts
    second = _draw(doubts, rng)
    return (first, second) if rng.random() < 0.5 else (second, first)


def _is_linked(rating: Rating | None) -> bool:
    return rating is not None and rating.connected


def _doubt(rating: Rating | None) -> float:
    """The mean of two margins: the fitted one, and the one that its number of battles suggests.

    The fitted one alone would not do. An anchor's is zero, and far from the anchor all share one large error.
    """
    if rating is None or not rating.connected:
        return ONE_BATTLE_MARGIN
    fitted = min((rating.high - rating.low) / 2, ONE_BATTLE_MARGIN)
    return (fitted + ONE_BATTLE_MARGIN / math.sqrt(max(rating.battles, 1))) / 2


def _draw(weights: Mapping[str, float], rng: random.Random) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def telling_opponents(
    met: Sequence[str], live: Sequence[str], retired: Sequence[str], ratings: Mapping[str, float]
) -> list[str]:
    """Those that it has met already come first, since their verdicts are paid for. Then come its rivals for a place.

    Where there are more than enough, they are spread over the ratings: one of them is then near its own, whatever
    that is, and an average model meets average opposition.
    """
    chosen = list(met[:FEW])
    for pool in (live, retired):
        rated = sorted((one for one in pool if one in ratings and one not in chosen), key=ratings.__getitem__)
        wanted = min(FEW - len(chosen), len(rated))
        chosen += [rated[int((place + 0.5) * len(rated) / wanted)] for place in range(wanted)]
        chosen += [one for one in pool if one not in ratings and one not in chosen][: FEW - len(chosen)]
    return chosen

"""Whether a challenger has beaten the model that an alias points to, the incumbent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from guanaco_assets.arena.ratings.win_rates import losing_p_value, shown_p_value

ERROR_RATE = 0.05  # The most that an incumbent risks being replaced by a model that is no better, whoever comes.
_HALF_SPENT_BY = 20  # Challengers.


class Challenge(NamedTuple):
    """How a challenger's battles against the incumbent went."""

    challenger: str
    wins: int
    losses: int
    ties: int

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def p_value(self) -> float:
        return losing_p_value(wins=self.losses, losses=self.wins)


@dataclass(frozen=True)
class Promotion:
    challenger: str
    evidence: dict[str, Any]
    explanation: str


def p_value_needed(tried: int) -> float:
    """The limit once `tried` challengers have met the incumbent.

    The limits for 1, 2, 3… add up to ERROR_RATE. The nth challenger is only ever held to the nth limit or a later,
    stricter one, so the risks of all the challengers together stay within it.
    """
    place = max(tried, 1) + _HALF_SPENT_BY
    return ERROR_RATE * _HALF_SPENT_BY / ((place - 1) * place)


def decide_promotion(
    incumbent: str, challenges: Iterable[Challenge], *, tried: int, min_battles: int, on: str
) -> Promotion | None:
    """The surest of the challengers that pass. `on` is `votes` or `judge`."""
    needed = p_value_needed(tried)
    passed = [one for one in challenges if one.battles >= min_battles and one.p_value <= needed]
    if not (best := min(passed, key=lambda one: (one.p_value, -one.wins, one.challenger), default=None)):
        return None
    evidence = {"on": on, "incumbent": incumbent, **best._asdict(), "battles": best.battles}
    fought = "judged battles" if on == "judge" else "votes"
    return Promotion(
        best.challenger,
        evidence | {"p_value": best.p_value, "p_value_needed": needed, "challengers_tried": tried},
        f"{best.challenger} won {best.wins:,} and lost {best.losses:,} of {best.battles:,} {fought} against "
        f"{incumbent} ({shown_p_value(best.p_value)}, where {needed:.2g} or less promotes, with {tried:,} "
        f"challenger{'s' * (tried != 1)} tried).",
    )

"""Whether the judge's battles show that one model is better than another at equal length."""

from typing import Literal

from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.arena.rules.promotion import Challenge
from guanaco_assets.arena.values import JudgedGap, Lead

# Promotion and retirement look again after every fit, and a 95% interval would sooner or later miss by chance.
_WIDER_IF_REPEATED = 1.35
_UNEVEN_LENGTHS = 0.1  # One model's reply is the longer in 55% of the battles.


def judged_gap(lead: Lead, *, repeated: bool = False) -> JudgedGap:
    """A model is better if the interval of the difference is above zero, unless it surely lost the direct battles."""
    margin = lead.margin * (_WIDER_IF_REPEATED if repeated else 1)
    low, high = lead.difference - margin, lead.difference + margin
    won = lost = False
    if lead.conversations:
        rate = win_rate("", "", lead.wins, lead.losses, lead.conversations - lead.wins - lead.losses)
        won, lost = rate.low > 0.5, rate.high < 0.5
    finding: Literal["better", "worse", "close", "length"] = "close"
    if low > 0 and not lost:
        finding = "better"
    elif high < 0 and not won:
        finding = "worse"
    elif (won or lost) and abs(lead.longer) >= _UNEVEN_LENGTHS:
        finding = "length"
    return JudgedGap(lead.difference, low, high, finding)


def judged_challenge(challenger: str, lead: Lead) -> Challenge | None:
    """Its battles against the incumbent, for the test of promotion, if it is better at equal length."""
    if judged_gap(lead, repeated=True).finding != "better":
        return None
    wins, losses = round(lead.wins), round(lead.losses)
    return Challenge(challenger, wins, losses, lead.conversations - wins - losses)


def tally_against(lead: Lead) -> tuple[int, float, float]:
    """A model's conversations, wins and losses, for the test of retirement, if it is worse at equal length."""
    worse = judged_gap(lead, repeated=True).finding == "worse"
    return (lead.conversations, lead.wins, lead.losses) if worse else (0, 0, 0)

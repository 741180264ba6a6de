"""Which deployed models to retire, and why."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from guanaco_assets.arena.ratings.win_rates import losing_p_value, shown_p_value
from guanaco_assets.arena.values import EVALUATION_COMPLETE, UNDERPERFORMING, Contender, Policy, Retirement


def decide_retirements(contenders: Sequence[Contender], policy: Policy, *, waiting: int) -> list[Retirement]:
    """One tick's retirements: the surest losers first, then the lowest rated of the finished.

    `contenders` are all the deployed models. `waiting` counts submissions whose place is not already being freed.
    """
    kept = protected(contenders, policy)
    candidates = [model for model in contenders if model.id not in kept]

    losers = [model for model in candidates if _is_underperforming(model, policy)]
    losers.sort(key=lambda model: (losing_p_value(model.wins, model.losses), _weakest_first(model)))
    finished = [model for model in candidates if model not in losers and _is_complete(model, policy)]
    finished.sort(key=_weakest_first)
    places_wanted = max(0, waiting - len(losers))

    retirements = [_underperforming(model, policy) for model in losers]
    retirements += [_complete(model, policy, waiting) for model in finished[:places_wanted]]
    return retirements[: policy.max_per_tick]


def protected(contenders: Sequence[Contender], policy: Policy) -> set[str]:
    """The ids that no rule retires. If they fill every place, the queue waits for an operator."""
    established = [
        model for model in contenders if model.rating is not None and model.total_battles >= policy.min_battles
    ]
    best = sorted(established, key=_weakest_first, reverse=True)[: policy.keep_best]
    return {model.id for model in best} | {model.id for model in contenders if model.pinned}


def still_holds(reason: str, evidence: Mapping[str, Any], wins: int, losses: int, ties: int) -> bool:
    """Whether a retirement would be decided on this tally too, by the limits that applied then."""
    battles = wins + losses + ties
    if evidence.get("judged") or reason not in (UNDERPERFORMING, EVALUATION_COMPLETE):
        return True
    if reason == UNDERPERFORMING:
        return bool(battles >= evidence["min_battles"] and losing_p_value(wins, losses) <= evidence["error_rate"])
    return bool(battles >= evidence["complete_battles"] or evidence["live_seconds"] >= evidence["complete_seconds"])


def _is_underperforming(model: Contender, policy: Policy) -> bool:
    return model.battles >= policy.min_battles and losing_p_value(model.wins, model.losses) <= policy.error_rate


def _is_complete(model: Contender, policy: Policy) -> bool:
    had_its_turn = model.battles >= policy.complete_battles or model.live_seconds >= policy.complete_seconds
    return model.measured and had_its_turn


def _weakest_first(model: Contender) -> tuple[float, float, str]:
    return -math.inf if model.rating is None else model.rating, -model.live_seconds, model.id


def _underperforming(model: Contender, policy: Policy) -> Retirement:
    p_value = losing_p_value(model.wins, model.losses)
    shown = shown_p_value(p_value)
    fought = "conversations before the judge" if policy.judged else "battles"
    return Retirement(
        model.id,
        UNDERPERFORMING,
        _record(model, policy)
        | {"p_value": p_value, "error_rate": policy.error_rate, "min_battles": policy.min_battles},
        f"It won {model.wins:,.0f} and lost {model.losses:,.0f} of {model.battles:,} {fought} since it was deployed, "
        f"too many losses for a model as good as its opponents ({shown}, where {policy.error_rate:g} or less retires).",
    )


def _complete(model: Contender, policy: Policy, waiting: int) -> Retirement:
    queue = "1 submission was" if waiting == 1 else f"{waiting:,} submissions were"
    limits = {"complete_battles": policy.complete_battles, "complete_seconds": policy.complete_seconds}
    return Retirement(
        model.id,
        EVALUATION_COMPLETE,
        _record(model, policy) | {"live_seconds": model.live_seconds, "waiting": waiting} | limits,
        f"{queue} waiting for a place, and it was measured and had {model.battles:,} battles in "
        f"{_duration(model.live_seconds)} live (a turn ends at {policy.complete_battles:,} battles or "
        f"{_duration(policy.complete_seconds)}).",
    )


def _record(model: Contender, policy: Policy) -> dict[str, float | int | None]:
    ties = model.battles - model.wins - model.losses
    tally = {"battles": model.battles, "wins": model.wins, "losses": model.losses, "ties": ties}
    return {**tally, "rating": model.rating, **({"judged": True} if policy.judged else {})}


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds:,.0f} s"

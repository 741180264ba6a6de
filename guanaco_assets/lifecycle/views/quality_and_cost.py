"""Joins the leaderboard's ratings to what replies cost.

All costs are of one hardware and one latency target: the installation's own.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from guanaco_assets.arena.ratings.frontier import CostAxis, Estimate, Point, cost_axis, frontier
from guanaco_assets.figures import money
from guanaco_assets.lifecycle.setups import ranking_basis
from guanaco_assets.measurement.latency.cost import cost_per_1000
from guanaco_assets.measurement.latency.wording import target_text
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import Capacity

_Item = TypeVar("_Item")
_UNBEATEN_SHOWN, _BEATEN_SHOWN = 20, 200


class Plot(NamedTuple):
    """The leaderboard's frontier. Of a large field it holds an even sample, so that a drawing stays small."""

    unbeaten: list[Point]  # Cheapest first.
    beaten: list[Point]
    all_unbeaten: int
    models: int  # That have both figures.
    left_out: int  # Rated, but unlinked or without a cost.
    cost_axis: CostAxis
    basis: str

    @property
    def caption(self) -> str:
        drawn = len(self.unbeaten) + len(self.beaten)
        notes = [
            f"Of {self.models:,} with a rating and a cost, no other beats {self.all_unbeaten:,} on both.",
            "That goes by the estimates: a model whose intervals overlap theirs may be as good.",
            f"An even sample of {drawn:,} is drawn, {len(self.unbeaten)} of them unbeaten." * (drawn < self.models),
            f"Left out: {self.left_out:,} unlinked, or with no cost at this target." * (self.left_out > 0),
        ]
        return " ".join(filter(None, notes))


def measured_costs(registry: Transaction, settings: Settings) -> dict[str, Estimate]:
    """Of every submission that has one. There are none without a price."""
    if (price := settings.price_of(settings.hardware)) is None:
        return {}
    chosen = registry.ranking.latency_tables(ranking_basis(registry, settings))
    costs = {name: cost_of(Capacity.model_validate(table["capacity"]), price) for name, table in chosen.items()}
    return {name: cost for name, cost in costs.items() if cost}


def leaderboard_plot(registry: Transaction, settings: Settings, costs: Mapping[str, Estimate]) -> Plot | None:
    """People's ratings against those costs. None unless some model has both."""
    standings = registry.leaderboard.standings() if costs else []
    points = [
        Point(one.name, Estimate(one.rating, one.low, one.high), costs[one.name])
        for one in standings
        if one.connected and one.name in costs
    ]
    if not (placed := frontier(points)):
        return None
    unbeaten, beaten = ([one.point for one in placed if bool(one.beaten_by) is lost] for lost in (False, True))
    ahead, behind = _spread(unbeaten, _UNBEATEN_SHOWN), _spread(beaten, _BEATEN_SHOWN)
    basis = cost_basis(settings.price_of(settings.hardware), settings.latency_target, settings.hardware)
    left_out = len(standings) - len(points)
    return Plot(ahead, behind, len(unbeaten), len(points), left_out, cost_axis(ahead + behind), basis)


def cost_basis(price: float | None, target: str, hardware: str) -> str:
    where = (
        f"within {target_text(target)} on the hardware {hardware}, each model with its own lengths of prompt and reply"
    )
    if price is None:
        return f"Requests a second stand in for cost: {where}. Set GUANACO_PRICE_PER_HOUR to see money."
    return f"Cost is that of an endpoint at {money(price)} an hour, kept busy {where}."


def interval(write: Callable[[float], str], low: float | None, high: float | None) -> str:
    """In words. Either end may be unknown."""
    least, most = (write(end) if end is not None and math.isfinite(end) else None for end in (low, high))
    if least and most:
        return f"{least} to {most}"
    return f"at least {least}" if least else f"at most {most}" if most else "no interval"


def cost_of(capacity: Capacity | None, price: float) -> Estimate | None:
    if not (capacity and (value := cost_per_1000(capacity.requests_per_second, price))):
        return None
    low, high = (cost_per_1000(rate, price) for rate in (capacity.high, capacity.low))
    return Estimate(value, low or -math.inf, high or math.inf)


def _spread(items: list[_Item], most: int) -> list[_Item]:
    """With the first and the last."""
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]

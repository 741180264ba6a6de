"""Joins ratings to what replies cost, for a comparison and for the leaderboard.

All costs are of one hardware and one latency target: the installation's own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from guanaco_assets.arena.ratings.frontier import CostAxis, Estimate, Placed, Point, cost_axis, frontier
from guanaco_assets.figures import money
from guanaco_assets.measurement.cost import cost_per_1000
from guanaco_assets.measurement.latency.wording import target_text
from guanaco_assets.measurement.stored_capacity import capacity_for
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings

Row = dict[str, Any]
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
    tables = registry.ranking.latency_tables(settings.hardware)
    costs = {name: _cost(vars(capacity_for(settings.latency_target, own)), price) for name, own in tables.items()}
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
    where = f"within {target_text(target)} on the hardware {hardware}, with prompts and replies of full length"
    if price is None:
        return f"Requests a second stand in for cost: {where}. Set GUANACO_PRICE_PER_HOUR to see money."
    return f"Cost is that of an endpoint at {money(price)} an hour, kept busy {where}."


def interval(write: Callable[[float], str], low: float | None, high: float | None) -> str:
    """In words. Either end may be unknown."""
    least, most = (write(end) if end is not None and math.isfinite(end) else None for end in (low, high))
    if least and most:
        return f"{least} to {most}"
    return f"at least {least}" if least else f"at most {most}" if most else "no interval"


def compared_frontier(found: Mapping[str, Any], settings: Settings) -> Row:
    """The `frontier` of a comparison. Its models come cheapest first, and then those that have no cost."""
    price, (quality, ratings) = settings.price_of(settings.hardware), _best_known_ratings(found)
    records = {one["submission_id"]: one for one in found["models"]}
    # On one hardware the order of costs is the same at any price.
    costs = {name: cost for name, one in records.items() if (cost := _cost(one["capacity"] or {}, price or 1))}
    points = [Point(name, ratings[name], cost) for name, cost in costs.items() if name in ratings]
    placed = {one.point.name: one for one in frontier(points)} if points[1:] else {}
    return {
        "quality": quality,
        "target": settings.latency_target,
        "hardware": settings.hardware,
        "price_per_hour": price,
        "models": [
            _row(records[name], ratings.get(name), costs.get(name) if price else None, placed.get(name))
            for name in sorted(records, key=lambda name: costs[name].value if name in costs else math.inf)
        ],
    }


def _row(record: Row, rating: Estimate | None, cost: Estimate | None, placed: Placed | None) -> Row:
    return {
        "name": record["submission_id"],
        **_ends(("rating", "rating_low", "rating_high"), rating),
        **_ends(("cost_per_1000", "cost_low", "cost_high"), cost),
        "unbeaten": placed and not placed.beaten_by,
        "beaten_by": placed and placed.beaten_by,
        "surely_beaten": placed and placed.surely,
    }


def _ends(names: Sequence[str], estimate: Estimate | None) -> Row:
    return {
        name: number if math.isfinite(number) else None
        for name, number in zip(names, estimate or [math.inf] * 3, strict=True)
    }


def _cost(capacity: Mapping[str, Any], price: float) -> Estimate | None:
    value, low, high = (cost_per_1000(capacity.get(rate), price) for rate in ("requests_per_second", "high", "low"))
    return Estimate(value, low or -math.inf, high or math.inf) if value else None


def _best_known_ratings(found: Mapping[str, Any]) -> tuple[str | None, dict[str, Estimate]]:
    """One scale for all: that which rates more of the models that have a cost, or else rates them more closely."""
    costed = {one["submission_id"] for one in found["models"] if (one["capacity"] or {}).get("requests_per_second")}
    # Models that have all met are on one scale, even if no battle links them to the rest of the board.
    all_met = len(found["judged"]) == math.comb(len(found["models"]), 2)
    scales = {
        "people": {one["submission_id"]: _rating(one) for one in found["models"] if one["connected"]},
        "judged": {one["name"]: _rating(one) for one in found["judged_ratings"] if one["connected"] or all_met},
    }

    def worth(scale: str) -> tuple[int, int, float]:
        rated = scales[scale]
        return len(costed & rated.keys()), len(rated), -sum(one.high - one.low for one in rated.values())

    best = max(scales, key=worth)
    return best if scales[best] else None, scales[best]


def _rating(rated: Mapping[str, Any]) -> Estimate:
    return Estimate(rated["celo_rating"], rated["celo_rating_low"], rated["celo_rating_high"])


def _spread(items: list[_Item], most: int) -> list[_Item]:
    """With the first and the last."""
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]

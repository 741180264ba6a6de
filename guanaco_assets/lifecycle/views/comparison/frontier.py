"""A comparison's quality against cost, and its text, which is the same in the terminal and in the report."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from guanaco_assets.arena.ratings.frontier import Estimate, Placed, Point, frontier
from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.views.comparison.values import Comparison, Frontier, OnFrontier, Quality
from guanaco_assets.lifecycle.views.quality_and_cost import cost_basis, cost_of, interval
from guanaco_assets.lifecycle.views.words import coherence_verdict
from guanaco_assets.measurement.latency.wording import outside_target_notes
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import Rated, Record

_QUALITY = {"judged": "judged rating", "people": "people's rating", None: "rating"}
_WHAT_IT_IS = {
    "judged": "Quality is the judge's rating, at equal length.",
    "people": "Quality is the rating from people's votes.",
    None: "No model has a rating, so none is marked. GUANACO_BATTLE_JUDGE rates models that have no votes.",
}


class FrontierTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def compared_frontier(found: Comparison, settings: Settings) -> Frontier:
    price, (quality, ratings) = settings.price_of(settings.hardware), _best_known_ratings(found)
    # On one hardware the order of costs is the same at any price.
    costs = {one.submission_id: cost for one in found.models if (cost := cost_of(one.capacity, price or 1))}
    points = [Point(name, ratings[name], cost) for name, cost in costs.items() if name in ratings]
    placed = {one.point.name: one for one in frontier(points)} if points[1:] else {}
    models = [
        _on_frontier(name, ratings.get(name), costs.get(name) if price else None, placed.get(name))
        for name in sorted(found.rated, key=lambda name: costs[name].value if name in costs else math.inf)
    ]
    target, hardware = settings.latency_target, settings.hardware
    return Frontier(quality=quality, target=target, hardware=hardware, price_per_hour=price, models=models)


def _on_frontier(name: str, quality: Estimate | None, cost: Estimate | None, placed: Placed | None) -> OnFrontier:
    (rating, rating_low, rating_high), (cost_per_1000, cost_low, cost_high) = (
        [number if math.isfinite(number) else None for number in one or [math.inf] * 3] for one in (quality, cost)
    )
    return OnFrontier(
        name=name,
        rating=rating,
        rating_low=rating_low,
        rating_high=rating_high,
        cost_per_1000=cost_per_1000,
        cost_low=cost_low,
        cost_high=cost_high,
        unbeaten=not placed.beaten_by if placed else None,
        beaten_by=placed.beaten_by if placed else None,
        surely_beaten=placed.surely if placed else None,
    )


def _best_known_ratings(found: Comparison) -> tuple[Quality | None, dict[str, Estimate]]:
    """One scale for all: that which rates more of the models that have a cost, or else rates them more closely."""
    costed = {one.submission_id for one in found.models if one.capacity and one.capacity.requests_per_second}
    # Models that have all met are on one scale, even if no battle links them to the rest of the board.
    all_met = len(found.judged) == math.comb(len(found.models), 2)
    scales: dict[Quality, dict[str, Estimate]] = {
        "people": {name: _rating(one) for name, one in found.rated.items() if one.connected},
        "judged": {one.name: _rating(one) for one in found.judged_ratings if one.connected or all_met},
    }

    def worth(scale: Quality) -> tuple[int, int, float]:
        rated = scales[scale]
        return len(costed & rated.keys()), len(rated), -sum(one.high - one.low for one in rated.values())

    best = max(scales, key=worth)
    return best if scales[best] else None, scales[best]


def _rating(rated: Rated) -> Estimate:
    return Estimate(rated.celo_rating or 0, rated.celo_rating_low or 0, rated.celo_rating_high or 0)


def frontier_table(found: Comparison) -> FrontierTable | None:
    """None if all are hosted or one is an outside model, since what those cost is not known."""
    if not found.frontier or all(one.hosted for one in found.models):
        return None
    priced, rows = found.frontier.price_per_hour is not None, []
    records = {one.submission_id: one for one in found.models}
    for one in found.frontier.models:
        record = records[one.name]
        rows.append(
            [
                one.name if record.model_name == one.name else f"{one.name} ({record.model_name})",
                _with_interval("{:.0f}".format, one.rating, one.rating_low, one.rating_high),
                _with_interval(money, one.cost_per_1000, one.cost_low, one.cost_high) if priced else _rate(record),
                _verdict(one, record) + ", not coherent" * (coherence_verdict(record) == "failed"),
            ]
        )
    cost = "cost of 1,000 replies" if priced else "requests a second"
    headings = ["model", _QUALITY[found.frontier.quality], cost, "on both"]
    return FrontierTable(headings, rows, list(_notes(found.frontier, found.models)))


def _rate(record: Record) -> str:
    if not (one := record.capacity):
        return "-"
    return _with_interval(lambda rate: figure(float(f"{rate:.3g}")), one.requests_per_second, one.low, one.high)


def _with_interval(write: Callable[[float], str], value: float | None, low: float | None, high: float | None) -> str:
    return f"{write(value)}, {interval(write, low, high)}" if value else "-"


def _verdict(one: OnFrontier, record: Record) -> str:
    if one.unbeaten:
        return "* unbeaten"
    if one.beaten_by:
        return f"beaten by {one.beaten_by}{'' if one.surely_beaten else ', but not surely'}"
    if record.hosted:
        return "hosted, so no cost"
    if (rate := record.capacity.requests_per_second if record.capacity else None) == 0:
        return "too slow for the target"
    return "speed not measured" if rate is None else "no rating" if one.rating is None else "no other has both"


def _notes(placed: Frontier, records: Sequence[Record]) -> Iterator[str]:
    yield _WHAT_IT_IS[placed.quality]
    yield cost_basis(placed.price_per_hour, placed.target, placed.hardware)
    if any(one.unbeaten for one in placed.models):
        yield "The marks go by the estimates. A model is surely beaten only if neither interval overlaps."
    for record in records:
        name, capacity = record.submission_id, record.capacity
        if not capacity and not record.hosted:
            yield f"{name} has no latency table there yet. If none is under way, run `guanaco reprofile {name}`."
        elif capacity and capacity.reason:
            yield f"{name}: {capacity.reason}"
        if not capacity or capacity.requests_per_second is None:
            continue
        if capacity.outside_target:
            yield f"{name}: {' '.join(outside_target_notes(capacity.outside_target))}"
        if record.latency_profile and record.latency_profile.disturbed:
            yield f"{name} may be cheaper than it looks. {record.latency_profile.disturbed}"
        if capacity.limited_by_slots:
            yield f"{name} may be cheaper with more GUANACO_ENGINE_SLOTS: its slots set its limit."

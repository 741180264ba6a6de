"""A comparison's quality against cost, and its text, which is the same in the terminal and in the report."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from guanaco_assets.arena.ratings.frontier import Estimate, Point, costs_no_more, does_no_more_work, frontier
from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.views.comparison.conclusion import listed
from guanaco_assets.lifecycle.views.comparison.values import Comparison, Frontier, OnFrontier, Quality, TextTable
from guanaco_assets.lifecycle.views.quality_and_cost import BEATEN, cost_basis, cost_of, interval, shape_of
from guanaco_assets.lifecycle.views.words import NOT_KNOWN, at_price, coherence_verdict
from guanaco_assets.measurement.latency.wording import outside_target_notes
from guanaco_assets.registry.ranking import Network
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import Rated, Record

_UNRATED = Estimate(-math.inf, -math.inf, math.inf)
_QUALITY = {"judged": "judged rating", "people": "people's rating", "correctness": "correctness", None: "rating"}
_WHAT_IT_IS = {
    "judged": "Quality is the judge's rating, at equal length.",
    "people": "Quality is the rating from people's votes.",
    "correctness": "Quality is the share of the expected answers that a model gave.",
    None: "No model has a rating, so none is marked. With no votes, it takes expected answers or GUANACO_BATTLE_JUDGE.",
}


def compared_frontier(found: Comparison, settings: Settings, networks: Mapping[str, Network]) -> Frontier:
    price, (quality, ratings) = settings.price_of(settings.hardware), _best_known_ratings(found)
    points, not_coherent = {}, {one.submission_id for one in found.models if coherence_verdict(one) == "failed"}
    for one in found.models:
        # On one hardware the order of costs is the same at any price.
        if one.latency_profile and (cost := cost_of(one.capacity, price or 1)):
            name = one.submission_id
            shape = shape_of(networks[name], one.latency_profile.workload)
            points[name] = Point(name, ratings.get(name, _UNRATED), cost, shape)
    sound = [one for name, one in points.items() if name not in not_coherent]
    rated, wins = [one for one in sound if one.name in ratings], {(one.winner, one.loser) for one in found.verdicts}
    beaten_by = frontier(rated, lambda *pair: pair in wins) if rated[1:] else {}
    tiers = _grouped(sound, _cost_alike)
    cheapest_first = [one.name for tier in tiers for one in sorted(tier, key=lambda one: -one.quality.value)]
    order = sorted(dict.fromkeys([*cheapest_first, *found.names]), key=lambda name: name in not_coherent)
    models = []
    for name in order:
        rival, placed = beaten_by.get(name), name in beaten_by
        cost = points[name].cost if price and name in points else None
        models.append(
            OnFrontier(
                name=name,
                **_figures(("rating", "rating_low", "rating_high"), ratings.get(name)),
                **_figures(("cost_per_1000", "cost_low", "cost_high"), cost),
                unbeaten=False if name in not_coherent else not rival if placed else None,
                beaten_by=rival,
                surely_beaten=bool(rival) if placed else None,
            )
        )
    return Frontier(
        quality=quality,
        target=settings.latency_target,
        hardware=settings.hardware,
        price_per_hour=price,
        models=models,
        of_one_shape=[[one.name for one in group] for group in _grouped(sound, _one_shape) if group[1:]],
        may_be_beaten_by={
            one.name: other.name
            for one in rated
            for other in rated
            if (other.name, one.name) in wins and not costs_no_more(one, other)
        },
    )


def _grouped(points: Sequence[Point], alike: Callable[[Point, Point], bool]) -> list[list[Point]]:
    """Cheapest first. Each joins the first group whose cheapest it is like."""
    groups: list[list[Point]] = []
    for one in sorted(points, key=lambda one: (one.cost.value, one.name)):
        if group := next((group for group in groups if alike(group[0], one)), None):
            group.append(one)
        else:
            groups.append([one])
    return groups


def _one_shape(one: Point, other: Point) -> bool:
    return does_no_more_work(one.shape, other.shape) and does_no_more_work(other.shape, one.shape)


def _cost_alike(cheaper: Point, other: Point) -> bool:
    """An end that is not known stands at the estimate here, or else one such model would undo the whole order."""
    most = cheaper.cost.high if math.isfinite(cheaper.cost.high) else cheaper.cost.value
    least = other.cost.low if math.isfinite(other.cost.low) else other.cost.value
    return least <= most or does_no_more_work(other.shape, cheaper.shape)


def _figures(fields: Sequence[str], estimate: Estimate | None) -> dict[str, Any]:
    return {field: one if math.isfinite(one) else None for field, one in zip(fields, estimate or _UNRATED, strict=True)}


def _best_known_ratings(found: Comparison) -> tuple[Quality | None, dict[str, Estimate]]:
    """One scale for all: that which rates more of the models that have a cost, or decided more pairs, or is surer.

    Correctness is only a part of quality, so it stands in only if it covers more of the models than any rating.
    """
    costed = {one.submission_id for one in found.models if one.capacity and one.capacity.requests_per_second}
    # Models that have all met are on one scale, even if no battle links them to the rest of the board.
    all_met = len(found.judged) == math.comb(len(found.models), 2)
    scales: dict[Quality, dict[str, Estimate]] = {
        "people": {name: _rating(one) for name, one in found.rated.items() if one.connected},
        "judged": {one.name: _rating(one) for one in found.judged_ratings if one.connected or all_met},
    }

    def worth(scale: Quality) -> tuple[int, int, int, float]:
        rated, grounds = scales[scale], ("judge",) if scale == "judged" else ("votes", "ratings")
        decided = sum(one.by in grounds for one in found.verdicts if one.winner)
        return len(costed & rated.keys()), decided, len(rated), -sum(one.high - one.low for one in rated.values())

    best = max(scales, key=worth)
    scores = {one.submission_id: one.correctness for one in found.models if one.correctness}
    scales["correctness"] = {name: Estimate(one.score, one.low, one.high) for name, one in scores.items()}
    best = max((best, "correctness"), key=lambda scale: (len(costed & scales[scale].keys()), len(scales[scale])))
    return best if scales[best] else None, scales[best]


def _rating(rated: Rated) -> Estimate:
    return Estimate(rated.celo_rating or 0, rated.celo_rating_low or 0, rated.celo_rating_high or 0)


def frontier_table(found: Comparison) -> TextTable | None:
    """None if every model is hosted or outside, since what those cost is not known."""
    if not (placed := found.frontier) or all(one.hosted for one in found.models):
        return None
    price, rows = placed.price_per_hour, []
    write = ("{:.1%}" if placed.quality == "correctness" else "{:.0f}").format
    records = {one.submission_id: one for one in found.models}
    for one in placed.models:
        if not (record := records.get(one.name)) or record.hosted:
            cost = NOT_KNOWN
        else:
            cost = _with_interval(money, one.cost_per_1000, one.cost_low, one.cost_high) if price else _rate(record)
        rating = _with_interval(write, one.rating, one.rating_low, one.rating_high)
        rows.append([found.names[one.name], rating, cost, _mark(one, record, placed, found.names)])
    cost = at_price("cost of 1,000 replies", price) if price else "requests a second"
    return TextTable(["model", _QUALITY[placed.quality], cost, "on both"], rows, list(_notes(placed, found)))


def _rate(record: Record) -> str:
    if not ((one := record.capacity) and one.requests_per_second):
        return "-"
    return _with_interval(lambda rate: figure(float(f"{rate:.3g}")), one.requests_per_second, one.low, one.high)


def _with_interval(write: Callable[[float], str], value: float | None, low: float | None, high: float | None) -> str:
    return "-" if value is None else f"{write(value)}, {interval(write, low, high)}"


def _mark(one: OnFrontier, record: Record | None, placed: Frontier, names: Mapping[str, str]) -> str:
    if one.beaten_by:
        return f"beaten by {names[one.beaten_by]}"
    if one.unbeaten:
        rival = placed.may_be_beaten_by.get(one.name)
        return f"* unbeaten, but {names[rival]} is better and may cost no more" if rival else "* unbeaten"
    if not record or record.hosted:
        return f"{'hosted' if record else 'outside'}, so its cost is {NOT_KNOWN}"
    if coherence_verdict(record) == "failed":
        return "not coherent"
    if "latency_table" in record.stale:
        return "its speed is stale"
    if (rate := record.capacity.requests_per_second if record.capacity else None) == 0:
        return "too slow for the target"
    unrated = "not scored" if placed.quality == "correctness" else "no rating"
    return "speed not measured" if rate is None else unrated if one.rating is None else "no other has both"


def _notes(placed: Frontier, found: Comparison) -> Iterator[str]:
    yield _WHAT_IT_IS[placed.quality]
    yield cost_basis(placed.price_per_hour, placed.target, placed.hardware)
    if any(one.unbeaten for one in placed.models):
        yield BEATEN
    for group in placed.of_one_shape:
        same = listed(name for one, name in found.names.items() if one in group)
        yield f"{same} have one architecture, size, quantization and workload, so their costs count as equal."
    for record in found.models:
        name, capacity = found.names[record.submission_id], record.capacity
        if not capacity and not record.hosted:
            command = f"guanaco reprofile {record.submission_id}"
            yield f"{name} has no current latency table there. If none is under way, run `{command}`."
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

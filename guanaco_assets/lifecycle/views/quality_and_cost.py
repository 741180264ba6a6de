"""Joins the leaderboard's ratings to what replies cost.

All costs are of one hardware and one latency target: the installation's own.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from guanaco_assets.arena.ratings.frontier import CostAxis, Estimate, Point, Shape, cost_axis, frontier
from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.figures import money
from guanaco_assets.lifecycle.competition.leaderboard import as_rated
from guanaco_assets.lifecycle.setups import not_coherent, ranking_basis
from guanaco_assets.lifecycle.views.verdict import ENOUGH_VOTES, Evidence, Side, decide
from guanaco_assets.lifecycle.views.votes import head_to_head
from guanaco_assets.measurement.latency.cost import cost_per_1000
from guanaco_assets.measurement.latency.wording import target_text
from guanaco_assets.registry.leaderboard import Standing
from guanaco_assets.registry.ranking import Network
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import HeadToHead
from guanaco_assets.submission.results import Capacity, Workload

_Item = TypeVar("_Item")
_UNBEATEN_SHOWN, _BEATEN_SHOWN = 20, 200
BEATEN = "A model is beaten only by one that is surely better and surely costs no more."


class Cost(NamedTuple):
    per_1000: Estimate
    shape: Shape | None


class Plot(NamedTuple):
    """The leaderboard's frontier. Of a large field it holds an even sample, so that a drawing stays small."""

    unbeaten: list[Point]  # Cheapest first.
    beaten: list[Point]
    all_unbeaten: int
    models: int  # That have both figures.
    left_out: int  # Rated, but unlinked, not coherent or without a cost.
    cost_axis: CostAxis
    basis: str

    @property
    def caption(self) -> str:
        drawn = len(self.unbeaten) + len(self.beaten)
        notes = [
            f"Of {self.models:,} with a rating and a cost, people's votes leave {self.all_unbeaten:,} unbeaten.",
            BEATEN,
            f"An even sample of {drawn:,} is drawn, {len(self.unbeaten)} of them unbeaten." * (drawn < self.models),
            f"Left out: {self.left_out:,} unlinked, not coherent, or with no known cost at this target."
            * (self.left_out > 0),
        ]
        return " ".join(filter(None, notes))


def measured_costs(registry: Transaction, settings: Settings) -> dict[str, Cost]:
    """Of every submission that has one and has not failed the check of coherence. There are none without a price."""
    if (price := settings.price_of(settings.hardware)) is None:
        return {}
    tables, found = registry.ranking.latency_tables(ranking_basis(registry, settings)), {}
    networks = registry.ranking.networks(tables)
    for name in tables.keys() - not_coherent(registry, settings, tables):
        if cost := cost_of(Capacity.model_validate(tables[name]["capacity"]), price):
            found[name] = Cost(cost, shape_of(networks[name], Workload.model_validate(tables[name]["workload"])))
    return found


def shape_of(network: Network, workload: Workload) -> Shape | None:
    known = network.architecture and network.num_parameters
    return Shape((network, workload.best_of), workload.input_tokens, workload.output_tokens) if known else None


def leaderboard_plot(
    registry: Transaction, settings: Settings, costs: Mapping[str, Cost], hidden: Collection[str] = ()
) -> Plot | None:
    """People's ratings against those costs. None unless some model has both."""
    standings = [one for one in registry.leaderboard.standings() if one.name not in hidden] if costs else []
    if not (placed := [one for one in standings if one.connected and one.name in costs]):
        return None
    points = [Point(one.name, Estimate(one.rating, one.low, one.high), *costs[one.name]) for one in placed]
    points.sort(key=lambda one: (one.cost.value, -one.quality.value, one.name))
    beaten_by = frontier(points, _by_people(registry, placed, settings.voter_cap))
    unbeaten, beaten = ([one for one in points if bool(beaten_by[one.name]) is lost] for lost in (False, True))
    ahead, behind = _spread(unbeaten, _UNBEATEN_SHOWN), _spread(beaten, _BEATEN_SHOWN)
    basis = cost_basis(settings.price_of(settings.hardware), settings.latency_target, settings.hardware)
    left_out = len(standings) - len(points)
    return Plot(ahead, behind, len(unbeaten), len(points), left_out, cost_axis(ahead + behind), basis)


def _by_people(registry: Transaction, standings: Sequence[Standing], cap: int) -> Callable[[str, str], bool]:
    sides = {one.name: Side(one.name, one.name, as_rated(one, one.battles, one.wins)) for one in standings}
    often_met = registry.battles.often_met(ENOUGH_VOTES)

    def is_better(a: str, b: str) -> bool:
        def given(votes: HeadToHead | None) -> bool:
            return decide(sides[a], sides[b], Evidence(votes)).outcome == "better"

        by_ratings, tally = given(None), often_met.get((a, b))
        # Clustering is slow and only weakens votes, so it is done only where they would change the answer.
        if tally and given(HeadToHead(**vars(win_rate(a, b, *tally)), **tally._asdict())) != by_ratings:
            return given(head_to_head(registry, a, b, cap))
        return by_ratings

    return is_better


def cost_basis(price: float | None, target: str, hardware: str) -> str:
    where = (
        f"within {target_text(target)} on the hardware {hardware}, each model with its own lengths of prompt and reply"
    )
    if price is None:
        return f"Requests a second stand in for cost: {where}. Set GUANACO_PRICE_PER_HOUR to see money."
    unit = f"Costs are in the currency of the hardware's price, which is {money(price)} an hour."
    return f"{unit} They are those of an endpoint that is kept busy {where}."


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

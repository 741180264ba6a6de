"""What the `leaderboard` asset shows of quality against cost."""

from guanaco_assets.defs.metadata import Metadata, _picture, _table
from guanaco_assets.lifecycle.views.quality_and_cost import Plot


def of_frontier(plot: Plot | None) -> Metadata:
    if not plot:
        return {}

    def draw() -> bytes:
        from guanaco_assets.arena.ratings.chart import frontier_chart

        return frontier_chart(plot.unbeaten, plot.beaten, plot.cost_axis)

    rows = [
        {"number": number, "name": one.name, "celo_rating": one.quality.value, "cost_per_1000": one.cost.value}
        for number, one in enumerate(plot.unbeaten, 1)
    ]
    return {
        "frontier": _picture("Rating against the cost of 1,000 replies", draw),
        "frontier_models": _table(rows),
        "frontier_notes": f"{plot.caption} {plot.basis}",
    }

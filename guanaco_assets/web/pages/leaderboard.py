"""The pages of people's leaderboard and of the battle judge's."""

import math
from itertools import accumulate
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from guanaco_assets.arena.ratings.diagnostics import EVEN, TOO_NARROW, are_near_equal
from guanaco_assets.figures import figure, money
from guanaco_assets.lifecycle.competition.judged_board import judged_rows
from guanaco_assets.lifecycle.competition.one_voter import one_voter_notice
from guanaco_assets.lifecycle.setups import not_coherent, ranking_basis
from guanaco_assets.lifecycle.views.quality_and_cost import Plot, interval
from guanaco_assets.lifecycle.views.viewer import Viewer
from guanaco_assets.lifecycle.views.words import board_notes, shown_names
from guanaco_assets.measurement.latency.wording import capacity_figure, target_text
from guanaco_assets.submission.results import Capacity
from guanaco_assets.web.pages import rendering
from guanaco_assets.web.pages.charts import Scale, rating_scale
from guanaco_assets.web.pages.rendering import ROWS_A_PAGE, PageNumber
from guanaco_assets.web.pages.visitors import Visiting
from guanaco_assets.web.ranking import Order, Place, Selection, overview_of
from guanaco_assets.web.state import State

router = APIRouter()


class _LogScale(Scale):
    def __call__(self, value: float) -> float:
        even = Scale(math.log(self.low), math.log(self.high), self.start, self.end)
        return even(math.log(max(value, self.low)))


@router.get("/")
def show(
    state: State,
    visitor: Visiting,
    q: Annotated[str, Query(max_length=100)] = "",
    status: Annotated[str, Query(max_length=20)] = "",
    sort: Order = Order.RATING,
    reverse: bool = False,
    page: PageNumber = 1,
) -> Response:
    state.board.catch_up()
    selection, hardware = Selection(q, status, sort, reverse), state.settings.hardware
    with state.registry.read() as registry:
        basis = ranking_basis(registry, state.settings)
    chosen, overview, viewer = state.ranking.select(selection, basis, visitor.who)
    plot = None if q or status or page > 1 else state.board.plot(viewer)
    places, total = chosen[(page - 1) * ROWS_A_PAGE :][:ROWS_A_PAGE], len(chosen)
    with state.registry.read() as registry:
        names = [place.name for place in places]
        drawn = [one.name for one in (*plot.unbeaten, *plot.beaten)] if plot else []
        given = registry.submissions.names_of(drawn)
        drawn_names = shown_names(dict(viewer.listed(name, given.get(name))[:2] for name in drawn))
        submissions = {one.id: one for one in registry.submissions.among(names)}
        measured = registry.ranking.measured(names, basis)
        broken = not_coherent(registry, state.settings, names)
        one_voter = viewer.note(one_voter_notice(registry, state.settings))
        fit, battles = registry.leaderboard.fit(), registry.battles.count()
        near_equal = not registry.competitors.pinned() and are_near_equal(*registry.ranking.retired(EVEN))

    def link(**changes: object) -> str:
        query = {"q": q, "status": status, "sort": sort, "reverse": reverse, **changes}
        return f"/?{urlencode({name: value for name, value in query.items() if value})}"

    return rendering.page(
        "leaderboard.html",
        visitor,
        viewer=viewer,
        places=places,
        submissions=submissions,
        measured=measured,
        not_coherent=broken,
        one_voter=one_voter,
        too_narrow=viewer.note(TOO_NARROW) if near_equal else "",
        scale=rating_scale(overview),
        selection=selection,
        counts=overview.counts,
        total=total,
        page=page,
        pages=math.ceil(total / ROWS_A_PAGE),
        link=link,
        hardware=hardware,
        target=target_text(basis.target),
        capacity_figure=lambda table: capacity_figure(Capacity.model_validate(table["capacity"])),
        battles=fit.battles,
        uncounted=battles - fit.battles,
        fitted_at=fit.at,
        plot=plot,
        names=drawn_names,
        **(_drawing(plot) if plot else {}),
    )


def _drawing(plot: Plot) -> dict[str, Any]:
    """What frontier.html needs, for a drawing of 480 by 320."""
    ratings = [*(end for one in plot.unbeaten for end in one.quality), *(one.quality.value for one in plot.beaten)]
    margin = max(max(ratings) - min(ratings), 20) / 20
    x = _LogScale(plot.cost_axis.low, plot.cost_axis.high, 48, 460)
    y = Scale(min(ratings) - margin, max(ratings) + margin, 274, 10)
    best = list(accumulate((one.quality.value for one in plot.unbeaten), max))
    return {"x": x, "y": y, "best": best, "money": money, "figure": figure, "interval": interval}


_AS_A_PLACE = (
    *("status", "rank", "celo_rating", "celo_rating_low", "celo_rating_high"),
    *("num_battles", "num_wins", "rank_best", "rank_worst"),
)


@router.get("/judged")
def judged(state: State, visitor: Visiting, page: PageNumber = 1) -> Response:
    """It has a page of its own, so that nobody takes it for people's."""
    state.board.catch_up()
    with state.registry.read() as registry:
        viewer = Viewer(registry, state.settings, visitor.who)
        rows, own_ids = viewer.rows(judged_rows(registry, state.settings)), {v: k for k, v in viewer.renamed.items()}
        places = [Place(own_ids.get(row.name, row.name), *(getattr(row, one) for one in _AS_A_PLACE)) for row in rows]
        shown = list(zip(places, rows, strict=True))[(page - 1) * ROWS_A_PAGE :][:ROWS_A_PAGE]
        submissions = {one.id: one for one in registry.submissions.among([place.name for place, _ in shown])}
        broken = not_coherent(registry, state.settings, submissions)
    return rendering.page(
        "judged.html",
        visitor,
        viewer=viewer,
        rows=shown,
        not_coherent=broken,
        submissions=submissions,
        scale=rating_scale(overview_of(places)),
        notes=list(board_notes(rows)) if rows else [],
        has_a_judge=bool(state.settings.battle_judge),
        page=page,
        pages=math.ceil(len(rows) / ROWS_A_PAGE),
    )

"""The battle judge's leaderboard, which has a page of its own so that nobody takes it for people's."""

import math

from fastapi import Response

from guanaco_assets.lifecycle.competition.judged_board import judged_rows
from guanaco_assets.lifecycle.views.judged import board_notes
from guanaco_assets.web.pages import rendering
from guanaco_assets.web.pages.charts import rating_scale
from guanaco_assets.web.pages.paging import ROWS_A_PAGE, PageNumber
from guanaco_assets.web.pages.visitors import Visiting
from guanaco_assets.web.ranking import Place, overview_of
from guanaco_assets.web.state import State

_AS_A_PLACE = (
    *("name", "status", "rank", "celo_rating", "celo_rating_low", "celo_rating_high"),
    *("num_battles", "num_wins", "rank_best", "rank_worst"),
)


@router.get("/judged")
def judged(state: State, visitor: Visiting, page: PageNumber = 1) -> Response:
    """It has a page of its own, so that nobody takes it for people's."""
    state.board.catch_up()
    with state.registry.read() as registry:
        rows = judged_rows(registry, state.settings)
        places = [Place(*(getattr(row, field) for field in _AS_A_PLACE)) for row in rows]
        shown = list(zip(places, rows, strict=True))[(page - 1) * ROWS_A_PAGE :][:ROWS_A_PAGE]
        submissions = {one.id: one for one in registry.submissions.among([place.name for place, _ in shown])}
    return rendering.page(
        "judged.html",
        visitor,
        rows=shown,
        submissions=submissions,
        scale=rating_scale(overview_of(places)),
        notes=list(board_notes(rows)) if rows else [],
        has_a_judge=bool(state.settings.battle_judge),
        page=page,
        pages=math.ceil(len(rows) / ROWS_A_PAGE),
    )

"""The admin's page of votes: who cast them, and voiding."""

import math
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.voiding import void_votes
from guanaco_assets.lifecycle.views.votes import as_stored, void_lines, vote_row, vote_summary
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.web import faults
from guanaco_assets.web.api.battles import Voiding
from guanaco_assets.web.bodies import validated
from guanaco_assets.web.pages import rendering
from guanaco_assets.web.pages.rendering import ROWS_A_PAGE, PageNumber
from guanaco_assets.web.pages.visitors import Admin, Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
Name = Annotated[str, Query(max_length=200)]


def _filter(model: Name = "", voter: Name = "") -> Chosen:
    return Chosen(model=model.strip() or None, voter=voter.strip() or None)


Filter = Annotated[Chosen, Depends(_filter)]


@router.get("/admin/votes")
async def show(state: State, visitor: Visiting, _: Admin, chosen: Filter, page: PageNumber = 1) -> Response:
    return await to_thread.run_sync(_page, state, visitor, chosen, page, limiter=state.import_threads)


@router.post("/admin/votes")
async def void(
    state: State, visitor: Visiting, admin: Admin, form: Form, chosen: Filter, page: PageNumber = 1
) -> Response:
    answer = partial(_page, state, visitor, chosen, page)

    def work() -> Response:
        try:
            asked = validated({name: form[name] for name in Voiding.model_fields if name in form}, Voiding, "The form")
            done = void_votes(state.installation, asked.chosen, admin.developer_uid, undo=asked.undo, erase=asked.erase)
        except faults.EXPECTED as error:
            return answer(faults.explain(error))
        return answer(outcome=" ".join(void_lines(done, undo=asked.undo, erase=asked.erase)))

    return await to_thread.run_sync(work, limiter=state.import_threads)


def _page(
    state: ServerState, visitor: Visitor, asked: Chosen, page: int, fault: faults.Fault | None = None, outcome: str = ""
) -> Response:
    def link(**changes: Any) -> str:
        query = {"model": asked.model, "voter": asked.voter, **changes}
        return f"/admin/votes?{urlencode({name: value for name, value in query.items() if value})}"

    with state.registry.read() as registry:
        try:
            chosen = as_stored(registry, asked)
        except RefusedError as unknown:
            chosen, fault = Chosen(id=""), faults.explain(unknown)
        summary = vote_summary(registry, chosen)
        votes = list(map(vote_row, registry.votes.newest(chosen, ROWS_A_PAGE, (page - 1) * ROWS_A_PAGE)))
    total = sum(one["votes"] for one in summary["sources"])
    shown: dict[str, Any] = {
        "asked": asked,
        "summary": summary,
        "votes": votes,
        "total": total,
        "outcome": outcome,
        "link": link,
    }
    return rendering.page("admin_votes.html", visitor, fault, page=page, pages=math.ceil(total / ROWS_A_PAGE), **shown)

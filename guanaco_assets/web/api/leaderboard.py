"""The leaderboard, which anyone may read."""

import json
import math
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel

from guanaco_assets.arena.votes.vote import model_name
from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.competition.judged_board import judged_rows
from guanaco_assets.lifecycle.competition.leaderboard import leaderboard_rows
from guanaco_assets.lifecycle.views.viewer import Viewer, model_named
from guanaco_assets.lifecycle.views.votes import head_to_head
from guanaco_assets.submission.record import HeadToHead, Ranked, RankedByJudge, Record
from guanaco_assets.web.access import Anyone
from guanaco_assets.web.api.shapes import gives
from guanaco_assets.web.bodies import span
from guanaco_assets.web.state import State

router = APIRouter(tags=["Leaderboard"])
Start = Annotated[str | None, Query(description="Submitted on or after this date or time, in UTC.")]
End = Annotated[str | None, Query(description="Submitted on or before this date or time, in UTC.")]


class LatestLeaderboard(BaseModel):
    timestamp: str
    leaderboard_dict: dict[str, Record]


@router.get("/leaderboard", responses=gives(dict[str, Record]))
async def leaderboard(state: State, caller: Anyone, start_date: Start = None, end_date: End = None) -> Response:
    """The public record of every submission that has been in the arena, by the id that the caller knows."""
    since = span("start_date", start_date)[0] if start_date else -math.inf
    before = span("end_date", end_date)[1] if end_date else math.inf
    return Response((await state.board.public_records(caller, since, before))[0], media_type="application/json")


@router.get("/latest_leaderboard", responses=gives(LatestLeaderboard))
async def latest_leaderboard(state: State, caller: Anyone) -> Response:
    """The same as `leaderboard_dict`, with the `timestamp` at which it was read."""
    listed, at = await state.board.public_records(caller, -math.inf, math.inf)
    body = b'{"timestamp":%b,"leaderboard_dict":%b}' % (json.dumps(timestamp(at)).encode(), listed)
    return Response(body, media_type="application/json")


@router.get("/standings")
def standings(state: State, caller: Anyone) -> list[Ranked]:
    """The rated models that the caller may see, best first, as `guanaco leaderboard --json` gives them."""
    state.board.catch_up()
    with state.registry.read() as registry:
        return Viewer(registry, state.settings, caller).rows(leaderboard_rows(registry))


@router.get("/judged_standings")
def judged_standings(state: State, caller: Anyone) -> list[RankedByJudge]:
    """The battle judge's ratings as they were last fitted, as `guanaco leaderboard --judged --json` gives them."""
    state.board.catch_up()
    with state.registry.read() as registry:
        return Viewer(registry, state.settings, caller).rows(judged_rows(registry, state.settings))


@router.get("/head_to_head")
async def between(state: State, caller: Anyone, model_a: str, model_b: str) -> HeadToHead:
    """The wins, losses and ties of `model_a` against `model_b` in people's votes, and its win rate with an interval."""

    def read() -> HeadToHead | None:
        names = [model_name(model_a), model_name(model_b)]
        with state.registry.read() as registry:
            a, b = (model_named(registry, caller, name) for name in names)
            met = head_to_head(registry, a, b, state.settings.voter_cap) if a and b else None
            return met and Viewer(registry, state.settings, caller).pair(met)

    if found := await to_thread.run_sync(read, limiter=state.vote_reading_threads):
        return found
    raise HTTPException(404, "No vote is between those two. /standings has the names of the rated models.")

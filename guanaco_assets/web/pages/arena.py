"""The arena's page: pick a character, chat, choose between two blind replies, and see who wrote them."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import RootModel
from starlette.concurrency import run_in_threadpool

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.battles import SpentTicketError
from guanaco_assets.lifecycle.competition.gate import in_arena
from guanaco_assets.lifecycle.views.viewer import Viewer
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.submission.conversation import Message
from guanaco_assets.web import faults
from guanaco_assets.web.api.arena import SCORES, Duel, ballot_of, hold_duel
from guanaco_assets.web.bodies import parse_json, validated
from guanaco_assets.web.leaving import unless_client_leaves
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.transcript import Character, History, characters, history_in, message_in
from guanaco_assets.web.pages.visitors import Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
_EXPIRED = faults.Fault(409, "Your vote was not counted: that pair had expired, as each does after an hour. Chat on.")


class Reveal(NamedTuple):
    models: list[tuple[str, str]]  # The id and the leaderboard's name of the authors of A and of B.
    replies: tuple[str, str]
    score_a: float
    repeated: bool


@router.get("/arena")
def show(state: State, visitor: Visiting, character: str = "") -> Response:
    with state.registry.read() as registry:
        live = len(in_arena(registry, state.settings))
    if character:
        return _chat(state, visitor, character, _character(character).opening, live=live)
    return page("characters.html", visitor, characters=characters(), live=live, keeps_chats=state.settings.keep_chats)


@router.post("/arena/say")
async def say(request: Request, state: State, visitor: Visiting, form: Form) -> Response:
    key, history = form.get("character", ""), history_in(form)
    character = _character(key)
    try:
        said = (*history, message_in(form))
        state.rate_limit.admit("pairs", request, visitor.who)
        duel = await unless_client_leaves(request, hold_duel(state, character.conversation(said)))
    except faults.EXPECTED as error:
        return _chat(state, visitor, key, history, faults.explain(error), draft=form.get("message", ""))
    return _chat(state, visitor, key, said, duel=duel)


@router.post("/arena/choose")
async def choose(request: Request, state: State, visitor: Visiting, form: Form) -> Response:
    key, history, duel, draft = form.get("character", ""), history_in(form), _duel_in(form), form.get("message", "")
    character = _character(key)
    if (winner := form.get("winner", "")) not in SCORES:
        raise RefusedError("Choose one of the replies, or a tie.")
    # By this id, a voter whose answer was lost learns what was counted.
    vote_id, repeated = f"arena:{hashlib.sha256(duel.ticket.encode()).hexdigest()[:20]}", False
    try:
        state.rate_limit.admit("votes", request, visitor.who)
        await state.cast_ballot(ballot_of(request, visitor.who, duel.ticket, winner)._replace(battle_id=vote_id))
    except SpentTicketError:
        repeated = True
    except faults.EXPECTED as error:
        return _chat(state, visitor, key, history, faults.explain(error), duel=duel, draft=draft)
    reveal = await run_in_threadpool(_reveal, state, visitor, duel, vote_id, repeated)
    score_a = reveal.score_a if reveal else SCORES[winner]
    kept = Message(sender=character.name, message=duel.reply_a if score_a else duel.reply_b)
    return _chat(state, visitor, key, (*history, kept), None if reveal else _EXPIRED, reveal=reveal, draft=draft)


def _reveal(state: ServerState, visitor: Visitor, duel: Duel, vote_id: str, repeated: bool) -> Reveal | None:
    with state.registry.read() as registry:
        for vote in registry.votes.newest(Chosen(id=vote_id), 1):
            ids = [vote.model_a, vote.model_b]
            names = {one.id: one.spec.model_name for one in registry.submissions.among(ids)}
            viewer = Viewer(registry, state.settings, visitor.who)
            models = [viewer.listed(one, names.get(one))[:2] for one in ids]
            return Reveal(models, (duel.reply_a, duel.reply_b), vote.score_a, repeated)
    return None


def _character(key: str) -> Character:
    if character := characters().get(key):
        return character
    raise HTTPException(404, "There is no such character. Pick one in the arena.")


def _duel_in(form: Mapping[str, str]) -> Duel:
    return Duel(*validated(parse_json(form.get("duel", "")), RootModel[tuple[str, str, str]], "The pair").root)


def _chat(
    state: ServerState, visitor: Visitor, key: str, history: History, fault: faults.Fault | None = None, **shown: Any
) -> Response:
    values: dict[str, Any] = {"draft": "", "duel": None, "reveal": None, "live": None, **shown}
    values.update(key=key, character=_character(key), history=history, keeps_chats=state.settings.keep_chats)
    return page("arena.html", visitor, fault, holds_typing=True, **values)

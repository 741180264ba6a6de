"""Blind votes, for anyone."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from guanaco_assets.lifecycle.competition.ballots import Ballot
from guanaco_assets.submission.chat_forms import OpenAiChat, as_conversation, form_of
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.access import Anyone
from guanaco_assets.web.bodies import read_body, read_object, takes, validated
from guanaco_assets.web.duel import hold_duel
from guanaco_assets.web.state import State

router = APIRouter(tags=["Votes"])
SCORES = {"model_a": 1.0, "model_b": 0.0, "tie": 0.5}


class Pair(BaseModel):
    ticket: str
    reply_a: str
    reply_b: str


class Choice(BaseModel):
    ticket: str
    winner: Literal["model_a", "model_b", "tie"]


class Revealed(BaseModel):
    model_a: str
    model_b: str


@router.post("/arena/pair", openapi_extra=takes(Conversation | OpenAiChat))
async def pair(request: Request, state: State, caller: Anyone) -> Pair:
    """Two unnamed models' replies to a conversation, and a ticket that is good for one vote within an hour."""
    state.rate_limit.admit("pairs", request, caller)
    given = await read_object(request)
    return Pair(**(await hold_duel(state, as_conversation(validated(given, form_of(given)))))._asdict())


@router.post("/arena/vote", openapi_extra=takes(Choice))
async def vote(request: Request, state: State, caller: Anyone) -> Revealed:
    """Uses the ticket up, stores the vote, and names the two models."""
    state.rate_limit.admit("votes", request, caller)
    choice = await read_body(request, Choice)
    battle = await state.cast_ballot(Ballot(choice.ticket, SCORES[choice.winner]))
    return Revealed(model_a=battle.model_a, model_b=battle.model_b)

"""Blind votes, for anyone."""

from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from guanaco_assets.arena.votes.vote import identifier
from guanaco_assets.lifecycle.competition.ballots import Ballot
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.chat_forms import OpenAiChat, as_conversation, form_of
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.access import Anyone
from guanaco_assets.web.bodies import Receipt, ignored_fields, read_object, takes, validated
from guanaco_assets.web.duel import hold_duel
from guanaco_assets.web.rate_limit import network_of
from guanaco_assets.web.state import State

router = APIRouter(tags=["Votes"])
SCORES = {"model_a": 1.0, "model_b": 0.0, "tie": 0.5}


class Pair(Receipt):
    ticket: str
    reply_a: str
    reply_b: str


class Choice(BaseModel):
    ticket: str
    winner: Literal["model_a", "model_b", "tie"]
    voter: Any = Field(None, description="Whose vote an admin's key passes on. Also read from `user_id`.")
    user_id: Any = None
    conversation_id: Any = None


class Revealed(Receipt):
    model_a: str
    model_b: str


@router.post("/arena/pair", openapi_extra=takes(Conversation | OpenAiChat))
async def pair(request: Request, state: State, caller: Anyone) -> Pair:
    """Two unnamed models' replies to a conversation, and a ticket that is good for one vote within an hour."""
    state.rate_limit.admit("pairs", request, caller)
    given = await read_object(request)
    duel = await hold_duel(state, as_conversation(validated(given, form_of(given))))
    return Pair(**duel._asdict(), ignored_fields=ignored_fields(given, form_of(given).model_fields))


@router.post("/arena/vote", openapi_extra=takes(Choice))
async def vote(request: Request, state: State, caller: Anyone) -> Revealed:
    """Uses the ticket up, stores the vote, and names the two models."""
    state.rate_limit.admit("votes", request, caller)
    choice = validated(given := await read_object(request), Choice)
    ballot, used = ballot_of(request, caller, choice.ticket, choice.winner), {"ticket", "winner"}
    named = {name: identifier(str(value)) for name, value in given.items() if type(value) in (str, int)}
    if caller and caller.is_admin and (field := next(filter(named.get, ("voter", "user_id")), None)):
        ballot, used = ballot._replace(voter=named[field]), used | {field}
    if conversation_id := named.get("conversation_id"):
        ballot, used = ballot._replace(conversation_id=conversation_id), used | {"conversation_id"}
    battle = await state.cast_ballot(ballot)
    return Revealed(model_a=battle.model_a, model_b=battle.model_b, ignored_fields=ignored_fields(given, used))


def ballot_of(request: Request, caller: Submitter | None, ticket: str, winner: str) -> Ballot:
    if caller:
        return Ballot(ticket, SCORES[winner], voter=f"key:{caller.developer_uid}")
    return Ballot(ticket, SCORES[winner], network=network_of(request))

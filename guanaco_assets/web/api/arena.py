"""Blind votes, for anyone: two unnamed replies to one conversation, and a choice between them."""

import asyncio
import random
from typing import Any, Literal, NamedTuple

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from guanaco_assets.arena.votes.vote import identifier, vote_text
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.battles import Ballot
from guanaco_assets.lifecycle.competition.gate import next_pair
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.chat_forms import OpenAiChat, as_conversation, as_messages, form_of
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.access import Anyone
from guanaco_assets.web.bodies import Receipt, ignored_fields, read_object, takes, validated
from guanaco_assets.web.rate_limit import network_of
from guanaco_assets.web.state import ServerState, State

router = APIRouter(tags=["Votes"])
SCORES = {"model_a": 1.0, "model_b": 0.0, "tie": 0.5}
_PAIRS_TRIED = 3
_MAX_KEPT_CHARACTERS = 100_000  # Anyone may ask for a pair, so anyone could fill the disk.


class Duel(NamedTuple):
    ticket: str
    reply_a: str
    reply_b: str


async def hold_duel(state: ServerState, conversation: Conversation) -> Duel:
    """A model that gives no reply is left out, and loses no battle by it. No error names a model."""
    replies: dict[str, str] = {}
    faults: dict[str, Exception] = {}

    async def ask(name: str) -> None:
        try:
            replies[name] = (await state.relay.exchange(name, conversation)).reply.shown
        except (TransientError, RefusedError, HTTPException) as fault:
            faults[name] = fault

    for _ in range(_PAIRS_TRIED):
        if not (pair := await run_in_threadpool(_choose, state, set(faults))):
            break
        await asyncio.gather(*(ask(name) for name in pair if name not in replies))
        if len(replies) >= 2:
            a, b = pair if set(pair) <= set(replies) else random.sample(sorted(replies), 2)
            text = _text_to_keep(conversation, replies[a], replies[b]) if state.settings.keep_chats else None
            return Duel(await run_in_threadpool(_issue_ticket, state, a, b, text), replies[a], replies[b])
    if faults and all(isinstance(fault, RefusedError) for fault in faults.values()):
        fix = (
            f"Leave out {' and '.join(conversation.options)}"
            if conversation.options
            else "Shorten its names, and give it some text"
        )
        raise RefusedError(f"The models cannot take this conversation. {fix}.")
    raise TransientError("Too few models answered in time. Nothing was counted; try again in a moment.")


def _choose(state: ServerState, besides: set[str]) -> tuple[str, str] | None:
    with state.registry.read() as registry:
        try:
            return next_pair(registry, state.settings, random.SystemRandom(), besides)
        except RefusedError as too_few:
            if besides:
                return None
            raise HTTPException(409, str(too_few)) from None


def _text_to_keep(conversation: Conversation, reply_a: str, reply_b: str) -> str | None:
    text = vote_text(as_messages(conversation), reply_a, reply_b)
    return text if text and len(text) <= _MAX_KEPT_CHARACTERS else None


def _issue_ticket(state: ServerState, model_a: str, model_b: str, text: str | None) -> str:
    with state.registry.write() as registry:
        return registry.tickets.issue(model_a, model_b, text)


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

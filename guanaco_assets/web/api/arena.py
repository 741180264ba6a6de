"""Blind votes, for anyone: two unnamed replies to one conversation, and a choice between them."""

import random
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from guanaco_assets.arena.votes.vote import identifier, vote_text
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.chat.gate import QueueFullError
from guanaco_assets.lifecycle.chat.pulse import Condition
from guanaco_assets.lifecycle.chat.race import Race
from guanaco_assets.lifecycle.competition.battles import Ballot
from guanaco_assets.lifecycle.competition.gate import next_pair
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.chat_forms import OpenAiChat, as_conversation, as_messages, form_of
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.access import Anyone
from guanaco_assets.web.bodies import Receipt, ignored_fields, read_object, takes, validated
from guanaco_assets.web.leaving import unless_client_leaves
from guanaco_assets.web.rate_limit import is_through_unlisted_proxy, network_of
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
    """A model that gives no reply, or hangs, is left out, and loses no battle by it. No error names a model."""
    pairs: list[tuple[str, str]] = []
    with Race[str](state.chats.pulse) as race:
        while len(race.answers) < 2:
            if len(race.answers) + len(hopeful := race.hopeful()) < 2:
                spent = race.asked_at.keys() - {*race.answers, *hopeful}
                if len(pairs) < _PAIRS_TRIED and (pair := await _next_pair(state, spent)):
                    pairs.append(pair)
                    for name in [name for name in pair if name not in race.asked_at]:
                        race.ask(name, _reply(state, name, conversation))
                elif len(race.answers) + len(race.running) < 2:
                    raise _no_duel(conversation, list(race.faults.values()))
            await race.wait()
    replies = race.answers
    a, b = pairs[-1] if set(pairs[-1]) <= set(replies) else random.sample(sorted(replies), 2)
    text = _text_to_keep(conversation, replies[a], replies[b]) if state.settings.keep_chats else None
    return Duel(await run_in_threadpool(_issue_ticket, state, a, b, text), replies[a], replies[b])


async def _reply(state: ServerState, name: str, conversation: Conversation) -> str:
    try:
        return (await state.relay.exchange(name, conversation)).reply.shown
    except HTTPException as gone:
        raise TransientError(gone.detail) from None


def _no_duel(conversation: Conversation, faults: list[Exception]) -> Exception:
    if waits := [fault.retry_after for fault in faults if isinstance(fault, QueueFullError)]:
        return QueueFullError("The arena", max(waits))
    if faults and all(isinstance(fault, RefusedError) for fault in faults):
        fix = (
            f"Leave out {' and '.join(conversation.options)}"
            if conversation.options
            else "Shorten its names, and give it some text"
        )
        return RefusedError(f"The models cannot take this conversation. {fix}.")
    return TransientError("Too few models answered in time. Nothing was counted; try again in a moment.")


async def _next_pair(state: ServerState, spent: set[str]) -> tuple[str, str] | None:
    """A model that hangs is not drawn. One that has just failed is, only if there are not two others."""
    conditions = {name: pulse.condition() for name, pulse in state.chats.known_pulses().items()}
    hung = {name for name, one in conditions.items() if one is Condition.HUNG}
    unfit = {name for name, one in conditions.items() if one is not Condition.READY}
    return await run_in_threadpool(_choose, state, spent | hung, unfit)


def _choose(state: ServerState, spent: set[str], unfit: set[str]) -> tuple[str, str] | None:
    with state.registry.read() as registry:
        if unfit:
            with suppress(RefusedError):
                return next_pair(registry, state.settings, random.SystemRandom(), spent | unfit)
        try:
            return next_pair(registry, state.settings, random.SystemRandom(), spent)
        except RefusedError as too_few:
            if spent:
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
    duel = await unless_client_leaves(request, hold_duel(state, as_conversation(validated(given, form_of(given)))))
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
        return Ballot(ticket, SCORES[winner], voter=f"key:{caller.developer_uid}", caller=caller)
    proxied = is_through_unlisted_proxy(request)
    return Ballot(ticket, SCORES[winner], network=network_of(request), through_unlisted_proxy=proxied)

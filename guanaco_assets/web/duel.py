"""Gets two blind replies to one conversation."""

import asyncio
import random
from typing import NamedTuple

from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool

from guanaco_assets.arena.votes.text import vote_text
from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.matchmaking import next_pair
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.web.state import ServerState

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
            replies[name] = (await state.relay.exchange(name, conversation)).model_output.strip()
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
        raise RefusedError("The models cannot take this conversation. Shorten its names, and give it some text.")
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

"""Stores a blind vote from the arena as a battle between the two models on its ticket."""

import hmac
from collections.abc import Sequence
from typing import NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.battles import Battle, Source
from guanaco_assets.registry.tickets import Ticket


class SpentTicketError(RefusedError):
    def __init__(self) -> None:
        super().__init__("That ticket was already used, has expired, or was never issued. Ask for a new pair.")


class Ballot(NamedTuple):
    ticket: str
    score_a: float
    voter: str | None = None
    network: str | None = None  # Of a visitor with no key. Only its salted hash is stored.
    conversation_id: str | None = None
    battle_id: str | None = None


def count_ballots(installation: Installation, ballots: Sequence[Ballot]) -> list[Battle | SpentTicketError]:
    """Stores each ballot as a battle, and returns the battles."""
    with installation.registry.write() as registry:
        tickets, salt = registry.tickets.take(ballot.ticket for ballot in ballots), registry.votes.salt()
        battles = [_battle(one, ticket, salt) if (ticket := tickets.pop(one.ticket, None)) else None for one in ballots]
        registry.battles.add([battle for battle in battles if battle])
    return [battle or SpentTicketError() for battle in battles]


def _battle(ballot: Ballot, ticket: Ticket, salt: str) -> Battle:
    visitor = ballot.network and "visitor:" + hmac.digest(salt.encode(), ballot.network.encode(), "sha256").hex()[:16]
    return Battle(
        ticket.model_a,
        ticket.model_b,
        ballot.score_a,
        ballot.battle_id,
        at=ticket.issued_at,  # Dated by its replies, so that it is not held against a model that was redeployed since.
        voter=ballot.voter or visitor,
        conversation_id=ballot.conversation_id,
        text=ticket.text,
        source=Source.ARENA,
    )

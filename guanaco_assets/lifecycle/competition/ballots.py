"""Stores a blind vote from the arena as a battle between the two models on its ticket."""

from collections.abc import Sequence
from typing import NamedTuple

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.battles import Battle


class SpentTicketError(RefusedError):
    def __init__(self) -> None:
        super().__init__("That ticket was already used, has expired, or was never issued. Ask for a new pair.")


class Ballot(NamedTuple):
    ticket: str
    score_a: float


def count_ballots(installation: Installation, ballots: Sequence[Ballot]) -> list[Battle | SpentTicketError]:
    """Stores each ballot as a battle, and returns the battles."""
    with installation.registry.write() as registry:
        tickets = registry.tickets.take(ballot.ticket for ballot in ballots)
        battles = [
            # Dated by its replies, so that it is not held against a model that was redeployed since.
            Battle(one.model_a, one.model_b, score_a, at=one.issued_at) if (one := tickets.pop(ticket, None)) else None
            for ticket, score_a in ballots
        ]
        registry.battles.add([battle for battle in battles if battle])
    return [battle or SpentTicketError() for battle in battles]

"""Stores votes, posted or cast in the arena, and registers the outside models that they may name."""

import hmac
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from guanaco_assets.arena.votes.vote import Vote, model_name
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.one_voter import VISITOR, watch_voters
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.battles import Battle, Source
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.registry.tickets import Ticket
from guanaco_assets.validation import nearest


def record_votes(registry: Transaction, votes: Sequence[Vote]) -> int:
    """Stores votes, which count as soon as the transaction ends. Returns how many were new."""
    return registry.battles.add(as_battles(votes, known_spellings(registry, votes), Source.API))


def record_posts(installation: Installation, posts: Sequence[Sequence[Vote]]) -> list[int | RefusedError]:
    """Stores several lists of votes in one transaction. Returns for each how many were new, or its refusal."""
    with installation.registry.write() as registry:
        spellings = registry.competitors.spellings(_names(chain(*posts)))
        refusals = [_refusal(registry, votes, spellings) for votes in posts]
        sound = [vote for votes, refusal in zip(posts, refusals, strict=True) if not refusal for vote in votes]
        were_new = iter(registry.battles.add_each(as_battles(sound, spellings, Source.API)))
    return [refusal or sum(islice(were_new, len(votes))) for votes, refusal in zip(posts, refusals, strict=True)]


def known_spellings(registry: Transaction, votes: Sequence[Vote]) -> dict[str, str]:
    spellings = registry.competitors.spellings(_names(votes))
    if refusal := _refusal(registry, votes, spellings):
        raise refusal
    return spellings


def _names(votes: Iterable[Vote]) -> list[str]:
    return list(dict.fromkeys(name for vote in votes for name in (vote.model_a, vote.model_b)))


def _refusal(registry: Transaction, votes: Sequence[Vote], spellings: Mapping[str, str]) -> RefusedError | None:
    if unknown := [name for name in _names(votes) if name not in spellings]:
        return RefusedError(f"{no_such_model(registry, unknown[0])} Add an outside one with `guanaco register NAME`.")
    return against_itself(votes, spellings)


def against_itself(votes: Sequence[Vote], spellings: Mapping[str, str]) -> RefusedError | None:
    for vote in (one for one in votes if spellings[one.model_a] == spellings[one.model_b]):
        return RefusedError(f"{vote.model_a} and {vote.model_b} are two ids of one model. Take that vote out.")
    return None


def as_battles(votes: Sequence[Vote], spellings: Mapping[str, str], source: Source) -> list[Battle]:
    return [Battle(spellings[vote.model_a], spellings[vote.model_b], *vote[2:], source) for vote in votes]


def no_such_model(registry: Transaction, name: str) -> str:
    known = [*(recent.id for recent in registry.submissions.newest(200)), *registry.competitors.outside()]
    guess = nearest(name, known)
    return f"There is no model {name}." + (f" Did you mean {guess}?" if guess else "")


def register(installation: Installation, name: str, actor: str) -> tuple[str, bool]:
    """Adds an outside model. Returns its name as it is kept, and whether it is new."""
    name = model_name(name)
    with installation.registry.write() as registry:
        if not (kept := registry.competitors.spellings([name]).get(name)):
            registry.competitors.register([name], actor)
        elif (submission := registry.submissions.find(kept)) and submission.has_weights:
            raise RefusedError(f"{kept} is a submission, and is rated as one. Give the outside model another name.")
    return kept or name, not kept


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
    caller: Submitter | None = None
    through_unlisted_proxy: bool = False


def count_ballots(installation: Installation, ballots: Sequence[Ballot]) -> list[Battle | SpentTicketError]:
    """Stores each ballot as a battle, and returns the battles, with the ids by which their voters know the models."""
    with installation.registry.write() as registry:
        tickets, salt = registry.tickets.take(ballot.ticket for ballot in ballots), registry.votes.salt()
        battles = [_battle(one, ticket, salt) if (ticket := tickets.pop(one.ticket, None)) else None for one in ballots]
        registry.battles.add(counted := [battle for battle in battles if battle])
        names = {name for one in counted for name in (one.model_a, one.model_b)}
        registry.submissions.publish(registry.submissions.in_private_among(names))
        renamed = registry.submissions.other_public_ids(names)
        if visitors := [one for one, battle in zip(ballots, battles, strict=True) if battle and one.network]:
            watch_voters(registry, installation.settings, through_unlisted_proxy=visitors[-1].through_unlisted_proxy)

    def known(name: str, caller: Submitter | None) -> str:
        public_id, developer = renamed.get(name, (name, None))
        return name if caller and (caller.is_admin or caller.developer_uid == developer) else public_id

    return [
        battle._replace(model_a=known(battle.model_a, one.caller), model_b=known(battle.model_b, one.caller))
        if battle
        else SpentTicketError()
        for one, battle in zip(ballots, battles, strict=True)
    ]


def _battle(ballot: Ballot, ticket: Ticket, salt: str) -> Battle:
    visitor = ballot.network and VISITOR + hmac.digest(salt.encode(), ballot.network.encode(), "sha256").hex()[:16]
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

"""People's votes as they are listed, summed up and set head to head, and what a voiding did to them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.arena.values import PairTotals, TracedVote
from guanaco_assets.arena.votes.vote import identifier, model_name
from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import counted, timestamp
from guanaco_assets.lifecycle.competition.battles import no_such_model
from guanaco_assets.lifecycle.competition.voiding import VoidSummary
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen, StoredVote
from guanaco_assets.submission.record import HeadToHead

Row = dict[str, Any]
WINNERS = {1: "model_a", 0: "model_b", 0.5: "tie"}
TEXT = ("messages", "reply_a", "reply_b")
_BUSIEST = 20


def as_stored(registry: Transaction, chosen: Chosen) -> Chosen:
    """With the model and the voter spelt as the registry has them."""
    if chosen.model is not None:
        chosen = replace(chosen, model=known_model(registry, chosen.model))
    if chosen.voter is not None:
        chosen = replace(chosen, voter=identifier(chosen.voter) or "")
    return chosen


def known_model(registry: Transaction, given: str) -> str:
    name = model_name(given)
    if kept := registry.competitors.spellings([name]).get(name):
        return kept
    raise RefusedError(no_such_model(registry, name))


def vote_row(vote: StoredVote) -> Row:
    return {
        "id": vote.id,
        "battle_id": vote.battle_id,
        "timestamp": timestamp(vote.at),
        "model_a": vote.model_a,
        "model_b": vote.model_b,
        "winner": WINNERS[vote.score_a],
        "voter": vote.voter,
        "conversation_id": vote.conversation_id,
        "source": vote.source,
        "import_id": vote.import_id or None,
        "void": bool(vote.void),
        **(json.loads(vote.text) if vote.text else dict.fromkeys(TEXT)),
    }


def vote_rows(installation: Installation, chosen: Chosen) -> Iterator[Row]:
    """Oldest first. No transaction stays open while a slow reader takes them."""
    reached = 0
    while True:
        with installation.registry.read() as registry:
            votes = registry.votes.after(chosen, reached)
        if not votes:
            return
        yield from map(vote_row, votes)
        reached = votes[-1].number


def vote_summary(registry: Transaction, chosen: Chosen) -> dict[str, list[Row]]:
    """The sources, the busiest voters and the imports of the chosen votes."""
    origins, imports = registry.votes.by_origin(chosen), {one.id: one for one in registry.imports.counted()}
    votes, void = Counter[str](), Counter[str]()
    for source, _, count, are_void in origins:
        votes[source] += count
        void[source] += are_void
    return {
        "sources": [{"source": source, "votes": count, "void": void[source]} for source, count in votes.most_common()],
        "voters": [
            {"voter": voter, "votes": count, "void": are_void, "first": timestamp(first), "last": timestamp(last)}
            for voter, count, are_void, first, last in registry.votes.busiest(chosen, _BUSIEST)
        ],
        "imports": [
            {
                "import_id": one.id,
                "source": one.source,
                "actor": one.actor,
                "timestamp": timestamp(one.touched_at),
                "votes": count,
                "void": are_void,
            }
            for _, import_id, count, are_void in sorted(origins, key=lambda origin: origin[1])
            if (one := imports.get(import_id))
        ],
    }


def head_to_head(registry: Transaction, a: str, b: str, cap: int) -> HeadToHead | None:
    """How `a` fared against `b`, if they have met. Clustering widens the interval as much as it does a rating's."""
    if not (tally := registry.battles.between(a, b)).battles:
        return None
    worth = 1.0
    if traced := list(map(TracedVote._make, registry.votes.traced((a, b), among_themselves=True))):
        from guanaco_assets.arena.ratings.fit import fit_ratings  # SciPy is slow to import.

        plain, clustered = (fit_ratings([PairTotals(a, b, *tally)], traced=some, cap=cap)[0] for some in ([], traced))
        worth = min(((plain.high - plain.low) / (clustered.high - clustered.low)) ** 2, 1)
    return HeadToHead(**vars(win_rate(a, b, *tally, worth=worth)), **tally._asdict())


def void_lines(done: VoidSummary, *, undo: bool, erase: bool) -> Iterator[str]:
    yield f"{'Restored' if undo else 'Voided'} {counted(done.changed, 'vote')}, and refitted the ratings."
    if unchanged := done.votes - done.changed - done.still_void:
        yield f"Already {'counting' if undo else 'void'}: {unchanged:,}."
    if done.still_void:
        yield f"Still void, by another command that is not undone or cannot be: {done.still_void:,}."
    if erase:
        feedback = f", and from {done.erased_feedback:,} of feedback" if done.erased_feedback else ""
        yield f"Erased the voter's id and text from {counted(done.votes, 'vote')}{feedback}. Backups still hold them."
    for one in done.retirements:
        name = one["submission_id"]
        mend = "It stays deployed." if one["stays"] else f"It is {one['status']}: run `guanaco redeploy {name}`."
        yield f"The retirement of {name} no longer holds. {mend}"

"""Takes votes out of the ratings, or puts them back, and then takes back the retirements that rested on them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from guanaco_assets.arena.rules.retirement import still_holds
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets.lifecycle.competition.long_writes import ROWS_A_TRANSACTION, Writer, turn
from guanaco_assets.lifecycle.competition.retirement import ACTOR
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import endpoint_of, of_kind
from guanaco_assets.measurement.background import PROGRESS, Report
from guanaco_assets.registry.battles import Void
from guanaco_assets.registry.imports import RUNNING, ImportKind
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.retirements import Decision
from guanaco_assets.registry.tallies import increase_by
from guanaco_assets.registry.votes import Chosen, State
from guanaco_assets.submission.status import Status

_UNDONE_BY_ID = Void.BY_VOTER | Void.BY_IMPORT | Void.BY_ID


@dataclass(frozen=True)
class VoidSummary:
    votes: int  # All that were named.
    changed: int  # Those that counted and no longer do, or with an undo the other way round.
    still_void: int  # After an undo, for another reason.
    erased_feedback: int
    retirements: list[dict[str, Any]]  # Those that no longer hold.


def void_votes(
    installation: Installation,
    chosen: Chosen,
    actor: str,
    *,
    undo: bool = False,
    erase: bool = False,
    report: Report = lambda _: None,
) -> VoidSummary:
    """`chosen` names one voter, import or vote. Repeating it is harmless, and finishes one that was killed."""
    why = _reason(chosen, undo, erase)
    add, remove = (0, (_UNDONE_BY_ID if why is Void.BY_ID else why).value) if undo else (why.value, 0)
    with turn(installation, ImportKind.CORRECTION, "`guanaco battles void`", actor, report) as (correction_id, writer):
        with installation.registry.read() as registry:
            states = registry.votes.states(chosen)
            stints = registry.competitors.stints({name for state in states for name in state[2:4]})
        if not states and not erase:
            raise RefusedError(_none_found(chosen))
        after = {void: (void | add) & ~remove for void in {state[1] for state in states}}
        _mark(writer, correction_id, states, after, report)
        turned = {old: -1 if new else 1 for old, new in after.items() if bool(old) != bool(new)}
        changes = ((a, b, score, at, turned[void]) for _, void, a, b, score, at in states if void in turned)
        for part in increase_by(changes, stints).parts(ROWS_A_TRANSACTION):
            with writer.write() as registry:
                registry.imports.keep_alive(correction_id)
                registry.battles.increase(part, correction_id)
        with writer.write() as registry:
            changed = abs(registry.imports.count(correction_id))
    report(f"{PROGRESS}rating")
    try:
        refit(installation)
        retirements = [] if undo else _reconsider(installation, states, stints, actor)
    except RefusedError as error:
        raise RefusedError(f"The votes are marked, but not rated anew. {error} Then repeat the command.") from None
    verdicts = _erase(installation, chosen.voter) if erase and chosen.voter else 0
    if not (states or verdicts):
        raise RefusedError(_none_found(chosen))
    still_void = sum(after[state[1]] != 0 for state in states) if undo else 0
    return VoidSummary(len(states), changed, still_void, verdicts, retirements)


def _mark(
    writer: Writer, correction_id: int, states: Collection[State], after: Mapping[int, int], report: Report
) -> None:
    """`after` says what each reason for being void becomes."""
    numbers = {old: [state[0] for state in states if state[1] == old] for old, new in after.items() if old != new}
    done, total = 0, sum(map(len, numbers.values()))
    for old, alike in numbers.items():
        for start in range(0, len(alike), ROWS_A_TRANSACTION):
            report(f"{PROGRESS}marking votes: {done:,} of {total:,}")
            some = alike[start : start + ROWS_A_TRANSACTION]
            with writer.write() as registry:
                registry.imports.keep_alive(correction_id)
                registry.battles.correct(some, correction_id, old, after[old])
            done += len(some)


def _reason(chosen: Chosen, undo: bool, erase: bool) -> Void:
    named = {Void.BY_VOTER: chosen.voter, Void.BY_IMPORT: chosen.import_id, Void.BY_ID: chosen.id}
    if len(given := [why for why, value in named.items() if value is not None]) != 1:
        raise RefusedError("Name exactly one of a voter, an import and a vote's id. `guanaco battles list` shows them.")
    if erase and (undo or chosen.voter is None):
        raise RefusedError("Only a voter can be erased, and that cannot be undone. Name a voter, and no undo.")
    if chosen.import_id == RUNNING:
        raise RefusedError(_none_found(chosen))
    return given[0]


def _none_found(chosen: Chosen) -> str:
    if chosen.id is not None:
        return f"No vote has the id {chosen.id}. `guanaco battles list` shows the ids."
    what = f"by the voter {chosen.voter}" if chosen.voter is not None else f"from import {chosen.import_id}"
    return f"There are no votes {what}. `guanaco battles list --summary` shows the voters and the imports."


def _erase(installation: Installation, voter: str) -> int:
    """Returns how many of the voter's verdicts in the feedback lost their text too."""
    writer, more = Writer(installation), True
    while more:
        with writer.write() as registry:
            more = registry.battles.erase(voter, ROWS_A_TRANSACTION) > 0
    with writer.write() as registry:
        verdicts = registry.feedback.erase(voter)
    installation.registry.drop_old_pages()
    return verdicts


def _reconsider(
    installation: Installation, voided: Collection[State], models: Collection[str], actor: str
) -> list[dict[str, Any]]:
    found = []
    losers = {b if score_a else a for _, _, a, b, score_a, _ in voided if score_a != 0.5}
    with installation.registry.write() as registry:
        decisions = registry.retirements.during(registry.competitors.stints(models))
        standings = registry.leaderboard.of(decisions)
        for name, (*_, last) in sorted(decisions.items()):
            one = standings.get(name)
            tally = (one.stint_wins, one.stint_losses, one.stint_ties) if one else (0, 0, 0)
            # Late wins can undo the evidence too, but then these votes are not the cause.
            is_the_cause = name in losers or sum(tally) < last.evidence.get("min_battles", math.inf)
            if is_the_cause and not still_holds(last.reason, last.evidence, *tally):
                stays = _take_back(registry, last, actor)
                status = registry.submissions.get(name).status
                found.append({"submission_id": name, "reason": last.reason, "status": status, "stays": stays})
    return found


def _take_back(registry: Transaction, decision: Decision, actor: str) -> bool:
    """False if it is too late."""
    submission = registry.submissions.get(decision.submission_id)
    last_change, why = registry.submissions.history(submission.id)[-1], "the votes that retired it were voided"
    in_grace = last_change.actor == ACTOR and (submission.teardown_at or 0) > registry.now
    leases = [one for one in registry.leases.unreleased() if one.submission_id == submission.id]
    untouched = not submission.teardown_error and not of_kind(leases, Kind.STEP, Purpose.TEARDOWN)
    if in_time := bool(in_grace and untouched and endpoint_of(leases, submission.id)):
        registry.submissions.change_status(submission, Status.DEPLOYED, actor, why)
    if stays := in_time or submission.status is Status.DEPLOYED:
        registry.retirements.withdraw(decision)
    mend = "It stays." if stays else f"`guanaco redeploy {submission.id}` brings it back."
    registry.logs.add(submission.id, f"Its retirement no longer holds: {why} by {actor}. {mend}")
    return stays

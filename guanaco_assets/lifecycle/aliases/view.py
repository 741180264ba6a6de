"""An alias as `guanaco alias list --json` prints it: its members, their feedback, its challengers and its history."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from guanaco_assets.arena.rules.promotion import p_value_needed
from guanaco_assets.arena.rules.split import approval, lead
from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.aliases.promotion import contests, counted, min_battles
from guanaco_assets.lifecycle.competition.gate import shortfalls_of, why_kept_out
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.reconcile.stage import stage_of
from guanaco_assets.lifecycle.setups import not_coherent
from guanaco_assets.registry.aliases import MOVES, Alias, Change, Members, State
from guanaco_assets.registry.feedback import Thumbs
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

View = dict[str, Any]


def read_aliases(installation: Installation, *, removed_too: bool = False) -> list[View]:
    with installation.registry.read() as registry:
        found = registry.aliases.every() if removed_too else registry.aliases.in_use()
        return [_view(installation, registry, alias) for alias in found]


def read_alias(installation: Installation, name: str) -> View:
    with installation.registry.read() as registry:
        return _view(installation, registry, registry.aliases.get(name))


def version_of(states: Sequence[str]) -> str:
    """Of an alias whose history has these states. It differs after every change, a cancelled move included."""
    return f"{len(states)}.{states.count(State.WAITING)}"


def _view(installation: Installation, registry: Transaction, alias: Alias) -> View:
    changes = registry.aliases.history(alias.name)
    moves = [one for one in changes if one.action in MOVES and one.state == State.DONE]
    feedback = {
        move.id: _feedback(registry, move, following.settled_at if following else None)
        for move, following in pairwise([*moves, None])
        if move
    }
    waiting = next((one for one in changes if one.state == State.WAITING), None)
    return {
        "name": alias.name,
        "members": _members(installation, registry, alias.members),
        "moving_to": waiting and _members(installation, registry, waiting.members),
        "feedback": feedback.get(alias.move_id or 0, []),
        "follows": alias.follows,
        "dry_run": alias.dry_run,
        "arena": alias.arena,
        "challengers": _challengers(registry, installation.settings, alias),
        "warnings": _warnings(registry, installation.settings, alias, waiting),
        "history": [_change(one, feedback.get(one.id)) for one in changes],
    }


def _members(installation: Installation, registry: Transaction, members: Members) -> list[View]:
    leases, probe = registry.leases.unreleased(), installation.settings.backend.answers_at_once
    return [
        {
            "submission_id": one.id,
            "share": members[one.id],
            "status": one.status.value,
            "stage": stage_of(installation, registry, one, leases, probe=probe),
            "in_arena": one.status is Status.DEPLOYED and not why_kept_out(registry, installation.settings, one),
        }
        for one in map(registry.submissions.get, members)
    ]


def _feedback(registry: Transaction, move: Change, until: float | None) -> list[View]:
    """Thumbs from before a move are from other days and other shares, so each move begins a new count."""
    thumbs = registry.feedback.by_member(move.alias, move.settled_at or 0, until)
    rows = []
    for member in sorted(move.members, key=move.members.__getitem__, reverse=True):
        up, down, users, approving = thumbs.get(member, Thumbs())
        counts = {"submission_id": member, "thumbs_up": up, "thumbs_down": down, "users": users}
        rows.append(counts | approval(users, approving))
    for row in rows:
        ahead = None if row is rows[0] else lead(row, rows[0])
        row.update(zip(("lead", "lead_low", "lead_high"), ahead or (None, None, None), strict=True))
    return rows


def _challengers(registry: Transaction, settings: Settings, alias: Alias) -> list[View]:
    for contest in contests(registry, settings) if alias.incumbent else ():
        if contest.alias.name == alias.name:
            challenges, tried = counted(registry, settings, contest)
            needed = {"p_value_needed": p_value_needed(tried), "battles_needed": min_battles(settings, alias)}
            return [{**one._asdict(), "battles": one.battles, "p_value": one.p_value, **needed} for one in challenges]
    return []


def _warnings(registry: Transaction, settings: Settings, alias: Alias, waiting: Change | None) -> list[str]:
    found, members = [], registry.submissions.among([*alias.members, *(waiting.members if waiting else ())])
    broken = not_coherent(registry, settings, [one.id for one in members])
    for one in members:
        if one.status not in (Status.PENDING, Status.DEPLOYED):
            found.append(f"{one.id} is {one.status}, and takes no chats. `guanaco redeploy {one.id}` brings it back.")
        elif missed := [short for short in shortfalls_of(registry, settings, one) if short.missed]:
            found.append(f"{one.id} misses GUANACO_REQUIRE, which asks for {'; '.join(map(str, missed))}.")
        if one.id in broken:
            found.append(f"{one.id} is not coherent. `guanaco show {one.id}` says why.")
        wants_votes = (waiting.arena if waiting else alias.arena) or (alias.follows == "votes" and alias.incumbent)
        if wants_votes and one.id in (waiting or alias).members and (why := why_kept_out(registry, settings, one)):
            found.append(f"The arena brings no votes on {one.id}, since {why}.")
    if alias.follows and len(alias.members) > 1:
        found.append("Nothing is promoted while the alias is split.")
    if (waiting or alias.follows) and not daemon_is_running(registry):
        found.append("No daemon is running, so the alias does not move until `guanaco up` is started.")
    return found


def _change(change: Change, feedback: list[View] | None) -> View:
    return {
        "timestamp": timestamp(change.settled_at or change.asked_at),
        **{
            name: getattr(change, name)
            for name in ("action", "state", "members", "arena", "actor", "reason", "failure")
        },
        "evidence": change.evidence,
        "feedback": feedback,
    }

"""Moves aliases. A move is stored at once, and takes effect when all of its new members can answer."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import being_worked_on, endpoint_of
from guanaco_assets.lifecycle.leases.failures import work_on
from guanaco_assets.lifecycle.leases.teardown import queue_again, running_endpoints
from guanaco_assets.lifecycle.names import id_meant
from guanaco_assets.redaction import printable
from guanaco_assets.registry.aliases import Action, Alias, Change, Members, State
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.status import Status

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")
_LIKE_AN_ID = re.compile(r".*_v\d+")
_PUT_BACK = ("status", "evaluate_only", "teardown_at")
Before = dict[str, dict[str, Any]]  # Those fields of each model that a move put into service.


@dataclass(frozen=True)
class Mover:
    """Changes aliases within one transaction. Repeating a change does nothing more, but for a rollback."""

    registry: Transaction
    actor: str
    running: Collection[str]  # The leases of the endpoints that were running just before the transaction.

    def set(
        self,
        name: str,
        weights: Mapping[str, float],
        reason: str,
        *,
        arena: bool = False,
        names_of: str | None = None,
        broken_among: Callable[[Collection[str]], set[str]] = lambda _: set(),
    ) -> None:
        members = shares_of(self.registry, weights, names_of)
        alias = self.registry.aliases.find(name) or self.registry.aliases.add(_new_name(self.registry, name))
        for broken in broken_among([one for one in members if one not in alias.members]):
            raise RefusedError(
                f"{broken} is not coherent, and `guanaco show {broken}` says why. To send it chats anyway, add --force."
            )
        if any(_alike(members, move.members) and arena == move.arena for move in self.registry.aliases.waiting(name)):
            return
        under_way = self._cancel_waiting(name, f"{self.actor} set the alias again", keeping=members)
        if _alike(members, alias.members) and arena == alias.arena:
            self._bring_up(name, members)
        else:
            self.move(alias, Action.SET, members, reason, under_way, rolls_back_to=alias.move_id, arena=arena)

    def roll_back(self, name: str, reason: str) -> None:
        """Undoes the latest move, even one that still waits. Each further rollback goes one further back."""
        aliases = self.registry.aliases
        alias, waiting = aliases.get(name), aliases.waiting(name)
        if any(move.action == Action.ROLLBACK for move in waiting):
            return
        if not waiting:
            earlier = self._before(alias)
            then = earlier.rolls_back_to
            self.move(alias, Action.ROLLBACK, earlier.members, reason, rolls_back_to=then, arena=earlier.arena)
        else:
            self._cancel_waiting(name, f"{self.actor} rolled it back")
        self.unfollow(name, "it was rolled back")

    def remove(self, name: str, reason: str) -> None:
        alias = self.registry.aliases.get(name)
        self._cancel_waiting(name, f"{self.actor} removed the alias")
        if alias.members:
            self.move(alias, Action.REMOVE, {}, reason, rolls_back_to=alias.move_id)
        self.unfollow(name, "it was removed")

    def follow(self, name: str, on: str, reason: str, *, dry_run: bool) -> None:
        alias = self.registry.aliases.get(name)
        if not (alias.members or self.registry.aliases.waiting(name)):
            raise RefusedError(f"{name} has no model to beat. Give it one with `guanaco alias set {name} ID`.")
        if (alias.follows, alias.dry_run) != (on, dry_run):
            self.registry.aliases.set_following(name, on, dry_run=dry_run)
            how = {"on": on, "dry_run": dry_run}
            self.registry.aliases.note(name, Action.FOLLOW, State.DONE, self.actor, reason, evidence=how)

    def unfollow(self, name: str, reason: str) -> None:
        if self.registry.aliases.get(name).follows:
            self.registry.aliases.set_following(name, None, dry_run=False)
            self.registry.aliases.note(name, Action.UNFOLLOW, State.DONE, self.actor, reason)

    def move(
        self,
        alias: Alias,
        action: Action,
        members: Members,
        reason: str,
        under_way: Before | None = None,
        **values: Any,
    ) -> None:
        """`under_way` is what a move that this one replaces has brought up already."""
        values["brought_up"] = self._bring_up(alias.name, members) | (under_way or {})
        note = self.registry.aliases.note
        self.settle(note(alias.name, action, State.WAITING, self.actor, reason, members=members, **values))

    def settle(self, move: Change) -> str | None:
        """Carries out a waiting move if it can be, and cancels it if it never will be. Says which, if either."""
        registry, before = self.registry, self.registry.aliases.get(move.alias).members
        # A member that stays is not waited for: it may be the very one whose share has to go down.
        joining = [registry.submissions.get(one) for one in move.members if one not in before]
        if lost := [one for one in joining if one.status not in (Status.PENDING, Status.DEPLOYED)]:
            why = f"{lost[0].id} is {lost[0].status}: {registry.submissions.reasons([lost[0].id])[lost[0].id]}"
            self._cancel(move, why)
            registry.alerts.raise_once(f"alias:{move.id}", line := f"The alias {move.alias} was not moved. {why}")
            return line
        can_answer = set(filter(self.can_answer, move.members))
        if any(one.id not in can_answer for one in joining) or (move.members and not can_answer):
            return None
        registry.aliases.carry_out(move)
        for one in joining:
            registry.logs.add(one.id, f"It now answers for the alias {move.alias}.")
        for left in before.keys() - move.members.keys():
            registry.logs.add(left, f"It no longer answers for the alias {move.alias}.")
        return f"The alias {move.alias} has moved to {', '.join(move.members)}."

    def can_answer(self, member: str) -> bool:
        submission = self.registry.submissions.get(member)
        endpoint = endpoint_of(self.registry.leases.unreleased(), member)
        served = not submission.needs_endpoint or (endpoint and endpoint.id in self.running)
        return submission.status is Status.DEPLOYED and bool(served)

    def _bring_up(self, name: str, members: Members) -> Before:
        registry, before = self.registry, {}
        in_a_run = being_worked_on(registry.leases.unreleased(), Purpose.FOREGROUND)  # It may yet tear them down.
        for submission in map(registry.submissions.get, members):
            if submission.id in in_a_run:
                raise RefusedError(f"`guanaco run` is at work on {submission.id}. Let it end, and then move {name}.")
            in_service = submission.status in (Status.PENDING, Status.DEPLOYED)
            if submission.evaluate_only or not in_service:
                before[submission.id] = {field: getattr(submission, field) for field in _PUT_BACK}
            if not in_service:
                queue_again(registry, submission, self.actor, self.running)
            elif submission.evaluate_only:
                registry.submissions.update(submission, evaluate_only=False, was_evaluate_only=True)
                registry.logs.add(submission.id, f"It is no longer evaluate-only, since the alias {name} needs it.")
        return before

    def _before(self, alias: Alias) -> Change:
        if not (earlier := next(iter(self.registry.aliases.earlier_moves(alias.name)), None)):
            raise RefusedError(
                f"{alias.name} had no model before, so there is nothing to roll back to. Move it with "
                f"`guanaco alias set`, or stop its promotions with `guanaco alias follow {alias.name} --stop`."
            )
        for deleted in filter(self.registry.submissions.was_deleted, earlier.members):
            raise RefusedError(
                f"{alias.name} cannot be rolled back, since {deleted}, which it had before, was deleted. "
                f"`guanaco alias list {alias.name}` shows its earlier models, and `guanaco alias set` moves it to one."
            )
        return earlier

    def _cancel_waiting(self, name: str, why: str, keeping: Collection[str] = ()) -> Before:
        """Returns what the move had brought up among `keeping`, which goes on being deployed."""
        kept: Before = {}
        for move in self.registry.aliases.waiting(name):
            kept |= {one: was for one, was in (move.brought_up or {}).items() if one in keeping}
            self._cancel(move, why, keeping)
        return kept

    def _cancel(self, move: Change, why: str, keeping: Collection[str] = ()) -> None:
        self.registry.aliases.cancel(move, why)
        needed, before = {*keeping, *self.registry.aliases.by_member()}, move.brought_up or {}
        for submission in self.registry.submissions.among(before.keys() - needed):
            self._put_back(submission, before[submission.id], f"the move of {move.alias} was cancelled")

    def _put_back(self, submission: Submission, was: Mapping[str, Any], why: str) -> None:
        registry = self.registry
        registry.submissions.update(submission, evaluate_only=was["evaluate_only"])
        if was["status"] in (Status.PENDING, Status.DEPLOYED):
            registry.logs.add(submission.id, f"It is evaluate-only again, since {why}.")
        elif submission.status in (Status.PENDING, Status.DEPLOYED):
            if submission.status is Status.PENDING:
                registry.leases.end(work_on(registry, submission.id), why)
            teardown_at = was["teardown_at"] or registry.now
            registry.submissions.change_status(submission, Status.INACTIVE, self.actor, why, teardown_at=teardown_at)


@contextmanager
def moving(installation: Installation, actor: str) -> Iterator[Mover]:
    running = running_endpoints(installation)
    with installation.registry.write() as registry:
        yield Mover(registry, actor, running)


def settle_moves(installation: Installation) -> list[str]:
    """Returns a line for each waiting move that took effect or was cancelled."""
    with installation.registry.read() as registry:
        if not registry.aliases.waiting():
            return []
    with moving(installation, "reaper") as mover:
        return [line for move in mover.registry.aliases.waiting() if (line := mover.settle(move))]


def _new_name(registry: Transaction, name: str) -> str:
    if not _NAME.fullmatch(name) or _LIKE_AN_ID.fullmatch(name):
        raise RefusedError(
            f"{printable(name)[:80]!r} cannot name an alias. Use up to 60 small letters, digits, dots, hyphens and "
            "underscores, as in production, with no ending like _v1. The alias's name comes before the models."
        )
    if registry.competitors.spellings([name]):
        raise RefusedError(f"{name} is a model's name. Give the alias another; its name comes before the models.")
    return name


def shares_of(registry: Transaction, weights: Mapping[str, float], developer_uid: str | None) -> Members:
    if not all(0 <= weight < 1e12 for weight in weights.values()) or not any(weights.values()):
        raise RefusedError("Give each model a weight of 0 or more, and at least one above 0, as in A=90 B=10.")
    if len(weights) == 1 and (weight := sum(weights.values())) not in (1, 100):
        raise RefusedError(
            f"A lone model gets all the chats, and not {weight:g}% of them. Leave its weight out or make it 100, "
            "or name the model that gets the rest, as in A=90 B=10."
        )
    total, shares = sum(weights.values()), {}
    for given, weight in weights.items():
        name = id_meant(registry, given, developer_uid, by_alias=False)
        if registry.aliases.find(name):
            raise RefusedError(f"{name} is an alias, and cannot be a member of one. Name its models.")
        if not registry.submissions.find(name) and name in registry.competitors.outside():
            raise RefusedError(
                f"{name} is an outside model, so nothing serves it. "
                "Give it a server with `guanaco register NAME --url URL --model MODEL`."
            )
        if registry.submissions.get(name).id in shares:
            raise RefusedError(f"{name} is named twice. Name each model once.")
        shares[name] = weight / total
    return {name: share for name, share in shares.items() if share}


def _alike(one: Members, other: Members) -> bool:
    return one.keys() == other.keys() and all(math.isclose(one[name], other[name]) for name in one)

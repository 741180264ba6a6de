"""Aliases: stable names for one model or a weighted split of several, with every change that was asked of each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.tables import alias_changes, aliases, submissions
from guanaco_assets.submission.status import Status
from guanaco_assets.validation import nearest

Members = dict[str, float]  # Each one's share of the chats, by id. The shares add up to 1.


class Action(StrEnum):
    SET = "set"
    ROLLBACK = "rollback"
    PROMOTE = "promote"
    FALL_BACK = "fall_back"
    REMOVE = "remove"
    FOLLOW = "follow"
    UNFOLLOW = "unfollow"


MOVES = (Action.SET, Action.ROLLBACK, Action.PROMOTE, Action.FALL_BACK, Action.REMOVE)


class State(StrEnum):
    WAITING = "waiting"  # For a new member to be deployed.
    DONE = "done"
    CANCELLED = "cancelled"
    DRY_RUN = "dry_run"


class UnknownAliasError(RefusedError):
    pass


@dataclass(frozen=True)
class Alias:
    name: str
    members: Members  # Empty while its first move waits, and once it is removed.
    move_id: int | None  # The change that gave it those members.
    follows: str | None  # `votes` or `judge`.
    dry_run: bool
    arena: bool  # Whether that change asked for them to be in the arena.

    @property
    def incumbent(self) -> str | None:
        """The model to beat, if the alias follows and is not split."""
        return next(iter(self.members)) if self.follows and len(self.members) == 1 else None


@dataclass(frozen=True)
class Change:
    id: int
    alias: str
    action: str
    state: str
    actor: str
    reason: str
    members: Members
    evidence: dict[str, Any] | None
    rolls_back_to: int | None  # The move whose members a rollback of this one brings back.
    failure: str | None  # Why it was cancelled.
    asked_at: float
    settled_at: float | None
    brought_up: dict[str, dict[str, Any]] | None  # What each model was before this move put it into service.
    arena: bool


_IS_WAITING = alias_changes.c.state == State.WAITING
_NAMED = aliases.select().where(aliases.c.name == sa.bindparam("name"))


class Aliases(Queries):
    def find(self, name: str) -> Alias | None:
        """One that was removed is found too, so that it can be rolled back."""
        row = self._connection.execute(_NAMED, {"name": printable(name)}).first()
        return Alias(*row) if row else None

    def get(self, name: str) -> Alias:
        if alias := self.find(name):
            return alias
        guess = nearest(name, (one.name for one in self.in_use()))
        raise UnknownAliasError(
            f"There is no alias {printable(name)[:80]}. {f'Did you mean {guess}? ' if guess else ''}"
            "`guanaco alias list` shows them, and `guanaco alias set NAME ID` makes one."
        )

    def every(self) -> list[Alias]:
        """By name, with those that were removed."""
        return [Alias(*row) for row in self._connection.execute(aliases.select().order_by(aliases.c.name))]

    def in_use(self) -> list[Alias]:
        awaited = {change.alias for change in self.waiting()}
        return [one for one in self.every() if one.members or one.name in awaited]

    def open_to_voters(self) -> dict[str, bool]:
        """For each model that answers for aliases, or is about to, whether all of them allow it in the arena."""
        every, found = {one.name: one for one in self.every()}, dict[str, bool]()
        coming = [replace(every[move.alias], members=move.members, arena=move.arena) for move in self.waiting()]
        for alias in [*every.values(), *coming]:
            for member in alias.members:
                found[member] = found.get(member, True) and (alias.arena or alias.follows == "votes")
        return found

    def by_member(self) -> dict[str, list[str]]:
        """For each model, the aliases that it answers for, or is about to."""
        found: dict[str, set[str]] = {}
        now = [(one.name, one.members) for one in self.in_use()]
        for name, members in [*now, *((change.alias, change.members) for change in self.waiting())]:
            for member in members:
                found.setdefault(member, set()).add(name)
        return {member: sorted(names) for member, names in found.items()}

    def incumbents(self, on: str) -> list[str]:
        """The models to beat, in `votes` or before the `judge`."""
        return sorted({one.incumbent for one in self.in_use() if one.follows == on and one.incumbent})

    def add(self, name: str) -> Alias:
        self._insert(aliases, name=name, members={}, dry_run=False)
        return self.get(name)

    def set_following(self, name: str, follows: str | None, *, dry_run: bool) -> None:
        self._update(aliases, aliases.c.name == name, follows=follows, dry_run=dry_run)

    def note(self, name: str, action: Action, state: State, actor: str, reason: str, **values: Any) -> Change:
        row = {"alias": name, "action": action, "state": state, "actor": actor, "reason": printable(reason)}
        times = {"asked_at": self._now, "settled_at": None if state is State.WAITING else self._now}
        added = alias_changes.insert().values({"members": {}, **row, **times, **values})
        return Change(*self._connection.execute(added.returning(*alias_changes.columns)).one())

    def carry_out(self, move: Change) -> None:
        self._settle(move, state=State.DONE)
        self._update(aliases, aliases.c.name == move.alias, members=move.members, move_id=move.id, arena=move.arena)

    def cancel(self, move: Change, why: str) -> None:
        self._settle(move, state=State.CANCELLED, failure=printable(why))

    def waiting(self, name: str | None = None) -> list[Change]:
        """An alias has one at most."""
        return self._changes(_IS_WAITING, *([] if name is None else [alias_changes.c.alias == name]))

    def history(self, name: str) -> list[Change]:
        """Oldest first."""
        return self._changes(alias_changes.c.alias == name)

    def earlier_moves(self, name: str) -> list[Change]:
        """The moves that rollbacks would bring back, one after the other."""
        changes, found = {one.id: one for one in self.history(name)}, []
        move = changes.get(self.get(name).move_id or 0)
        while move and (move := changes.get(move.rolls_back_to or 0)) and move.members:
            found.append(move)
        return found

    def former_members(self, name: str) -> list[str]:
        """In the order in which they stand in: as rollbacks would reach them, and last those that were rolled back.

        An alias that was removed and then set anew has none from before. A host that was rolled back is none, since
        the reason may have been to keep users' chats from it.
        """
        done = [one for one in self.history(name) if one.state == State.DONE and one.action in MOVES]
        anew = [one.id for before, one in pairwise(done) if not before.members and one.action == Action.SET]
        trusted = _members_of(self.earlier_moves(name))
        undone = _members_of(one for one in reversed(done) if one.id >= max(anew, default=0))
        hosted = sa.select(submissions.c.id).where(submissions.c.id.in_(undone), submissions.c.hosted.is_not(None))
        hosts, present = set(self._connection.execute(hosted).scalars()), self.get(name).members
        named = dict.fromkeys([*trusted, *(one for one in undone if one not in hosts)])
        return [member for member in named if member not in present]

    def being_restored(self) -> set[str]:
        """The pending models that chats are waiting for: members, and those that an alias is going back to."""
        going_back = [one for one in self.waiting() if one.action in (Action.ROLLBACK, Action.FALL_BACK)]
        splits = [one.members for one in self.every()] + [one.members for one in going_back]
        members = {member for split in splits for member in split}
        pending = submissions.c.id.in_(members) & (submissions.c.status == Status.PENDING)
        return set(self._connection.execute(sa.select(submissions.c.id).where(pending)).scalars())

    def ever_members(self, name: str | None = None) -> set[str]:
        """The models that have ever answered for this alias, or for any."""
        query = sa.select(alias_changes.c.members).where(alias_changes.c.state == State.DONE)
        query = query if name is None else query.where(alias_changes.c.alias == name)
        return {member for members in self._connection.execute(query).scalars() for member in members}

    def _settle(self, move: Change, **values: Any) -> None:
        self._update(alias_changes, alias_changes.c.id == move.id, settled_at=self._now, **values)

    def _changes(self, *conditions: Condition) -> list[Change]:
        query = alias_changes.select().where(*conditions).order_by(alias_changes.c.id)
        return [Change(*row) for row in self._connection.execute(query)]


def _members_of(moves: Iterable[Change]) -> list[str]:
    return [member for move in moves for member in sorted(move.members, key=lambda one: -move.members[one])]

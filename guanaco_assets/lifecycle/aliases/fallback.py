"""Moves an alias that has lost all its members back to its last one that worked."""

from collections.abc import Sequence

from guanaco_assets.lifecycle.aliases.moves import Mover, moving
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import being_worked_on
from guanaco_assets.registry.aliases import Action, Alias, State
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.status import RETIRED, Status


def fall_back(installation: Installation) -> list[str]:
    """Returns a line for each alias that it moved."""
    with installation.registry.read() as registry:
        if not _stranded(registry):
            return []
    with moving(installation, "reaper") as mover:
        return [line for alias in _stranded(mover.registry) if (line := rescue(mover, alias))]


def _stranded(registry: Transaction) -> list[Alias]:
    """A member that is restarting is waited for, and so is a move. The router asks former members meanwhile."""
    return [
        alias
        for alias in registry.aliases.in_use()
        if not registry.aliases.waiting(alias.name)
        and {Status.PENDING, Status.DEPLOYED}.isdisjoint(registry.competitors.statuses(alias.members).values())
    ]


def rescue(mover: Mover, alias: Alias, why: str = "") -> str | None:
    """Falls back, or alerts that it cannot. `why` is for members whose status does not show their failure."""
    registry, name = mover.registry, alias.name
    lost = registry.submissions.among(alias.members)
    ends = (f"{one.id} is {one.status}: {(one.failure_reason or 'it was stopped').rstrip('.')}." for one in lost)
    why = why or " ".join(ends)
    if not (former := _successor(mover, alias, lost)):
        registry.alerts.raise_once(
            f"stranded:{alias.move_id}:{sum(one.generation for one in lost)}",
            f"The alias {name} has no working member, and none to fall back to. {why} "
            f"Give it one with `guanaco alias set {name} ID`.",
        )
        return None
    line = f"The alias {name} has no working member, and falls back to {former}. {why}"
    if not mover.can_answer(former):
        line += f" It takes chats again once {former} is deployed."
    if alias.follows:
        line += f" It no longer follows the leaderboard; `guanaco alias follow {name}` starts that again."
    mover.move(alias, Action.FALL_BACK, {former: 1.0}, why, rolls_back_to=alias.move_id)
    registry.alerts.raise_once(f"fallback:{registry.aliases.history(name)[-1].id}", line)
    mover.unfollow(name, "it fell back")
    return line


def _successor(mover: Mover, alias: Alias, lost: Sequence[Submission]) -> str | None:
    """A former member that can answer now, or else one that is on its way, or else one to deploy again."""
    registry = mover.registry
    called_off = {
        member
        for change in registry.aliases.history(alias.name)
        if (change.action, change.state) == (Action.FALL_BACK, State.CANCELLED) and change.id > (alias.move_id or 0)
        for member in change.members
    }
    passed_over = called_off | being_worked_on(registry.leases.unreleased(), Purpose.FOREGROUND)
    names = [one for one in registry.aliases.former_members(alias.name) if one not in passed_over]
    statuses = registry.competitors.statuses(names)  # Deleted ones have none.
    running = [one for one in names if statuses.get(one) == Status.DEPLOYED and mover.can_answer(one)]
    coming = [one for one in names if statuses.get(one) in (Status.PENDING, Status.DEPLOYED)]
    # Hardware is taken anew only after a crash, and never for a model that was rolled back.
    crashed = any(one.failure_reason and not one.failure_reason.startswith("cancelled") for one in lost)
    trusted = {member for move in registry.aliases.earlier_moves(alias.name) for member in move.members}
    retired = [one for one in names if crashed and one in trusted and statuses.get(one) in RETIRED]
    return next(iter([*running, *coming, *retired]), None)

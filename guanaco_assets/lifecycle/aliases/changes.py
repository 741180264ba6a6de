"""Carries out an operator's request to change an alias."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.aliases.moves import moving
from guanaco_assets.lifecycle.aliases.view import View, read_alias, version_of
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import not_coherent
from guanaco_assets.submission.alias_requests import AliasRequest, FollowAlias, RemoveAlias, RollBackAlias, SetAlias


def change_alias(
    installation: Installation,
    name: str,
    request: AliasRequest,
    actor: str,
    *,
    from_afar: bool = False,
    seen: str | None = None,
) -> View:
    """From afar, a model's name finds only the actor's own. With `seen`, the alias must still have that version."""
    with moving(installation, actor) as mover:
        if seen is not None and seen != version_of([one.state for one in mover.registry.aliases.history(name)]):
            raise RefusedError(f"{name} had changed since you saw it, so nothing was done. Look again.")
        match request:
            case SetAlias():
                settings, whose = installation.settings, actor if from_afar else None
                checked = settings.require_coherent and not request.force
                mover.set(
                    name,
                    request.members,
                    request.reason,
                    arena=request.arena,
                    names_of=whose,
                    broken_among=lambda joining: not_coherent(mover.registry, settings, joining if checked else ()),
                )
            case RollBackAlias():
                mover.roll_back(name, request.reason)
            case RemoveAlias():
                mover.remove(name, request.reason)
            case FollowAlias(stop=True):
                mover.unfollow(name, request.reason)
            case FollowAlias(on="judge") if not installation.settings.battle_judge:
                raise RefusedError(NO_JUDGE)
            case FollowAlias():
                mover.follow(name, request.on, request.reason, dry_run=request.dry_run)
    return read_alias(installation, name)

"""Carries out an operator's request to change an alias."""

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.aliases.moves import moving, shares_of
from guanaco_assets.lifecycle.aliases.view import View, read_alias, version_of
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import not_coherent
from guanaco_assets.measurement.competitors import GREETING, HostedClient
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
    whose = actor if from_afar else None
    _require_hosts_to_answer(installation, name, request, whose)
    with moving(installation, actor) as mover:
        if seen is not None and seen != version_of([one.state for one in mover.registry.aliases.history(name)]):
            raise RefusedError(f"{name} had changed since you saw it, so nothing was done. Look again.")
        match request:
            case SetAlias():
                settings = installation.settings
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


def _require_hosts_to_answer(installation: Installation, name: str, request: AliasRequest, whose: str | None) -> None:
    """A hosted competitor stays `deployed` when its key has expired, so one that is to join is asked for a reply."""
    with installation.registry.read() as registry:
        alias = registry.aliases.find(name)
        if isinstance(request, SetAlias) and not request.force:
            coming = shares_of(registry, request.members, whose)
        elif isinstance(request, RollBackAlias) and alias and not registry.aliases.waiting(name):
            coming = next((move.members for move in registry.aliases.earlier_moves(name)), {})
        else:
            return
        joining = registry.submissions.among(coming.keys() - (alias.members if alias else {}).keys())
    for one in joining:
        try:
            if one.hosted:
                HostedClient(one.hosted).reply(GREETING, installation.settings.reply_timeout_seconds)
        except GuanacoError as error:
            raise RefusedError(
                f"{one.id} does not answer, so {name} was not moved. {error} "
                "To send it chats anyway, use `guanaco alias set` with --force."
            ) from None

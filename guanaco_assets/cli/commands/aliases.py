"""Commands that point an alias at models, move it back, and let the leaderboard move it."""

import time
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from guanaco_assets.cli.options import AsJson
from guanaco_assets.cli.platform import open_platform
from guanaco_assets.cli.platform.follow import POLL_SECONDS, follow_until_decided
from guanaco_assets.cli.platform.interface import AliasView, Platform
from guanaco_assets.cli.printing.aliases import show_aliases, show_outcome, show_warnings
from guanaco_assets.cli.printing.output import show_json
from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.submission.alias_requests import (
    AliasRequest,
    Evidence,
    FollowAlias,
    RemoveAlias,
    RollBackAlias,
    SetAlias,
)
from guanaco_assets.validation import problems

alias = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The alias, such as production.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the alias's history.")]
On = Annotated[Evidence, typer.Option(case_sensitive=False, help="People's votes, or the battle judge.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the move to its end. Status 1 if it is cancelled.")]


@alias.command("set")
def set_(
    name: Name,
    members: Annotated[list[str], typer.Argument(metavar="ID[=WEIGHT]...", help="One model, or a split: A=90 B=10.")],
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Add even an incoherent model or a failing host.")] = False,
    arena: Annotated[bool, typer.Option("--arena", help="Let anyone prompt the members in the arena.")] = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a model, or split its chats. It moves once the new models are deployed."""
    given = {"members": _weights(members), "reason": reason, "force": force, "arena": arena}
    _change(name, SetAlias, given, as_json, wait=wait)


@alias.command()
def rollback(name: Name, reason: Reason = "", wait: Wait = False, as_json: AsJson = False) -> None:
    """Undo the latest move, and stop following. Each further rollback goes one further back."""
    _change(name, RollBackAlias, {"reason": reason}, as_json, wait=wait)


@alias.command()
def follow(
    name: Name,
    on: On = "votes",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report each promotion, and move nothing.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop following.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Let the sensors move an alias to a model that beats its present one."""
    _change(name, FollowAlias, {"on": on, "dry_run": dry_run, "stop": stop, "reason": reason}, as_json)


@alias.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this one, with its history.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the aliases, with each member's feedback."""
    platform = open_platform()
    views = platform.aliases() if name is None else [platform.alias(name)]
    if as_json:
        show_json(views)
    else:
        show_aliases(views, with_history=name is not None)


@alias.command()
def remove(name: Name, reason: Reason = "", as_json: AsJson = False) -> None:
    """End an alias. Its models, keys and history stay, and a rollback brings it back."""
    _change(name, RemoveAlias, {"reason": reason}, as_json)


def _weights(members: list[str]) -> dict[str, float]:
    weights = {}
    for member in members:
        name, has_weight, weight = member.partition("=")
        if name in weights or (len(members) > 1 and not has_weight):
            raise typer.BadParameter("Name each model of a split once, with its weight: A=90 B=10.", param_hint=member)
        try:
            weights[name] = float(weight.removesuffix("%")) if has_weight else 1
        except ValueError:
            raise typer.BadParameter("A weight is a number, as in A=90 B=10.", param_hint=member) from None
    return weights


def _change(name: str, shape: type[AliasRequest], given: dict[str, Any], as_json: bool, wait: bool = False) -> None:
    try:
        request = shape.model_validate(given)
    except ValidationError as error:
        raise RefusedError(" ".join(problems(error, shape))) from None
    platform = open_platform()
    view = platform.change_alias(name, request)
    show_warnings(view)
    failure = None
    if wait and view["moving_to"]:
        view, failure = _moved(platform, view)
    (show_json if as_json else show_outcome)(view)
    if failure:
        raise GuanacoError(f"{name} was not moved: {failure}")


def _moved(platform: Platform[Any], view: AliasView) -> tuple[AliasView, str | None]:
    """The alias when its waiting move has ended, and why that was cancelled, if it was."""
    place = [one["state"] for one in view["history"]].index("waiting")
    for member in view["moving_to"]:
        follow_until_decided(platform, [name := member["submission_id"]], after=platform.progress(name).cursor)
    while (view := platform.alias(view["name"]))["history"][place]["state"] == "waiting":
        time.sleep(POLL_SECONDS)
    return view, view["history"][place]["failure"]

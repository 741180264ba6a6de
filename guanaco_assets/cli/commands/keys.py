"""Commands that make, list and revoke API keys."""

from typing import Annotated, Any

import typer

from guanaco_assets.cli.options import AsJson
from guanaco_assets.cli.platform.local import open_installation
from guanaco_assets.cli.printing.output import answer, out, say, show_json, table
from guanaco_assets.figures import timestamp
from guanaco_assets.registry.keys import Key

keys = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@keys.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The developer. Keys of one name own the same models.")],
    admin: Annotated[bool, typer.Option("--admin", help="May steer every model, and post battles.")] = False,
    alias: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For an app: may only chat through this alias, and post feedback."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key, and print it alone on stdout. It cannot be shown again."""
    if admin and alias is not None:
        raise typer.BadParameter("A key is an admin's or an alias's, not both.", param_hint="--alias")
    with open_installation().registry.write() as registry:
        limit = None if alias is None else registry.aliases.get(alias).name
        key, secret = registry.keys.create(name, is_admin=admin, alias=limit)
    if as_json:
        return show_json({**_fields(key), "key": secret})
    print(secret)
    holder = f"{name}'s chats with {alias}" if alias else f"{'the admin ' * admin}{name}"
    return say(f"That is key {key.id}, for {holder}. Keep it now: only its digest is stored.")


@keys.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with open_installation().registry.read() as registry:
        listed = [_fields(key) for key in registry.keys.all()]
    if as_json:
        show_json(listed)
    elif listed:
        rows = [[key["id"], key["name"], _role(key), key["created"], key["revoked"] or ""] for key in listed]
        out.print(table(["id", "name", "role", "created", "revoked"], rows))
    else:
        say("No keys. Make one with `guanaco keys create NAME`.")


@keys.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="ID|NAME|KEY", help="A name revokes all of that developer's keys.")],
    as_json: AsJson = False,
) -> None:
    """Revoke a key at once, and sign out the browsers that used it. Its models stay as they are."""
    with open_installation().registry.write() as registry:
        revoked = registry.keys.revoke(which)
    answer(as_json, list(map(_fields, revoked)), *(f"Key {key.id}, of {key.name}, is revoked." for key in revoked))


def _role(key: dict[str, Any]) -> str:
    return f"alias {key['alias']}" if key["alias"] else "admin" if key["admin"] else "developer"


def _fields(key: Key) -> dict[str, Any]:
    revoked = key.revoked_at and timestamp(key.revoked_at)
    return {
        "id": key.id,
        "name": key.name,
        "admin": key.is_admin,
        "alias": key.alias,
        "created": timestamp(key.created_at),
        "revoked": revoked,
    }

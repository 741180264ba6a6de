"""Aliases, for admins."""

from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.aliases.view import read_alias, read_aliases
from guanaco_assets.submission.alias_requests import AliasRequest, FollowAlias, RemoveAlias, RollBackAlias, SetAlias
from guanaco_assets.web.access import Developer, require_admin
from guanaco_assets.web.api.shapes import Alias, gives
from guanaco_assets.web.bodies import parse_json, read_bytes, takes, validated
from guanaco_assets.web.state import State

router = APIRouter(tags=["Aliases"])


@router.get("/aliases", responses=gives(list[Alias]))
def aliases(state: State, caller: Developer) -> list[dict[str, Any]]:
    """Every alias, with its members, their feedback and its history. Admins only."""
    require_admin(caller)
    return read_aliases(state.installation)


@router.get("/aliases/{name}", responses=gives(Alias))
def alias(name: str, state: State, caller: Developer) -> dict[str, Any]:
    """One alias, even if it was removed. Admins only."""
    require_admin(caller)
    return read_alias(state.installation, name)


def _add_change(shape: type[AliasRequest]) -> None:
    async def change(name: str, request: Request, state: State, caller: Developer) -> dict[str, Any]:
        require_admin(caller)
        asked = validated(parse_json(await read_bytes(request) or b"{}"), shape)
        return await run_in_threadpool(
            change_alias, state.installation, name, asked, caller.developer_uid, from_afar=True
        )

    description = f"{shape.__doc__} Admins only."
    router.post(
        f"/aliases/{{name}}/{shape.action}",
        name=shape.action,
        description=description,
        openapi_extra=takes(shape),
        responses=gives(Alias),
    )(change)


for _shape in (SetAlias, RollBackAlias, RemoveAlias, FollowAlias):
    _add_change(_shape)

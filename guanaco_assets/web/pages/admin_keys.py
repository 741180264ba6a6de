"""The admin's page of keys."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.web import faults
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Admin, Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()


@router.get("/admin/keys")
def show(state: State, visitor: Visiting, _: Admin) -> Response:
    return _page(state, visitor)


@router.post("/admin/keys")
def change(state: State, visitor: Visiting, _: Admin, form: Form) -> Response:
    try:
        with state.registry.write() as registry:
            done = _revoke(registry, visitor, form["revoke"]) if "revoke" in form else _create(registry, form)
    except faults.EXPECTED as error:
        return _page(state, visitor, faults.explain(error), form=form)
    return _page(state, visitor, **done)


def _create(registry: Transaction, form: Mapping[str, str]) -> dict[str, Any]:
    role, _, alias = form.get("role", "").partition(":")
    limit = registry.aliases.get(alias).name if role == "alias" else None
    name, is_admin, seen = form.get("name", "").strip(), role == "admin", form.get("seen", "")
    for key in registry.keys.all()[int(seen[:9]) :] if seen.isdecimal() else ():  # Those made since the form was shown.
        if (key.name, key.is_admin, key.alias, key.revoked_at) == (name, is_admin, limit, None):
            raise RefusedError(
                f"Key {key.id} was just made for {name}, so no second one was. If you did not get to see it, "
                "revoke it and make another."
            )
    return {"made": registry.keys.create(name, is_admin=is_admin, alias=limit)}


def _revoke(registry: Transaction, visitor: Visitor, key_id: str) -> dict[str, Any]:
    revoked = registry.keys.revoke(key_id)
    if visitor.key and visitor.key.id in [key.id for key in revoked]:
        raise RefusedError("This browser is signed in with that key. Sign in with another, and then revoke it.")
    return {"revoked": revoked}


def _page(state: ServerState, visitor: Visitor, fault: faults.Fault | None = None, **shown: Any) -> Response:
    with state.registry.read() as registry:
        keys, has_a_way_in = registry.keys.all(), registry.keys.an_admin_has_one()
        apps = {f"alias:{one.name}": f"an app, for {one.name}" for one in registry.aliases.in_use()}
    return page(
        "admin_keys.html",
        visitor,
        fault,
        keys=sorted(keys, key=lambda key: (key.revoked_at is not None, -key.created_at)),
        has_a_way_in=has_a_way_in,
        roles={"developer": "a developer", "admin": "an admin", **apps},
        **{"made": None, "revoked": [], "form": {}, **shown},
    )

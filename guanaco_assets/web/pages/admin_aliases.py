"""The admin's page of aliases."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.aliases.view import read_aliases, version_of
from guanaco_assets.submission.alias_requests import AliasRequest, FollowAlias, RemoveAlias, RollBackAlias, SetAlias
from guanaco_assets.submission.status import Status
from guanaco_assets.web import faults
from guanaco_assets.web.bodies import validated
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Admin, Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
_SUGGESTED = 100


@router.get("/admin/aliases")
def show(state: State, visitor: Visiting, _: Admin) -> Response:
    return _page(state, visitor)


@router.post("/admin/aliases")
def change(state: State, visitor: Visiting, admin: Admin, form: Form) -> Response:
    name = form.get("name", "").strip()
    try:
        changed = change_alias(state.installation, name, _request_in(form), admin.developer_uid, seen=form.get("seen"))
    except faults.EXPECTED as error:
        return _page(state, visitor, faults.explain(error), form=form)
    return _page(state, visitor, changed=changed)


def _request_in(form: Mapping[str, str]) -> AliasRequest:
    given: dict[str, Any] = {"reason": form.get("reason", "").strip()}
    match form.get("action"):
        case "set":
            return validated({**given, "members": _members_in(form), "force": "force" in form}, SetAlias, "The form")
        case "follow":
            return validated({**given, "on": form.get("on"), "dry_run": "dry_run" in form}, FollowAlias, "The form")
        case "unfollow":
            return validated({**given, "stop": True}, FollowAlias, "The form")
        case "rollback":
            return validated(given, RollBackAlias, "The form")
        case "remove":
            return validated(given, RemoveAlias, "The form")
    raise RefusedError("Press one of the form's buttons.")


def _members_in(form: Mapping[str, str]) -> dict[str, float]:
    numbers = (field.removeprefix("model-") for field in form if field.startswith("model-"))
    rows = [(model, form.get(f"share-{n}", "")) for n in numbers if (model := form[f"model-{n}"].strip())]
    if not rows:
        raise RefusedError("Name the model that is to answer.")
    members: dict[str, float] = {}
    for model, share in rows:
        if model in members:
            raise RefusedError(f"{model} is named twice. Name each model once.")
        try:
            members[model] = float(share.strip(" %")) if rows[1:] else 1
        except ValueError:
            raise RefusedError(f"Give {model} its share of the split, as a number like 90.") from None
    return members


def _page(state: ServerState, visitor: Visitor, fault: faults.Fault | None = None, **shown: Any) -> Response:
    with state.registry.read() as registry:
        suggested = registry.submissions.newest(_SUGGESTED, [Status.DEPLOYED, Status.INACTIVE, Status.TORNDOWN])
        live = registry.submissions.newest(_SUGGESTED, [Status.DEPLOYED])
    return page(
        "admin_aliases.html",
        visitor,
        fault,
        aliases=read_aliases(state.installation),
        version_of=lambda alias: version_of([one["state"] for one in alias["history"]]),
        suggested={one.id: one.spec.model_name for one in (*live, *suggested)},
        **{"form": {}, "changed": None, **shown},
    )

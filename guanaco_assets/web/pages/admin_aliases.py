"""The admin's page of aliases."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.aliases.changes import change_alias
from guanaco_assets.lifecycle.aliases.view import View, read_aliases, version_of
from guanaco_assets.submission.alias_requests import AliasRequest, FollowAlias, RemoveAlias, RollBackAlias, SetAlias
from guanaco_assets.submission.status import Status
from guanaco_assets.web import faults
from guanaco_assets.web.bodies import validated
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Admin, Form, Visiting, Visitor
from guanaco_assets.web.state import ServerState, State

router = APIRouter()
_SUGGESTED = 100
_ROUNDING = 1  # In percent: 33, 33 and 33 is a split.


@router.get("/admin/aliases")
def show(state: State, visitor: Visiting, _: Admin) -> Response:
    return _page(state, visitor)


@router.post("/admin/aliases")
def change(state: State, visitor: Visiting, admin: Admin, form: Form) -> Response:
    name = form.get("name", "").strip()
    try:
        request = _request_in(form)
        making = isinstance(request, SetAlias) and "seen" not in form
        seen = _version_while_unused(state, name) if making else form.get("seen")
        changed = change_alias(state.installation, name, request, admin.developer_uid, seen=seen)
    except faults.EXPECTED as error:
        return _page(state, visitor, faults.explain(error), form=form)
    return _page(state, visitor, changed=changed)


def _version_while_unused(state: ServerState, name: str) -> str:
    with state.registry.read() as registry:
        # Read first, so that an alias that is made in between has another version.
        version = version_of([one.state for one in registry.aliases.history(name)])
        if name in [one.name for one in registry.aliases.in_use()]:
            raise RefusedError(
                f"There is an alias {name} already, so nothing was done. "
                "Choose another name, or change its models under “Move it”."
            )
    return version


def _request_in(form: Mapping[str, str]) -> AliasRequest:
    given: dict[str, Any] = {"reason": form.get("reason", "").strip()}
    match form.get("action"):
        case "set":
            ticks = {name: name in form for name in ("force", "arena")}
            return validated({**given, **ticks, "members": _members_in(form)}, SetAlias, "The form")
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
            members[model] = float(share.strip(" %")) if rows[1:] or share.strip() else 100
        except ValueError:
            raise RefusedError(f"Give {model} its share of the split, as a number like 90.") from None
    total = sum(members.values())
    if not rows[1:] and total != 100:
        raise RefusedError(
            f"A lone model gets all the chats, and not {total:g}% of them. "
            "Name the model that gets the rest, or leave the share empty."
        )
    if abs(total - 100) > _ROUNDING:
        raise RefusedError(f"The shares add up to {total:g}%. Make them add up to 100%.")
    return members


def _listed(state: ServerState) -> list[View]:
    """Those in use, and then those that were removed. One whose first move was cancelled never was."""
    every = read_aliases(state.installation, removed_too=True)
    in_use = [one for one in every if one["members"] or one["moving_to"]]
    return in_use + [one for one in every if one not in in_use and _moves(one)]


def _moves(alias: View) -> list[View]:
    """Those that took effect, oldest first."""
    return [one for one in alias["history"] if one["feedback"] is not None]


def _ended_with_thumbs(alias: View) -> list[View]:
    return [move for move in _moves(alias)[:-1] if any(one["users"] for one in move["feedback"])]


def _page(state: ServerState, visitor: Visitor, fault: faults.Fault | None = None, **shown: Any) -> Response:
    with state.registry.read() as registry:
        suggested = registry.submissions.newest(_SUGGESTED, [Status.DEPLOYED, Status.INACTIVE, Status.TORNDOWN])
        live = registry.submissions.newest(_SUGGESTED, [Status.DEPLOYED])
    return page(
        "admin_aliases.html",
        visitor,
        fault,
        aliases=_listed(state),
        ended_with_thumbs=_ended_with_thumbs,
        each_members=lambda alias, field: {one["submission_id"]: one[field] for one in alias["members"]},
        version_of=lambda alias: version_of([one["state"] for one in alias["history"]]),
        suggested={one.id: one.spec.model_name for one in (*live, *suggested)},
        **{"form": {}, "changed": None, **shown},
    )

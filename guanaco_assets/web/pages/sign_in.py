"""Signing in, with a key or the admin's link, and out."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from guanaco_assets.registry.sessions import SESSION_SECONDS
from guanaco_assets.web.faults import Fault
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Form, Visiting, cookie_name
from guanaco_assets.web.state import State

router = APIRouter()
_OWN_PAGE = re.compile(r"(/[\w-]+)+", re.ASCII)


@router.get("/signin")
def show(visitor: Visiting, link: str = "", then: str = "") -> Response:
    """A link is used up only by the button, so that a chat program's preview of it does no harm."""
    return page("sign_in.html", visitor, link=link, then=then)


@router.post("/signin")
def sign_in(request: Request, state: State, visitor: Visiting, form: Form) -> Response:
    link, then = form.get("link", ""), form.get("then", "")
    with state.registry.write() as registry:
        key = registry.sessions.use_link(link) if link else registry.keys.find(form.get("key", "").strip())
        if key and key.alias:
            fault = Fault(403, f"That key is only for an app's chats with {key.alias}. Sign in with a developer's.")
            return page("sign_in.html", visitor, fault, link="", then=then)
        secret = registry.sessions.open(key) if key else None
    if not secret:
        message = (
            "That link was used or has expired. Sign in with a key." if link else "That key is unknown or was revoked."
        )
        return page("sign_in.html", visitor, Fault(401, message), link="", then=then)
    response = RedirectResponse(then if _OWN_PAGE.fullmatch(then) else "/submissions", 303)
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    response.set_cookie(cookie_name(request), secret, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/signout")
def sign_out(request: Request, state: State, _: Form) -> Response:
    if secret := request.cookies.get(cookie_name(request)):
        with state.registry.write() as registry:
            registry.sessions.close(secret)
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request))
    return response

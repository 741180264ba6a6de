"""Signing in, with a key or the admin's link, and out."""

import re

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from guanaco_assets.web import faults
from guanaco_assets.web.pages.rendering import page
from guanaco_assets.web.pages.visitors import Form, Visiting, cookie_name, open_session, set_cookie
from guanaco_assets.web.state import State

router = APIRouter()
_OWN_PAGE = re.compile(r"(/[\w.-]+)+(\?[\w=&%+.-]*)?", re.ASCII)


@router.get("/signin")
def show(visitor: Visiting, link: str = "", then: str = "") -> Response:
    """A link is used up only by the button, so that a chat program's preview of it does no harm."""
    return page("sign_in.html", visitor, holds_typing=True, link=link, then=then)


@router.post("/signin")
def sign_in(request: Request, state: State, visitor: Visiting, form: Form) -> Response:
    then = form.get("then", "")
    try:
        visitor = open_session(state, visitor.path, secret=form.get("key", ""), link=form.get("link", ""))
    except HTTPException as refusal:
        return page("sign_in.html", visitor, faults.explain(refusal), holds_typing=True, link="", then=then)
    response = RedirectResponse(then if _OWN_PAGE.fullmatch(then) else "/submissions", 303)
    set_cookie(request, response, visitor)
    return response


@router.post("/signout")
def sign_out(request: Request, state: State, visitor: Visiting, _: Form) -> Response:
    if visitor.session:
        with state.registry.write() as registry:
            registry.sessions.close(visitor.session)
    response = RedirectResponse("/", 303)
    response.delete_cookie(cookie_name(request))
    return response

"""Who is at the browser, and whether a form is really theirs."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request, Response

from guanaco_assets.registry.keys import SESSION_SECONDS, Key
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.web.bodies import read_form
from guanaco_assets.web.state import ServerState, State

_ANOTHERS_FORM = "That form is from another sign-in, or another site. Reload the page, and try again."


@dataclass(frozen=True)
class Visitor:
    path: str
    key: Key | None = None
    session: str = field(default="", repr=False)  # The cookie's secret.

    @property
    def who(self) -> Submitter | None:
        return self.key.submitter if self.key else None

    @property
    def author(self) -> str:
        """Whose drafts these are."""
        return self.key.name if self.key else ""

    @property
    def form_token(self) -> str:
        return hmac.new(self.session.encode(), b"form", hashlib.sha256).hexdigest() if self.key else ""

    def require_sign_in(self, then: str) -> Submitter:
        if self.who is None:
            raise HTTPException(303, "Sign in first.", {"Location": f"/signin?{urlencode({'then': then})}"})
        return self.who

    def was_given(self, form: Mapping[str, str]) -> bool:
        return not self.key or hmac.compare_digest(form.get("form_token", "").encode(), self.form_token.encode())

    def require_author_of(self, form: Mapping[str, str]) -> None:
        """Back can send an earlier person's form again. A sign-in that merely ran out still has its cookie."""
        lapsed = self.session and not self.key
        if not lapsed and form.get("author", self.author) != self.author:
            raise HTTPException(403, _ANOTHERS_FORM)


def cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, where each may be another installation."""
    _, _, port = request.headers.get("host", "").rpartition(":")
    return f"guanaco_session_{port}" if port.isascii() and port.isdecimal() else "guanaco_session"


def open_session(state: ServerState, path: str, *, secret: str = "", link: str = "") -> Visitor:
    """With a key's secret, or else the admin's link."""
    with state.registry.write() as registry:
        key = registry.sessions.use_link(link) if link else registry.keys.find(secret.strip())
        if key and not key.alias:
            return Visitor(path, key, registry.sessions.open(key))
    if key:
        raise HTTPException(403, f"That key is only for an app's chats with {key.alias}. Sign in with a developer's.")
    raise HTTPException(
        401, "That link was used or has expired. Sign in with a key." if link else "That key is unknown or was revoked."
    )


def set_cookie(request: Request, response: Response, visitor: Visitor) -> None:
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    # It outlasts the session, which tells a sign-in that ran out from a sign-out.
    name, seconds = cookie_name(request), 2 * SESSION_SECONDS
    response.set_cookie(name, visitor.session, seconds, secure=secure, httponly=True, samesite="lax")


def visitor_of(request: Request, state: State) -> Visitor:
    visitor = Visitor(request.url.path)
    if secret := request.cookies.get(cookie_name(request)):
        with state.registry.read() as registry:
            visitor = Visitor(visitor.path, registry.sessions.find(secret), secret)
    request.state.visitor = visitor  # For the error page.
    return visitor


Visiting = Annotated[Visitor, Depends(visitor_of)]


async def _form(request: Request, visitor: Visiting) -> dict[str, str]:
    if not visitor.was_given(form := await read_form(request)):
        raise HTTPException(403, _ANOTHERS_FORM)
    visitor.require_author_of(form)
    return form


Form = Annotated[dict[str, str], Depends(_form)]


def _admin(visitor: Visiting) -> Submitter:
    if not (who := visitor.require_sign_in(visitor.path)).is_admin:
        raise HTTPException(403, "This page is for admins. Sign out, and sign in with an admin's key.")
    return who


Admin = Annotated[Submitter, Depends(_admin)]

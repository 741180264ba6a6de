"""API keys, and the browsers' sessions and sign-in links that act as one and end with it.

A key's name is the developer that it stands for. Each secret is shown once, and stored only as a digest.
"""

import hashlib
import re
import secrets
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from guanaco_assets.errors import RefusedError
from guanaco_assets.redaction import printable
from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.registry.tables import keys, sessions

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
SESSION_SECONDS = 30 * 24 * 3600
LINK_SECONDS = 24 * 3600


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_hex(24)


def digest_of(secret: str) -> str:
    """A secret is 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    is_admin: bool
    created_at: float
    revoked_at: float | None
    alias: str | None

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.name, self.is_admin, self.alias)


_KEY_COLUMNS = sa.select(*(keys.c[field.name] for field in fields(Key)))
_IN_FORCE = keys.c.revoked_at.is_(None)
_WITH_THE_DIGEST = _KEY_COLUMNS.where(keys.c.digest == sa.bindparam("digest"), _IN_FORCE)


class Keys(Queries):
    def create(self, name: str, *, is_admin: bool, alias: str | None = None) -> tuple[Key, str]:
        """The secret is never known again."""
        if not _NAME.fullmatch(name):
            raise RefusedError(
                f"{printable(name)[:80]!r} cannot name a developer. "
                "Use up to 64 letters, digits and . _ - + @, such as a login or an e-mail address."
            )
        secret = new_secret("gk_")
        return self._add(name, is_admin, digest_of(secret), alias), secret

    def create_for_link(self, name: str) -> Key:
        """An admin's key with no secret, which only a sign-in link can use."""
        earlier = self._all(keys.c.digest.is_(None), keys.c.name == name, _IN_FORCE)
        return earlier[0] if earlier else self._add(name, True, None)

    def find(self, secret: str) -> Key | None:
        row = self._connection.execute(_WITH_THE_DIGEST, {"digest": digest_of(secret)}).first()
        return Key(*row) if row else None

    def all(self) -> list[Key]:
        return self._all()

    def made_a_link(self) -> bool:
        return bool(self._all(keys.c.digest.is_(None)))

    def an_admin_has_one(self) -> bool:
        return bool(self._all(keys.c.digest.is_not(None), keys.c.is_admin, _IN_FORCE))

    def revoke(self, which: str) -> list[Key]:
        """By its id, by its secret, or all of one name."""
        named = (
            (keys.c.id == printable(which)) | (keys.c.name == printable(which)) | (keys.c.digest == digest_of(which))
        )
        self._update(keys, named, _IN_FORCE, revoked_at=self._now)
        if revoked := self._all(named):
            return revoked
        raise RefusedError("No key has that id or name. `guanaco keys list` shows them.")

    def _add(self, name: str, is_admin: bool, digest: str | None, alias: str | None = None) -> Key:
        key = Key(secrets.token_hex(6), name, is_admin, self._now, None, alias)
        self._insert(keys, **vars(key), digest=digest)
        return key

    def _all(self, *conditions: sa.ColumnElement[Any]) -> list[Key]:
        query = _KEY_COLUMNS.where(*conditions).order_by(keys.c.created_at)
        return [Key(*row) for row in self._connection.execute(query)]


class Sessions(Queries):
    def open(self, key: Key) -> str:
        return self._add(key, SESSION_SECONDS, is_link=False)

    def find(self, secret: str) -> Key | None:
        return self._key(sessions.c.digest == digest_of(secret), ~sessions.c.is_link)

    def close(self, secret: str) -> None:
        self._delete(sessions, sessions.c.digest == digest_of(secret))

    def new_link(self, key: Key) -> str:
        """An earlier link, which may lie in a log, stops working."""
        self._delete(sessions, sessions.c.is_link)
        return self._add(key, LINK_SECONDS, is_link=True)

    def use_link(self, secret: str) -> Key | None:
        if key := self._key(sessions.c.digest == digest_of(secret), sessions.c.is_link):
            self.close(secret)
        return key

    def an_admin_has_one(self) -> bool:
        return self._key(keys.c.is_admin, ~sessions.c.is_link) is not None

    def _add(self, key: Key, seconds: float, *, is_link: bool) -> str:
        self._delete(sessions, sessions.c.expires_at <= self._now)
        secret = new_secret()
        self._insert(sessions, digest=digest_of(secret), key_id=key.id, is_link=is_link, expires_at=self._now + seconds)
        return secret

    def _key(self, *conditions: sa.ColumnElement[Any]) -> Key | None:
        query = _KEY_COLUMNS.join(sessions).where(_IN_FORCE, sessions.c.expires_at > self._now, *conditions)
        row = self._connection.execute(query.limit(1)).first()
        return Key(*row) if row else None

"""Browsers that signed in, and the single-use links that let one. Each acts as a key, and ends with it."""

from typing import Any

import sqlalchemy as sa

from guanaco_assets.registry.keys import IN_FORCE, KEY_COLUMNS, Key, digest_of, new_secret
from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import keys, sessions

SESSION_SECONDS = 30 * 24 * 3600
LINK_SECONDS = 24 * 3600


class Sessions(Queries):
    def open(self, key: Key) -> str:
        return self._add(key, SESSION_SECONDS, is_link=False)

    def find(self, secret: str) -> Key | None:
        return self._key(sessions.c.digest == digest_of(secret), ~sessions.c.is_link)

    def close(self, secret: str) -> None:
        self._connection.execute(sessions.delete().where(sessions.c.digest == digest_of(secret)))

    def new_link(self, key: Key) -> str:
        """An earlier link, which may lie in a log, stops working."""
        self._connection.execute(sessions.delete().where(sessions.c.is_link))
        return self._add(key, LINK_SECONDS, is_link=True)

    def use_link(self, secret: str) -> Key | None:
        if key := self._key(sessions.c.digest == digest_of(secret), sessions.c.is_link):
            self.close(secret)
        return key

    def an_admin_has_one(self) -> bool:
        return self._key(keys.c.is_admin, ~sessions.c.is_link) is not None

    def _add(self, key: Key, seconds: float, *, is_link: bool) -> str:
        self._connection.execute(sessions.delete().where(sessions.c.expires_at <= self._now))
        secret = new_secret()
        row = {"digest": digest_of(secret), "key_id": key.id, "is_link": is_link, "expires_at": self._now + seconds}
        self._connection.execute(sessions.insert().values(row))
        return secret

    def _key(self, *conditions: sa.ColumnElement[Any]) -> Key | None:
        query = KEY_COLUMNS.join(sessions).where(IN_FORCE, sessions.c.expires_at > self._now, *conditions)
        row = self._connection.execute(query.limit(1)).first()
        return Key(*row) if row else None

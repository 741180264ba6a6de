"""The arena's tickets. Each stands for two replies that a voter has seen, and is good for one vote."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from guanaco_assets.registry.keys import digest_of, new_secret
from guanaco_assets.registry.queries import KEYS, Queries, look_up
from guanaco_assets.registry.tables import deleted_submissions, tickets

TICKET_SECONDS = 3600
# A model may be deleted after its reply, while its opponent is still writing.
_OF_A_DELETED_MODEL = sa.exists().where(deleted_submissions.c.id.in_([tickets.c.model_a, tickets.c.model_b]))
_TAKE = tickets.delete().where(tickets.c.digest.in_(KEYS), ~_OF_A_DELETED_MODEL).returning(*tickets.columns)


class Ticket(NamedTuple):
    model_a: str
    model_b: str
    issued_at: float
    text: str | None


class Tickets(Queries):
    def issue(self, model_a: str, model_b: str, text: str | None = None) -> str:
        self._delete(tickets, tickets.c.issued_at <= self._now - TICKET_SECONDS)
        secret = new_secret()
        self._insert(
            tickets, digest=digest_of(secret), model_a=model_a, model_b=model_b, issued_at=self._now, text=text
        )
        return secret

    def take(self, secrets: Iterable[str]) -> dict[str, Ticket]:
        """Uses them up. One that is unknown, used or expired is left out."""
        by_digest = {digest_of(secret): secret for secret in secrets}
        found = {by_digest[digest]: Ticket(*rest) for digest, *rest in look_up(self._connection, _TAKE, by_digest)}
        return {secret: one for secret, one in found.items() if self._now - one.issued_at < TICKET_SECONDS}

"""Alerts wait here, committed with their cause, until the webhook has taken them."""

import sqlalchemy as sa

from guanaco_assets.redaction import redact
from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import alerts


class Alerts(Queries):
    def raise_once(self, key: str, text: str) -> None:
        if not self._exists(alerts.c.key == key):
            self._insert(alerts, key=key, text=redact(text), at=self._now)

    def unsent(self, limit: int) -> dict[str, str]:
        query = alerts.select().where(alerts.c.sent_at.is_(None)).order_by(alerts.c.at).limit(limit)
        return {row.key: row.text for row in self._connection.execute(query)}

    def oldest_unsent_at(self) -> float:
        query = sa.select(sa.func.min(alerts.c.at)).where(alerts.c.sent_at.is_(None))
        return self._connection.execute(query).scalar() or self._now

    def mark_sent(self, keys: list[str]) -> None:
        self._update(alerts, alerts.c.key.in_(keys), sent_at=self._now)

"""Named times, such as the daemon's last tick."""

from enum import StrEnum

import sqlalchemy as sa

from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import moments


class Moment(StrEnum):
    LAST_TICK = "last_tick"
    ONE_VOTER = "one_voter"  # Since when all visitors have counted as one voter, or 0.
    DAEMON_STOPPED = "daemon_stopped"
    REAPER_WAITS_UNTIL = "reaper_waits_until"
    HISTORY_TRIMMED = "history_trimmed"
    NEXT_POST = "next_post"  # Of alerts to the webhook.
    NEXT_MARKING = "next_marking"  # Of this home's weights in the store.
    HEALTH_CHECKED = "health_checked"


class Moments(Queries):
    def get(self, name: Moment) -> float:
        """0 if it never happened."""
        return self._connection.execute(sa.select(moments.c.at).where(moments.c.name == name)).scalar() or 0

    def set(self, name: Moment, at: float) -> None:
        self._replace(moments, name=name, at=at)

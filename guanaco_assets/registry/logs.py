"""One log for each submission. It only grows, and holds no secrets."""

from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from guanaco_assets.redaction import redact
from guanaco_assets.registry.queries import Queries
from guanaco_assets.registry.tables import log_entries, submissions

Level = Literal["INFO", "WARNING", "ERROR"]


@dataclass(frozen=True)
class LogEntry:
    id: int
    level: Level
    entry: str
    at: float


class Logs(Queries):
    def add(self, submission_id: str, entry: str, level: Level = "INFO") -> str:
        """Returns the entry as stored."""
        token = sa.select(submissions.c.hf_token).where(submissions.c.id == submission_id)
        entry = redact(entry, self._connection.execute(token).scalar())
        self._insert(log_entries, submission_id=submission_id, level=level, entry=entry, at=self._now)
        return entry

    def tells_of_a_fault(self, submission_id: str, since: float) -> bool:
        recent = (log_entries.c.submission_id == submission_id) & (log_entries.c.at >= since)
        return self._exists(recent, log_entries.c.level != "INFO")

    def of(self, submission_id: str, after: int = 0) -> list[LogEntry]:
        query = log_entries.select().where(log_entries.c.submission_id == submission_id, log_entries.c.id > after)
        rows = self._connection.execute(query.order_by(log_entries.c.id))
        return [LogEntry(row.id, row.level, row.entry, row.at) for row in rows]

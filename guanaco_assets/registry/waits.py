"""The steps that wait for a service to come back. A wait lapses when its submission's status changes."""

from dataclasses import dataclass

import sqlalchemy as sa

from guanaco_assets.outages import LONGEST_PAUSE_SECONDS, Service
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.tables import submissions, waits


@dataclass(frozen=True)
class Wait:
    submission_id: str
    purpose: str
    generation: int
    service: Service
    since: float
    retry_at: float
    holds_all: bool  # Until `retry_at`, the same step of other submissions is not tried either.


class Waits(Queries):
    def current(self) -> list[Wait]:
        """Oldest first."""
        query = waits.select().select_from(waits.join(submissions))
        query = query.where(waits.c.generation == submissions.c.generation, waits.c.since >= submissions.c.changed_at)
        rows = self._connection.execute(query.order_by(waits.c.since))
        return [Wait(**{**row._asdict(), "service": Service[row.service]}) for row in rows]

    def recent(self) -> list[Wait]:
        """Those that still tell of an outage. One whose try is long overdue now waits for something else."""
        return [one for one in self.current() if one.retry_at > self._now - LONGEST_PAUSE_SECONDS]

    def of(self, submission_id: str, purpose: str) -> Wait | None:
        return next(
            (one for one in self.current() if (one.submission_id, one.purpose) == (submission_id, purpose)), None
        )

    def put(self, wait: Wait) -> None:
        self._replace(waits, **vars(wait) | {"service": wait.service.name})

    def drop(self, submission_id: str, purpose: str) -> None:
        self._delete(waits, _of(submission_id, purpose))

    def succeed(self, submission_id: str, purpose: str) -> None:
        """The step is done, so the service that it waited for is back, and whatever else waits for it is due now."""
        if service := self._connection.execute(sa.select(waits.c.service).where(_of(submission_id, purpose))).scalar():
            over = _of(submission_id, purpose) if service == Service.HOSTED.name else waits.c.service == service
            self._delete(waits, over)


def _of(submission_id: str, purpose: str) -> Condition:
    return (waits.c.submission_id == submission_id) & (waits.c.purpose == purpose)

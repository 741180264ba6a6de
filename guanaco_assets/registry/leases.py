"""Leases: who is working on what, and who holds hardware.

A lease is asked for, granted, ended and released. Once it has ended its owner can write nothing; once
what it paid for is confirmed gone it is released, and only then is its place free.
"""

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from guanaco_assets.errors import LeaseLostError
from guanaco_assets.registry.queries import Condition, Queries
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.registry.tables import leases, submissions

DONE = "done"
EXPIRED = "its lease expired"


class Kind(StrEnum):
    HOLDER = "holder"  # A process that sends heartbeats. Its other leases end with this one.
    STEP = "step"  # The sole right to do one thing to one submission.
    TASK = "task"  # A temporary place.
    ENDPOINT = "endpoint"  # A live place. Durable once it has no holder.


class Purpose(StrEnum):
    """What a lease is for. The step of an evaluation has the evaluation's kind instead, which may be any name."""

    RUN = "run"
    FOREGROUND = "foreground"
    DEPLOY = "deploy"
    QUANTIZE = "quantize"
    LIVE = "live"
    STRESS = "stress"
    PROFILE = "profile"
    SCORE = "score"
    JUDGE = "judge"
    EVALUATE = "evaluate"
    LOAN = "loan"
    TEARDOWN = "teardown"


@dataclass(frozen=True)
class Lease:
    id: str
    kind: Kind
    purpose: str
    holder_id: str | None = None
    run_id: str | None = None
    submission_id: str | None = None
    generation: int | None = None
    attempt: int = 1
    priority: int = 0
    exclusive: bool = False
    weights_key: str | None = None
    needs_sweep: bool = False  # It may have left part of an upload in the weights store.
    hardware: dict[str, Any] | None = None
    note: str | None = None
    url: str | None = None
    timeouts: int = 0
    unhealthy_since: float | None = None
    requested_at: float = 0
    granted_at: float | None = None
    expires_at: float | None = None
    ended_at: float | None = None
    end_reason: str | None = None
    released_at: float | None = None

    @property
    def in_force(self) -> bool:
        return self.ended_at is None

    @property
    def conditions(self) -> dict[str, Any]:
        """What its worker runs on, and with what engine."""
        return {key: value for key, value in (self.hardware or {}).items() if key not in ("placed_at", "site")}


class HardwareUse(NamedTuple):
    developer_uid: str
    submission_id: str
    purpose: str
    hardware: dict[str, Any]
    seconds: float


class Leases(Queries):
    def add(self, kind: Kind, purpose: str, submission: Submission | None = None, **values: Any) -> Lease:
        """A task starts in line for its place; any other lease is granted at once."""
        if submission:
            values.update(submission_id=submission.id, generation=submission.generation)
        role = "profiler" if (kind, purpose) == (Kind.TASK, Purpose.PROFILE) else purpose
        name = "-".join([*([submission.service_name] if submission else []), role, secrets.token_hex(6)])
        granted_at = None if kind is Kind.TASK else self._now
        lease = Lease(name, kind, purpose, requested_at=self._now, granted_at=granted_at, **values)
        self._insert(leases, **vars(lease))
        return lease

    def get(self, lease_id: str) -> Lease:
        [lease] = self._all(leases.c.id == lease_id)
        return lease

    def require(self, lease: Lease) -> None:
        current = next(iter(self._all(leases.c.id == lease.id)), None)
        if current is None:
            raise LeaseLostError("This work was stopped, and its lease has since been deleted.")
        if not current.in_force:
            raise LeaseLostError(f"This work was stopped: {current.end_reason}.")

    def unreleased(self) -> list[Lease]:
        return self._all(leases.c.released_at.is_(None))

    def unswept(self) -> list[Lease]:
        return self._all((leases.c.needs_sweep == sa.true()) & leases.c.released_at.is_not(None))

    def mark_swept(self, lease: Lease) -> None:
        self._update(leases, leases.c.id == lease.id, needs_sweep=False)

    def has_all(self, lease_ids: Collection[str]) -> bool:
        return self._count(leases, leases.c.id.in_(lease_ids)) == len(lease_ids)

    def of_runs(self, run_ids: Collection[str]) -> list[Lease]:
        return self._all(leases.c.run_id.in_(run_ids))

    def step_of(self, holder: Lease, submission_id: str, purpose: str) -> Lease | None:
        """The step that the holder claimed and has not finished. Someone else may have ended it."""
        claimed = (leases.c.submission_id == submission_id) & (leases.c.holder_id == holder.id)
        steps = self._all(claimed & (leases.c.kind == Kind.STEP) & (leases.c.purpose == purpose))
        return next((step for step in steps if step.end_reason != DONE), None)

    def held_by(self, holder: Lease) -> list[Lease]:
        return self._all(leases.c.released_at.is_(None) & (leases.c.holder_id == holder.id))

    def times_expired(self, submission: Submission, purpose: str) -> int:
        return self._count(
            leases,
            leases.c.submission_id == submission.id,
            leases.c.generation == submission.generation,
            leases.c.kind == Kind.STEP,
            leases.c.purpose == purpose,
            leases.c.end_reason == EXPIRED,
        )

    def update(self, lease: Lease, **values: Any) -> bool:
        """False if the lease has ended."""
        return self._update(leases, leases.c.id == lease.id, leases.c.ended_at.is_(None), **values) == 1

    def place(self, lease: Lease, hardware: Mapping[str, Any]) -> None:
        """Notes what the worker runs on. It is paid for from the first time that it had a machine."""
        known = self.get(lease.id).hardware or {}
        self.update(lease, hardware={**known, **hardware, "placed_at": known.get("placed_at") or self._now})

    def end(self, ending: Iterable[Lease], reason: str) -> None:
        for lease in ending:
            # A step has nothing to clear away.
            released_at = self._now if lease.kind is Kind.STEP else None
            self.update(lease, ended_at=self._now, end_reason=reason, released_at=released_at)

    def release(self, lease: Lease) -> None:
        unreleased = leases.c.ended_at.is_not(None) & leases.c.released_at.is_(None)
        self._update(leases, leases.c.id == lease.id, unreleased, released_at=self._now)

    def release_all(self, at: float, reason: str) -> None:
        """For a registry that has left its workers behind. Their hardware counts until `at`."""
        self._update(leases, leases.c.ended_at.is_(None), ended_at=at, end_reason=reason)
        self._update(leases, leases.c.released_at.is_(None), released_at=at)

    def spent(self, before: float, limit: int) -> list[str]:
        """The ids of leases that were released before then, and that nothing reads any more."""
        holders = leases.alias()
        query = sa.select(leases.c.id).where(
            leases.c.released_at < before,
            leases.c.hardware.is_(None) | leases.c.granted_at.is_(None),  # `hardware_use` reads the others.
            leases.c.needs_sweep == sa.false(),
            (leases.c.kind != Kind.STEP) | (leases.c.end_reason != EXPIRED),  # `times_expired` counts those.
            # By an ended step, a holder that is still at work learns that it has lost it.
            ~sa.exists().where(holders.c.id == leases.c.holder_id, holders.c.released_at.is_(None)),
        )
        return list(self._connection.execute(query.limit(limit)).scalars())

    def forget(self, lease_ids: Collection[str]) -> None:
        self._delete(leases, leases.c.id.in_(lease_ids))

    def hardware_use(self, since: float) -> list[HardwareUse]:
        until = sa.func.coalesce(leases.c.released_at, self._now)
        query = (
            sa.select(
                submissions.c.developer_uid,
                submissions.c.id,
                leases.c.purpose,
                leases.c.hardware,
                leases.c.granted_at,
                until,
            )
            .join_from(leases, submissions)
            .where(leases.c.hardware.is_not(None), leases.c.granted_at.is_not(None), until > since)
        )
        return [
            HardwareUse(developer, submission_id, purpose, hardware, end - max(start, since))
            for developer, submission_id, purpose, hardware, granted_at, end in self._connection.execute(query)
            if (start := hardware.get("placed_at", granted_at)) is not None
        ]

    def _all(self, condition: Condition) -> list[Lease]:
        rows = self._connection.execute(leases.select().where(condition).order_by(leases.c.requested_at, leases.c.id))
        return [Lease(**{**row._asdict(), "kind": Kind(row.kind)}) for row in rows]

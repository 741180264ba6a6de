"""Claims the sole right to do one thing to one submission, so that two runs never do the same work."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from enum import StrEnum

from guanaco_assets.errors import BusyError, GuanacoError, SkippedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority, of_kind
from guanaco_assets.lifecycle.leases.failures import record_failure
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.measurement.background import PROGRESS
from guanaco_assets.redaction import redact
from guanaco_assets.registry.leases import DONE, Kind, Lease, Purpose
from guanaco_assets.registry.logs import Level
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.serving.backend import Pipe


class Sampling(StrEnum):
    """What an attempt does about a model's sample of replies."""

    IN_TIME = "in time"  # Draws one if there is none: all of a conversations file, or the built-in set in its budget.
    WHOLE = "whole"  # Lifts the time budget of the built-in set.
    AGAIN = "again"  # Asks a host anew, and replaces the sample.


@dataclass
class Attempt:
    """One try at one asset or op. If it fails, the failure is filed under the step that it claimed."""

    holder: Holder
    priority: int = Priority.BACKFILL
    foreground_id: str | None = None  # The lease of the `guanaco run` that it works for.
    hardware: str | None = None  # What to measure latency on, if not the hardware of live endpoints.
    opponents: tuple[str, ...] = ()  # Whom to meet in judged battles, if not the usual ones.
    sampling: Sampling = Sampling.IN_TIME
    echo: Callable[[str], None] = lambda _: None  # Gets a copy of each line of the submission's log.
    open_pipe: Callable[[], AbstractContextManager[Pipe | None]] = nullcontext
    step: "Step | None" = field(default=None, init=False)

    @property
    def installation(self) -> Installation:
        return self.holder.installation

    def submission(self, submission_id: str) -> Submission:
        with self.installation.registry.read() as registry:
            return registry.submissions.get(submission_id)

    def claim(self, submission: Submission, purpose: str) -> "Step":
        """The holder keeps a step until it is finished, through retries and from one asset to the next."""
        with self.installation.registry.write(under=self.holder.lease) as registry:
            return self.claim_within(registry, submission, purpose)

    def claim_within(self, registry: Transaction, seen: Submission, purpose: str) -> "Step":
        lease = registry.leases.step_of(self.holder.lease, seen.id, purpose) or self._new_lease(registry, seen, purpose)
        registry.leases.require(lease)
        self.step = Step(self, lease, seen)
        return self.step

    def skip(self) -> None:
        """Gives up its step, leaving the work due."""
        if self.step:
            with self.installation.registry.write() as registry:
                registry.leases.end([self.step.lease], DONE)
            self.step = None

    def fail(self, reason: str, *, final: bool) -> None:
        if not (step := self.step):
            return
        if final and step.lease.purpose == Purpose.DEPLOY:
            with suppress(GuanacoError):
                self.holder.free_hardware("the deployment failed")
        with step.write() as registry:
            record_failure(registry, step.settings, step.lease, self.holder.actor, reason, final=final)
        if final:
            self.skip()

    def _new_lease(self, registry: Transaction, seen: Submission, purpose: str) -> Lease:
        submission = registry.submissions.get(seen.id)
        if (submission.status, submission.generation) != (seen.status, seen.generation):
            raise SkippedError(f"{seen.id} has just become {submission.status}.")
        shared = purpose in (Purpose.TEARDOWN, Purpose.LOAN)
        rivals = [Purpose.TEARDOWN] if shared else [purpose, Purpose.TEARDOWN, Purpose.FOREGROUND]
        for other in of_kind(registry.leases.unreleased(), Kind.STEP, *rivals):
            if other.submission_id == seen.id and other.id != self.foreground_id:
                raise BusyError(f"Another run is at work on {seen.id} ({other.purpose}).")
        return registry.leases.add(
            Kind.STEP,
            purpose,
            submission,
            holder_id=self.holder.lease.id,
            attempt=registry.leases.times_expired(submission, purpose) + 1,
            # Names the hardware for whoever files its failure. With no `placed_at`, it counts as no usage.
            hardware=self.installation.wanted_hardware(self.hardware) if purpose == Purpose.PROFILE else None,
        )


class Step:
    """A claimed piece of work. Each of its reads and writes first checks that the claim still holds."""

    def __init__(self, attempt: Attempt, lease: Lease, submission: Submission) -> None:
        self.attempt = attempt
        self.holder = attempt.holder
        self.installation = attempt.installation
        self.settings = attempt.installation.settings
        self.lease = lease
        self.submission = submission
        self._stage = ""

    def write(self) -> AbstractContextManager[Transaction]:
        return self.installation.registry.write(under=self.lease)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.installation.registry.read() as registry:
            registry.leases.require(self.lease)
            yield registry

    def check(self) -> None:
        with self.read():
            pass

    def begin(self, stage: str) -> None:
        self._stage = stage
        self.show(stage)

    def show(self, note: str) -> None:
        """Sets what the submission's `stage` says."""
        with self.write() as registry:
            registry.leases.update(self.lease, note=redact(note))

    def log(self, entry: str, level: Level = "INFO") -> None:
        with self.write() as registry:
            entry = registry.logs.add(self.submission.id, entry, level)
        self.attempt.echo(entry)

    def report(self, line: str) -> None:
        """Shows a line of progress as the stage, until the next replaces it, and logs any other line."""
        if line.startswith(PROGRESS):
            self.show(f"{self._stage}: {line.removeprefix(PROGRESS)}")
        else:
            self.log(line)

    def finish(self) -> None:
        with self.installation.registry.write() as registry:
            registry.waits.succeed(self.submission.id, self.lease.purpose)
            registry.leases.end([self.lease], DONE)
        self.attempt.step = None

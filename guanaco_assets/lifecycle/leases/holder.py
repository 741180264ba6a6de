"""A process that holds leases: it sends heartbeats while it lives, and clears up when it ends."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from guanaco_assets.errors import GuanacoError, SkippedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority, of_kind
from guanaco_assets.lifecycle.leases.failures import record_failure
from guanaco_assets.lifecycle.leases.removal import remove, sweep_store
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.leases import Kind, Lease, Purpose
from guanaco_assets.registry.logs import Level
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.serving.backend import Pipe

PROGRESS_MARK = "… "


class Step:
    """The sole right to do one thing to one submission. Every write checks that it still holds."""

    def __init__(self, holder: "Holder", lease: Lease, submission: Submission) -> None:
        self.holder = holder
        self.installation = holder.installation
        self.settings = holder.installation.settings
        self.lease = lease
        self.submission = submission
        self.endpoint: Lease | None = None  # One that it started, and that has yet to pass the stress check.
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
        with self.write() as registry:
            registry.leases.update(self.lease, note=redact(note))

    def log(self, entry: str, level: Level = "INFO") -> None:
        with self.write() as registry:
            entry = registry.logs.add(self.submission.id, entry, level)
        self.holder.echo(entry)

    def report(self, line: str) -> None:
        """Progress is shown as the stage, and is replaced; anything else is logged."""
        if line.startswith(PROGRESS_MARK):
            self.show(f"{self._stage}: {line.removeprefix(PROGRESS_MARK)}")
        else:
            self.log(line)


class Holder:
    def __init__(
        self,
        installation: Installation,
        actor: str,
        *,
        run_id: str | None = None,
        priority: int = Priority.BACKFILL,
        foreground_id: str | None = None,
        hardware: str | None = None,
    ) -> None:
        """`foreground_id` is the lease of the `guanaco run` that this holder works for.

        `hardware` is what its latency tables are measured on, if not that of live endpoints.
        """
        self.hardware = hardware or installation.settings.hardware
        self.open_pipe: Callable[[], AbstractContextManager[Pipe | None]] = nullcontext
        self.installation = installation
        self.actor = actor
        self.echo: Callable[[str], None] = lambda _: None
        self._priority = priority
        self._foreground_id = foreground_id
        self._steps: dict[Purpose, Step] = {}
        self._latest: Step | None = None
        self._closing = threading.Event()
        with installation.registry.write() as registry:
            expires_at = registry.now + installation.settings.lease_seconds
            self.lease = registry.leases.add(Kind.HOLDER, Purpose.RUN, run_id=run_id, expires_at=expires_at)
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    @property
    def priority(self) -> int:
        return Priority.DEPLOYMENT if Purpose.DEPLOY in self._steps else self._priority

    def turn_to(self, echo: Callable[[str], None]) -> None:
        """Begins the next asset of a run: log lines go to `echo` too, and no earlier step takes its blame."""
        self.echo = echo
        self._latest = None

    def submission(self, submission_id: str) -> Submission:
        with self.installation.registry.read() as registry:
            return registry.submissions.get(submission_id)

    def claim(self, submission: Submission, purpose: Purpose) -> Step:
        """A step lasts until it is finished, through retries and from one asset to the next."""
        if purpose not in self._steps:
            with self.installation.registry.write(under=self.lease) as registry:
                self.claim_within(registry, submission, purpose)
        self._latest = self._steps[purpose]
        self._latest.check()
        return self._latest

    def claim_within(self, registry: Transaction, seen: Submission, purpose: Purpose) -> Step:
        submission = registry.submissions.get(seen.id)
        if (submission.status, submission.generation) != (seen.status, seen.generation):
            raise SkippedError(f"{seen.id} has just become {submission.status}.")
        rivals = {purpose} if purpose is Purpose.TEARDOWN else {purpose, Purpose.TEARDOWN, Purpose.FOREGROUND}
        for other in of_kind(registry.leases.unreleased(), Kind.STEP, *rivals):
            if other.submission_id == seen.id and other.id != self._foreground_id:
                raise SkippedError(f"Another run is at work on {seen.id} ({other.purpose}).")
        attempt = registry.leases.times_expired(submission, purpose) + 1
        lease = registry.leases.add(Kind.STEP, purpose, submission, holder_id=self.lease.id, attempt=attempt)
        self._steps[purpose] = Step(self, lease, submission)
        return self._steps[purpose]

    def finish(self, step: Step) -> None:
        with self.installation.registry.write() as registry:
            registry.leases.end([step.lease], "done")
        self._steps.pop(step.lease.purpose, None)

    def skip(self) -> None:
        """Gives up the step last claimed, leaving its work due."""
        if self._latest:
            self.finish(self._latest)

    def fail(self, reason: str, *, final: bool) -> None:
        """Records that the step last claimed has failed."""
        step = self._latest
        if step and step.lease.purpose in self._steps:
            self._fail(step, reason, final=final)

    def close(self, reason: str = "its run ended", *, cancelled: bool = False) -> None:
        """Whatever cannot be cleared up now is left to the reaper."""
        try:
            with suppress(GuanacoError):
                self._free_hardware(reason)
            for step in list(self._steps.values()):
                if cancelled or step.lease.purpose in (Purpose.PROFILE, Purpose.SCORE):
                    with suppress(GuanacoError):
                        self._fail(step, reason, final=cancelled)
            with suppress(GuanacoError):
                with self.installation.registry.write() as registry:
                    held = [one for one in registry.leases.unreleased() if one.holder_id == self.lease.id]
                    registry.leases.end([*held, self.lease], reason)
                    registry.leases.release(self.lease)
                sweep_store(self.installation)
        finally:
            self._closing.set()

    def _fail(self, step: Step, reason: str, *, final: bool) -> None:
        if final and step.lease.purpose is Purpose.DEPLOY:
            with suppress(GuanacoError):
                self._free_hardware("the deployment failed")
        with step.write() as registry:
            record_failure(registry, step.settings, step.lease, self.actor, reason, final=final, hardware=self.hardware)
        if final:
            self.finish(step)

    def _free_hardware(self, reason: str) -> None:
        for step in self._steps.values():
            if step.endpoint:  # First, so that it goes even when the registry is out of reach.
                with suppress(GuanacoError):
                    self.installation.serving.remove(step.endpoint.id)
        with self.installation.registry.write() as registry:
            mine = [lease for lease in registry.leases.unreleased() if lease.holder_id == self.lease.id]
            hardware = [lease for lease in mine if lease.kind is not Kind.STEP]
            registry.leases.end(hardware, reason)
        remove(self.installation, hardware)

    def _beat(self) -> None:
        settings = self.installation.settings
        while not self._closing.wait(settings.heartbeat_seconds):
            with suppress(RegistryUnavailableError, OSError), self.installation.registry.write() as registry:
                if not registry.leases.update(self.lease, expires_at=registry.now + settings.lease_seconds):
                    return

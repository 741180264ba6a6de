"""Keeps a process's leases alive with heartbeats, and gives back whatever it still holds when it ends."""

import threading
from collections import Counter
from contextlib import suppress

from guanaco_assets.errors import GuanacoError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.lifecycle.leases.failures import record_failure
from guanaco_assets.lifecycle.leases.removal import adoptable, orphan, remove, sweep_store
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.registry.evaluations import is_measurement
from guanaco_assets.registry.leases import Kind, Purpose


class Holder:
    def __init__(self, installation: Installation, actor: str, *, run_id: str | None = None) -> None:
        self.installation = installation
        self.actor = actor
        # Endpoints that outlast the step that started them. They are noted here to be removed even in an outage.
        self.endpoints: set[str] = set()
        self.outage_retries: Counter[str] = Counter()  # By asset or op. They do not count against `max_attempts`.
        self.interrupted = False  # It was told to stop while it waited for a quantize Job.
        self._closing = threading.Event()
        with installation.registry.write() as registry:
            expires_at = registry.now + installation.settings.lease_seconds
            self.lease = registry.leases.add(Kind.HOLDER, Purpose.RUN, run_id=run_id, expires_at=expires_at)
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def free_hardware(self, reason: str) -> None:
        while self.endpoints:
            with suppress(GuanacoError):
                self.installation.serving.remove(self.endpoints.pop())
        with self.installation.registry.write() as registry:
            hardware = [lease for lease in registry.leases.held_by(self.lease) if lease.kind is not Kind.STEP]
            registry.leases.end(hardware, reason)
        remove(self.installation, hardware)

    def close(self, reason: str = "its run ended", *, cancelled: bool = False) -> None:
        """Frees the holder's hardware and ends its leases. Whatever cannot be cleared up now is left to the reaper."""
        try:
            with suppress(GuanacoError):
                if self.interrupted and not cancelled:
                    self._leave_jobs_to_the_next_run()
            with suppress(GuanacoError):
                self.free_hardware(reason)
            with suppress(GuanacoError):
                with self.installation.registry.write() as registry:
                    held = registry.leases.held_by(self.lease)
                    for step in of_kind(held, Kind.STEP):
                        if cancelled or is_measurement(step.purpose):
                            settings = self.installation.settings
                            record_failure(registry, settings, step, self.actor, reason, final=cancelled)
                    registry.leases.end([*held, self.lease], reason)
                    registry.leases.release(self.lease)
                sweep_store(self.installation)
        finally:
            self._closing.set()

    def _leave_jobs_to_the_next_run(self) -> None:
        settings = self.installation.settings
        with self.installation.registry.write() as registry:
            for lease in registry.leases.held_by(self.lease):
                if adoptable(lease, settings):
                    orphan(registry, lease, settings)

    def _beat(self) -> None:
        settings = self.installation.settings
        while not self._closing.wait(settings.heartbeat_seconds):
            with suppress(RegistryUnavailableError, OSError), self.installation.registry.write() as registry:
                if not registry.leases.update(self.lease, expires_at=registry.now + settings.lease_seconds):
                    return

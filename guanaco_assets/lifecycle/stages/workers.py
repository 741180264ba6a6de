"""Launches a worker process or Pod under a lease, waits for it, and notes what hardware it got."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.measurement.background import PROGRESS
from guanaco_assets.registry.leases import Lease
from guanaco_assets.serving.backend import WAITING, EngineContainer, Hardware, Needs, Worker
from guanaco_assets.workers.plans import FetchPlan


class StartWatch:
    """Each new line of progress starts the clock again, so a slow download takes no time from the engine's load."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._line, self._since = "starting", time.monotonic()

    def report(self, line: str) -> None:
        if line != self._line:
            self._line, self._since = line, time.monotonic()
            self._step.report(line)

    def check(self) -> None:
        self._step.check()
        limit = self._step.settings.startup_seconds
        if not self._line.startswith(WAITING) and time.monotonic() - self._since > limit:
            raise TransientError(
                f"The endpoint was not ready after {limit:g} s without progress ({self._line.removeprefix(PROGRESS)}). "
                "If the model is just slow to load, raise GUANACO_STARTUP_SECONDS."
            )


@dataclass(frozen=True)
class Order:
    """A worker's plan and its size. A cluster adds room for the interpreter, and a margin."""

    worker: Worker
    plan: BaseModel
    memory_bytes: int
    disk_bytes: int
    weights_bytes: int = 0  # The part of an endpoint's memory that they take.
    weights_keys: Sequence[str] = ()  # On a cluster, an init container fetches these.
    engine: EngineContainer | None = None
    local_gpus: Mapping[str, int] = field(default_factory=dict)  # Those of this machine that its engine takes.
    gpu_note: str | None = None  # What it will take of them, for the log.

    def needs(self, installation: Installation, name: str, hardware: str) -> Needs:
        fetch = FetchPlan(store=installation.store_location(name), keys=list(self.weights_keys))
        fetch_plan = fetch.model_dump_json() if fetch.keys else None
        with installation.registry.read() as registry:
            keys = registry.submissions.key_variables()
        return Needs(hardware, self.memory_bytes, self.disk_bytes, fetch_plan, self.engine, keys)


def hardware_of(lease: Lease) -> str:
    assert lease.hardware
    return str(lease.hardware["name"])


def run_worker(step: Step, lease: Lease, order: Order) -> dict[str, Any]:
    """Starts a worker, which lasts as long as its lease. Returns a job's outcome, or an endpoint's address."""
    installation, is_endpoint = step.installation, order.worker == "predict"

    def placed(hardware: Hardware) -> None:
        gpu_counts = {**hardware.gpu_counts, **order.local_gpus}
        with step.write() as registry:
            registry.leases.place(lease, {**hardware.model_dump(), "gpu_counts": gpu_counts})

    needs, watch = order.needs(installation, lease.id, hardware_of(lease)), StartWatch(step) if is_endpoint else step
    with step.attempt.open_pipe() if step.settings.backend.runs_jobs and not is_endpoint else nullcontext() as pipe:
        installation.serving.start(lease.id, order.worker, order.plan.model_dump_json(), needs, pipe)
        return installation.serving.result(lease.id, watch.report, watch.check, placed, pipe)

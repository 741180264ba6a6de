"""What the lifecycle needs of a place that runs workers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service

Worker = Literal["quantize", "predict"]
Event = dict[str, Any]

# What a worker's plan must name if it is to run in a Pod.
POD_SCRATCH = Path("/scratch")
POD_PORT = 8080
# Begins a line of progress that tells of a wait for the cluster, whose time is not the worker's.
WAITING = "… waiting"


class ClusterUnavailableError(OutageError):
    """The cluster's API is out of reach, which says nothing of its workers."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Service.CLUSTER)


class DisruptedError(OutageError):
    """The cluster took a Pod away: by an eviction, a deletion or the loss of its node. No model is to blame."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Service.CLUSTER)


class Hardware(BaseModel):
    name: str
    cpu: str
    cpu_count: int | float
    gpu_counts: dict[str, int]


@dataclass(frozen=True)
class EngineContainer:
    """Engines that run beside the predictor, from their makers' image."""

    image: str
    commands: Sequence[Sequence[str]]
    variables: Mapping[str, str]
    cause_pattern: str  # Finds in their output why one failed.


@dataclass(frozen=True)
class Needs:
    """What a cluster sets aside for a worker. A local process takes what it finds."""

    hardware: str | None = None
    memory_bytes: int = 0
    disk_bytes: int = 0
    fetch_plan: str | None = None  # For the `fetch` worker, which runs first.
    engine: EngineContainer | None = None
    withheld: tuple[str, ...] = ()  # Variables that it must not inherit, besides the secret settings.


class Pipe(Protocol):
    """The orchestrator's end of a Job's messages."""

    @property
    def variables(self) -> Mapping[str, str]:
        """What tells the Job to report this way."""

    def receive(self, lines: Sequence[str]) -> list[Event]:
        """The events in those lines of the Job's log, each of which begins with its timestamp."""


class Serving(Protocol):
    """What each backend can do besides is in `Settings.backend`."""

    site: str  # Where its workers run. Each lease notes it.

    def start(self, name: str, worker: Worker, plan: str, needs: Needs | None = None, pipe: Pipe | None = None) -> None:
        """The worker outlives its caller, until `remove`, and so does its plan, which may hold a token.

        A worker of that name that is already there is left to its work.
        """

    def result(
        self,
        name: str,
        report: Callable[[str], None],
        check: Callable[[], None],
        placed: Callable[[Hardware], None] = ...,
        pipe: Pipe | None = None,
    ) -> dict[str, Any]:
        """Waits for the worker's result: a job's outcome, or a ready endpoint.

        `check` ends the wait by raising. `placed` is told where the worker runs, once it has a machine.
        """

    def running(self, name: str) -> bool:
        """False only if it is known to have ended, or to be an endpoint whose Pod is yet to come back."""

    def troubles(self, names: Collection[str]) -> dict[str, GuanacoError]:
        """Of endpoints that were ready, why each that is not running is not. One look answers for all.

        A `DisruptedError` is of one that will come back by itself, for which `result` waits.
        """

    def disruption_of_run(self, run_id: str) -> str | None:
        """How the cluster took away the Pod of a Dagster run, if it did."""

    def remove(self, name: str) -> bool:
        """Begins the removal and says whether all of it is gone. Harmless to repeat."""

    def why_not_gone(self, name: str) -> str:
        """What holds up a removal."""

    def names(self) -> list[str]:
        """Every worker of this installation, running or not, that has not been removed."""

    def free_memory(self) -> int | None:
        """None where a scheduler finds the room."""


def event_of(error: GuanacoError) -> Event:
    """How a worker reports an error, for `error_in` to read."""
    event: Event = {"error": str(error), "transient": isinstance(error, TransientError)}
    if isinstance(error, OutageError):
        how_long = {"retry_after": error.retry_after, "needs_operator": error.needs_operator}
        event["outage"] = {"service": error.service.name, **how_long}
    return event


def error_in(event: Event) -> GuanacoError | None:
    if not isinstance(message := event.get("error"), str):
        return None
    if outage := event.get("outage"):
        return OutageError(message, Service[outage["service"]], outage["retry_after"], outage["needs_operator"])
    return TransientError(message) if event.get("transient") else RefusedError(message)

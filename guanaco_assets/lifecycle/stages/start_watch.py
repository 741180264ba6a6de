"""Ends the wait for an endpoint whose start has stood still."""

import time

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.measurement.background import PROGRESS
from guanaco_assets.serving.backend import WAITING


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

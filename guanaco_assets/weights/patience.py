"""When a transfer to or from a server is tried again. Downloads and uploads have the one rule."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from guanaco_assets.errors import TransientError
from guanaco_assets.outages import OutageError, short_pause
from guanaco_assets.weights.progress import Report

TRIES = 3
_OUTAGE_RETRY_SECONDS = 5

_Result = TypeVar("_Result")


class Patience:
    """For a transfer whose failure would throw away a conversion. All of the transfer's threads share one."""

    def __init__(self, report: Report = lambda _: None) -> None:
        self._report = report
        self._ended = threading.Event()
        self._lock = threading.Lock()
        self._quiet_until = 0.0

    def call(self, request: Callable[[], _Result]) -> _Result:
        failures = 0
        while True:
            try:
                return request()
            except TransientError as error:
                failures += 1
                self.wait(error, failures)

    def wait(self, error: TransientError, failures: int) -> None:
        """Returns when it is time for the next try, or raises the error if there is to be none."""
        outage = error if isinstance(error, OutageError) else None
        pause: float | None = 0.125 * 2.0**failures
        if failures >= TRIES or (outage and (outage.retry_after or outage.rate_limited or outage.needs_operator)):
            pause = self._long_pause(outage, max(failures - TRIES, 0)) if outage else None
        if pause is None or self._sleep(pause):
            raise error

    def close(self) -> None:
        """Ends every wait, now and later."""
        self._ended.set()

    def _long_pause(self, outage: OutageError, retries: int) -> float | None:
        if pause := short_pause(outage, retries, _OUTAGE_RETRY_SECONDS, whole_window=True):
            with self._lock:  # Every connection meets the same outage.
                if is_news := time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + pause
            if is_news:
                self._report(f"{outage} Waiting {pause:.0f} s for {outage.service}, and then going on from here.")
        return pause

    def _sleep(self, seconds: float) -> bool:
        """True if it was ended."""
        return self._ended.wait(seconds)


class QuickTries(Patience):
    """For a transfer with nothing to lose, so that no hardware is held through an outage."""

    def _long_pause(self, outage: OutageError, retries: int) -> None:
        return None

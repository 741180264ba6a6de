"""Tells a service that is away from a fault of the model's, and says how long to leave such a service alone."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import StrEnum

from guanaco_assets.errors import TransientError

# How often a run, or a command, tries again by itself. With the default settings that takes 35 s.
SHORT_RETRIES = 3
_LONGEST_SHORT_PAUSE_SECONDS = 60
_RATE_WINDOW_SECONDS = 300
LONGEST_PAUSE_SECONDS = 300
_LONGEST_ASKED_SECONDS = 3600


class Service(StrEnum):
    """What work can wait for. Each value completes "waiting for …"."""

    HUB = "the hub"
    STORE = "the weights store"
    JUDGE = "the judge's server"
    BATTLE_JUDGE = "the battle judge's server"
    HOSTED = "a hosted competitor's server"
    REGISTRY = "the registry"
    CLUSTER = "the cluster"
    SETUP = "Guanaco's setup to be mended"


class OutageError(TransientError):
    """A service that every model needs cannot be used. No model is to blame, so the work waits for it.

    `retry_after` is the pause that the service asked for. `needs_operator` marks a fault that does not pass by itself,
    such as a wrong secret. `rate_limited` marks a service that is up, and wants fewer requests.
    """

    def __init__(
        self,
        message: str,
        service: Service,
        retry_after: float = 0,
        needs_operator: bool = False,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message)
        self.service = service
        self.retry_after = retry_after
        self.needs_operator = needs_operator
        self.rate_limited = rate_limited


def short_pause(error: OutageError, retries: int, retry_seconds: float, *, whole_window: bool = False) -> float | None:
    """How long to wait, there and then, before another try. None when that is not worth it any more.

    `whole_window` is for work that nothing would take up again where it stopped. It outlasts the hub's rate limit.
    """
    longest = _RATE_WINDOW_SECONDS if whole_window else _LONGEST_SHORT_PAUSE_SECONDS
    if error.needs_operator or retries >= SHORT_RETRIES or error.retry_after > longest:
        return None
    asked = error.retry_after
    if whole_window and error.rate_limited:  # The hub rounds to whole seconds, and a mirror may not say how long.
        asked = asked + 1 if asked else _RATE_WINDOW_SECONDS / SHORT_RETRIES + 1
    return max(asked, retry_seconds * 2.0**retries)


def long_pause(waited: float, retry_seconds: float) -> float:
    """Half of the time waited so far, so that tries thin out and the end of an outage is still noticed soon."""
    return max(retry_seconds, min(waited / 2, LONGEST_PAUSE_SECONDS))


def asked_pause(headers: Mapping[str, str]) -> float:
    """The seconds that a refusal's Retry-After asks for, or until the used-up window in its RateLimit ends."""
    named = {name.lower(): value.strip() for name, value in headers.items()}
    windows = (
        dict(re.findall(r";\s*([rt])=(\d+)", policy, re.ASCII)) for policy in named.get("ratelimit", "").split(",")
    )
    pauses = [float(window.get("t", 0)) for window in windows if window.get("r") == "0"]
    with suppress(ValueError, OverflowError):
        until = named.get("retry-after", "")
        pauses.append(float(until) if until.isdecimal() else parsedate_to_datetime(until).timestamp() - time.time())
    return min(max([0.0, *pauses]), _LONGEST_ASKED_SECONDS)

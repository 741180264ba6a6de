"""Limits how fast one voter may ask for pairs, and vote."""

import ipaddress
import math
import time
from contextlib import suppress

from fastapi import HTTPException, Request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from guanaco_assets.registry.submissions import Submitter

_FORWARDING = ("x-forwarded-for", "forwarded", "x-real-ip")


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(per_minute)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def admit(self, what: str, request: Request, caller: Submitter | None) -> None:
        if caller and caller.is_admin:
            return
        voter = f"key {caller.developer_uid}" if caller else network_of(request)
        if not self._limiter.hit(self._limit, what, voter):
            wait = max(math.ceil(self._limiter.get_window_stats(self._limit, what, voter).reset_time - time.time()), 1)
            message = f"The limit is {self._limit.amount} {what} a minute. Try again in {wait} s."
            raise HTTPException(429, message, {"Retry-After": str(wait)})


def is_through_unlisted_proxy(request: Request) -> bool:
    """A listed proxy's header gives the client's address. Anyone can send one, so it counts only from nearby."""
    forwarded = " ".join(value for name in _FORWARDING for value in request.headers.getlist(name))
    with suppress(ValueError):
        if forwarded and request.client and not ipaddress.ip_address(request.client.host).is_global:
            # uvicorn gives port 0 to a client that it took from a listed proxy's header.
            return bool(request.client.port) and f"{request.client.host}:{request.client.port}" not in forwarded
    return False


def network_of(request: Request) -> str:
    """One IPv6 household has a whole /64 of addresses."""
    host = request.client.host if request.client else ""
    if ":" in host:
        with suppress(ValueError):
            address = ipaddress.IPv6Address(host)
            return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return host

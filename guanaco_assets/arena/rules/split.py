"""Shares an alias's chats among its members, and compares the thumbs that each member gets."""

import hashlib
import math
import random
from collections.abc import Mapping
from typing import Any

from guanaco_assets.arena.ratings.win_rates import win_rate


def in_order_of_asking(alias: str, shares: Mapping[str, float], user: str | None) -> list[str]:
    """Each member comes first as often as its share says, and always for the same users.

    Every member draws a waiting time for the user, and the shortest wins (rendezvous hashing). So a changed share,
    or a member that is down, moves no more users than it must.
    """

    def waiting_time(member: str) -> float:
        key = repr((alias, user, member)).encode()
        bits = random.getrandbits(48) if user is None else int.from_bytes(hashlib.sha256(key).digest()[:6])
        return -math.log((bits + 0.5) / 2**48) / shares[member]

    return sorted(shares, key=waiting_time)


def approval(users: int, approving: float) -> dict[str, Any]:
    """The share of thumbs that are up, with a 95% interval, where each user counts once.

    `approving` adds up each user's own share. Users are what a split draws, and one user's thumbs go together.
    """
    if not users:
        return dict.fromkeys(("approval", "low", "high"))
    rate = win_rate("", "", approving, users - approving, 0)
    return {"approval": rate.win_rate, "low": rate.low, "high": rate.high}


def lead(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[float, float, float] | None:
    """How far one approval is above another, and the ends of a 95% interval for that, by Newcombe's method."""
    if one["approval"] is None or other["approval"] is None:
        return None
    ahead = one["approval"] - other["approval"]
    below = math.hypot(one["approval"] - one["low"], other["high"] - other["approval"])
    above = math.hypot(one["high"] - one["approval"], other["approval"] - other["low"])
    return ahead, ahead - below, ahead + above

"""This process's share of the machine: the cores that it may use, how often it collects garbage, and its exit."""

import gc
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_EXIT_SECONDS = 5


def usable_cores() -> int:
    """A container sees every core of its node, and is throttled if it runs more threads than its CPU limit."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """Those of this process's cgroup and of each one above it, in cores."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 names its controllers, and version 2 does not.
        root = _CGROUPS / "cpu" if controllers else _CGROUPS
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(own.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # A container has its own group at the root. No limit is "max", or -1.
                quota, period = map(int, " ".join((root / folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield quota / period


def collect_less_often() -> None:
    """By default it runs every 700 new objects, which takes a sixth of a short process's time, mostly in imports."""
    gc.set_threshold(50_000)


def limit_exit_wait(status: int) -> None:
    """Python would wait for ever for a thread that a team's evaluation left hanging."""

    def force() -> None:
        if any(not (one.daemon or one is threading.main_thread()) for one in threading.enumerate()):
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(status)

    timer = threading.Timer(_EXIT_SECONDS, force)
    timer.daemon = True
    timer.start()

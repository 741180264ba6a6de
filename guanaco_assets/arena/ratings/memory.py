"""How much more memory this process may take, and what limits it."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# For each version of cgroups: its folder, and the names of its limit, its usage and the cache that it would give up.
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_CGROUP_V2 = ("", "memory.max", "memory.current", ("active_file", "inactive_file"))


class Room(NamedTuple):
    free_bytes: int
    limit: str


def memory_room(root: Path = Path("/")) -> Room:
    """The tightest of the machine's memory, the process's limits and those of its cgroups."""
    return min(
        [Room(psutil.virtual_memory().available, "this machine's memory"), *_process_limits(), *_cgroup_limits(root)]
    )


def _process_limits() -> Iterator[Room]:
    used = psutil.Process().memory_info()
    for kind, taken, flag in (
        (resource.RLIMIT_AS, used.vms, "v"),
        (resource.RLIMIT_DATA, getattr(used, "data", 0), "d"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield Room(max(limit - taken, 0), f"the process's limit of {limit / 1e9:.1f} GB (ulimit -{flag})")


def _cgroup_limits(root: Path) -> Iterator[Room]:
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, caches = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(path.lstrip("/"))
        # A parent's limit binds too, and a container sees its own group at the top.
        for folder in (root / "sys/fs/cgroup" / mount / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # A group with no limit has no file, or one that says "max".
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free = limit - usage + sum(int(counts.get(name, 0)) for name in caches)
                yield Room(max(free, 0), f"the container's or cgroup's limit of {limit / 1e9:.1f} GB")

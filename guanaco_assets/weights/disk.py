"""Checks for free disk space, and explains a disk's errors."""

import errno
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from guanaco_assets.errors import RefusedError, TransientError

_LASTING_FAULTS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EISDIR)


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def device_of(folder: Path) -> int:
    return _existing_part(folder).stat().st_dev


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Checks that each folder can take its bytes. Needs on one disk add up."""
    by_device = defaultdict(list)
    for folder, size in needs:
        by_device[device_of(folder)].append((folder, size))
    for sharers in by_device.values():
        folder, needed = sharers[-1][0], sum(size for _, size in sharers)
        free = shutil.disk_usage(_existing_part(folder)).free
        if needed > free:
            raise TransientError(
                f"The disk that holds {folder} is too full: {size_text(needed)} is needed and "
                f"{size_text(free)} is free. Free some space (`guanaco prune` finds unused weights)."
            )


@contextmanager
def disk_faults(folder: Path) -> Iterator[None]:
    """Turns an OSError from work in the folder into a message for people."""
    try:
        yield
    except OSError as error:
        place = error.filename or folder
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise TransientError(
                f"The disk that holds {place} is full. Free some space (`guanaco prune` finds unused weights)."
            ) from error
        kind = RefusedError if error.errno in _LASTING_FAULTS else TransientError
        raise kind(f"Cannot use {place}: {error.strerror or error}. Check the path and its permissions.") from error


def _existing_part(folder: Path) -> Path:
    folder = folder.absolute()
    return next(path for path in (folder, *folder.parents) if path.exists())

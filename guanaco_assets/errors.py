"""The errors that people see. Each message names the cause and the mend."""

import errno


class GuanacoError(Exception):
    """Shown as it is, with no traceback."""


class RefusedError(GuanacoError):
    """The input, the model or the configuration is wrong, so trying again cannot help."""


class QuotaError(RefusedError):
    """The caller has had their share for now."""


class TransientError(GuanacoError):
    """A fault that may pass: the network, a full disk, a process that died."""


class NoRoomError(TransientError):
    """Other processes hold the memory that an endpoint needs."""


class LeaseLostError(GuanacoError):
    """The work was cancelled or handed to another worker. This one must stop and write nothing."""


class SkippedError(GuanacoError):
    """There is nothing for this step to do. No fault, and no change."""


class BusyError(SkippedError):
    """Another run holds the step, or one that excludes it. The work may be possible once that run ends."""


def describe(error: BaseException) -> str:
    """One message for any failure, with a mend where the system's own words lack one."""
    if isinstance(error, GuanacoError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full{f' at {error.filename}' if error.filename else ''}. Free some space."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return f"{type(error).__name__}: {error}"

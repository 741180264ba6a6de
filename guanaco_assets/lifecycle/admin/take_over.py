"""Makes a restored copy the heir of its original: that one's workers are removed, and its weights become the copy's."""

import time

from guanaco_assets.errors import TransientError
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.ownership import claim_all, inherit
from guanaco_assets.serving.backend import Serving

_POLL_SECONDS = 0.5


def take_over(installation: Installation) -> str:
    """Says what it did. One that was cut short can be run again."""
    with installation.registry.read() as registry:
        original = registry.identity.restored_from()
    if not original:
        return "There is nothing to take over: this home is no restored copy, or has taken over already."
    removed = ""
    # Processes belong to a home's folder, whose reaper removes them. Pods belong to a label.
    if not installation.settings.backend.sees_local_files:
        workers = _remove_all(installation.serving_of(lambda: original), installation.settings.removal_seconds)
        removed = f" Removed {counted(workers, 'worker')} that it had on the cluster."
    inherit(installation, original, [key for key, users in installation.store.marks().items() if original in users])
    with installation.registry.write() as registry:
        registry.identity.set(registry.identity.ensure())
    claim_all(installation)
    return f"Took over from the original, {original}, whose weights are now this home's.{removed}"


def _remove_all(serving: Serving, seconds: float) -> int:
    remaining = names = serving.names()
    deadline = time.monotonic() + seconds
    while remaining := [name for name in remaining if not serving.remove(name)]:
        if time.monotonic() > deadline:
            held = ", ".join(f"{name} ({serving.why_not_gone(name)})" for name in remaining)
            raise TransientError(f"Still there {seconds:g} s after being told to end: {held}.")
        time.sleep(_POLL_SECONDS)
    return len(names)

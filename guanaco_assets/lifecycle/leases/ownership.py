"""Marks the stored weights that this home uses, so that homes can share a store and delete only their own.

Earlier releases made no marks. Their weights belong to the home whose lease wrote them, and any other home that comes
to use them first marks them for that unknown home.
"""

import socket
from collections.abc import Collection, Iterable

from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.moments import Moment

UNKNOWN = "unknown"
_RETRY_SECONDS, _RENEWAL_SECONDS = 600, 24 * 3600


def claim(installation: Installation, key: str) -> None:
    """To be called before the weights are looked for or written, so that no other home deletes them meanwhile."""
    users = installation.store.users(key)
    _mark(installation, key, users, _unknown_is_us(installation, key, users))


def claim_all(installation: Installation) -> None:
    """Marks the weights that the registry refers to, and those that this home stored with an earlier release."""
    store = installation.store
    with installation.registry.read() as registry:
        used = registry.weights.keys_in_use()
    marks = store.marks()
    for key in sorted(used | {entry.key for entry in store.entries()}):
        users = marks.get(key, set())
        if (ours := _unknown_is_us(installation, key, users)) or key in used:
            _mark(installation, key, users, ours)


def renew_claims(installation: Installation) -> None:
    """After an upgrade, and then daily. A store that does not answer is not asked again at once."""
    with installation.registry.read() as registry:
        if registry.now < registry.moments.get(Moment.NEXT_MARKING):
            return
    with installation.registry.write() as registry:
        registry.moments.set(Moment.NEXT_MARKING, registry.now + _RETRY_SECONDS)
        has_weights = bool(registry.weights.keys_in_use())
    if has_weights:
        claim_all(installation)
    with installation.registry.write() as registry:
        registry.moments.set(Moment.NEXT_MARKING, registry.now + _RENEWAL_SECONDS)


def inherit(installation: Installation, home: str, keys: Iterable[str]) -> None:
    """Makes a gone home's marks this one's."""
    for key in keys:
        installation.store.mark(key, installation.identity(), _whereabouts(installation))
        installation.store.unmark(key, home)


def _mark(installation: Installation, key: str, users: Collection[str], unknown_is_us: bool) -> None:
    store, us = installation.store, installation.identity()
    if not (users or unknown_is_us) and store.writers(key):
        store.mark(key, UNKNOWN, "")
    if us not in users:
        store.mark(key, us, _whereabouts(installation))
    if UNKNOWN in users and unknown_is_us:
        store.unmark(key, UNKNOWN)


def _unknown_is_us(installation: Installation, key: str, users: Collection[str]) -> bool:
    if (users and UNKNOWN not in users) or not (writers := installation.store.writers(key)):
        return False
    with installation.registry.read() as registry:
        # A copy has the original's leases too.
        return not registry.identity.restored_from() and registry.leases.has_all(writers)


def _whereabouts(installation: Installation) -> str:
    """By which an operator knows the home."""
    return str(installation.registry) + ("" if installation.settings.database_url else f" on {socket.gethostname()}")

"""Finds and deletes stored weights, and kept copies of sources, that nothing refers to."""

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.evaluations.judge_model import is_a_judges
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import submissions_of
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_weights
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.store.weights_store import StoredEntry


def prune(installation: Installation, *, retired_before: float | None, delete: bool) -> list[StoredEntry]:
    """Lists the unused weights, and with `delete` removes them.

    With `retired_before`, models that were torn down or failed before then no longer keep their weights.
    """
    entries = installation.store.entries()
    with installation.registry.read() as registry:
        needed = _needed(installation, registry, retired_before)
        if entries and not registry.submissions.ever_had_one():
            raise RefusedError(
                f"The registry at {installation.registry} is empty, so these weights must be another's. "
                "Check GUANACO_DATABASE_URL and GUANACO_WEIGHTS_URI."
            )
    unused = [
        entry for entry in entries if entry.key not in needed and not is_a_judges(installation.settings, entry.key)
    ]
    return [entry for entry in unused if not delete or delete_if_unused(installation, entry.key, retired_before)]


def delete_if_unused(installation: Installation, key: str, retired_before: float | None = None) -> bool:
    with installation.registry.write() as registry:
        if key in _needed(installation, registry, retired_before) or is_a_judges(installation.settings, key):
            return False
        for submission_id in registry.weights.detach(key):
            registry.logs.add(submission_id, "Its weights were pruned.")
    installation.store.delete(key)
    return True


def _needed(installation: Installation, registry: Transaction, retired_before: float | None) -> set[str]:
    leases = registry.leases.unreleased()
    busy = submissions_of(leases)
    at_work = {one["key"] for submission_id in busy for one in registry.weights.of(submission_id).values()}
    being_made = {lease.weights_key for lease in leases}
    about_to_be_reused = {
        one.key
        for pending in registry.submissions.longest_in(Status.PENDING)
        for wanted in wanted_weights(installation.settings, pending)
        for one in (wanted, *wanted.copies)
    }
    return registry.weights.keys_in_use(retired_before) | about_to_be_reused | set(filter(None, at_work | being_made))

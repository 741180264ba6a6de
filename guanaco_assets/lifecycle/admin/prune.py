"""Deletes for good: stored weights that nothing refers to, or a mistaken submission and what only it used."""

import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass

from guanaco_assets.errors import GuanacoError, RefusedError, SkippedError, TransientError
from guanaco_assets.figures import counted
from guanaco_assets.lifecycle.evaluations.judge_model import is_a_judges
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import submissions_of
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.ownership import UNKNOWN, claim, claim_all, inherit
from guanaco_assets.lifecycle.leases.removal import sweep_store
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.leases.teardown import tear_down
from guanaco_assets.lifecycle.stages.wanted_weights import wanted_weights
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.submission.status import Status
from guanaco_assets.weights.store.weights_store import StoredEntry


@dataclass(frozen=True)
class OtherHome:
    """One that keeps weights for which this home has no use."""

    home: str
    whereabouts: str
    weights: list[str]
    size_bytes: int


def prune(
    installation: Installation, *, retired_before: float | None, delete: bool, gone: Collection[str] = ()
) -> list[StoredEntry]:
    """Lists the unused weights that are only this home's, and with `delete` removes them.

    With `retired_before`, models that were torn down or failed before then no longer keep their weights.
    The weights of the homes that are `gone` count as this one's.
    """
    store, us = installation.store, installation.identity()
    entries = store.entries()
    with installation.registry.read() as registry:
        if entries and not registry.submissions.ever_had_one():
            raise RefusedError(
                f"The registry at {installation.registry} is empty, so these weights must be another's. "
                "Check GUANACO_DATABASE_URL and GUANACO_WEIGHTS_URI."
            )
    claim_all(installation)
    users = _users(installation, entries)
    for home in set(gone) - (set[str]().union(*users.values()) - {us}):
        raise RefusedError(f"No other home has marked weights as {home}. `guanaco prune` lists those that have.")
    if not delete:
        return [one for one in _unused(installation, entries, retired_before) if users[one.key] <= {us, *gone}]
    for home in gone:
        inherit(installation, home, [key for key in users if home in users[key]])
    with installation.registry.read() as registry:
        needed = _needed(installation, registry, retired_before)
    # A mark may have no weights, as after a conversion that failed.
    ours = sorted(key for key in users.keys() - needed if users[key] & {us, *gone})
    deleted = {key for key in ours if delete_if_unused(installation, key, retired_before)}
    return [entry for entry in entries if entry.key in deleted]


def other_homes(installation: Installation, *, retired_before: float | None) -> list[OtherHome]:
    entries, kept = installation.store.entries(), defaultdict(list)
    users = _users(installation, entries)
    for entry in _unused(installation, entries, retired_before):
        for home in users[entry.key] - {installation.identity()}:
            kept[home].append(entry)
    return [
        OtherHome(
            home,
            installation.store.whereabouts(its[0].key, home),
            [entry.key for entry in its],
            sum(entry.size_bytes for entry in its),
        )
        for home, its in sorted(kept.items())
    ]


def _users(installation: Installation, entries: list[StoredEntry]) -> dict[str, set[str]]:
    return {entry.key: {UNKNOWN} for entry in entries} | installation.store.marks()


def _unused(installation: Installation, entries: list[StoredEntry], retired_before: float | None) -> list[StoredEntry]:
    with installation.registry.read() as registry:
        needed = _needed(installation, registry, retired_before)
    return [one for one in entries if one.key not in needed and not is_a_judges(installation, one.key)]


def delete_if_unused(installation: Installation, key: str, retired_before: float | None = None) -> bool:
    if is_a_judges(installation, key):
        return False
    with installation.registry.write() as registry:
        if key in _needed(installation, registry, retired_before):
            return False
        for submission_id in registry.weights.detach(key):
            registry.logs.add(submission_id, "Its weights were pruned.")
    return installation.store.give_up(key, installation.identity())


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
    for_aliases = {one["key"] for model in _within_reach(registry) for one in registry.weights.of(model).values()}
    in_use = registry.weights.keys_in_use(retired_before) | for_aliases
    return in_use | about_to_be_reused | set(filter(None, at_work | being_made))


def _within_reach(registry: Transaction) -> set[str]:
    """The models that an alias has, waits for, may fall back to, or gets from any number of rollbacks.

    A removed alias counts too, since a rollback brings it back.
    """
    aliases = registry.aliases
    models = set(aliases.by_member())
    for alias in aliases.every():
        models.update(aliases.former_members(alias.name), *(one.members for one in aliases.earlier_moves(alias.name)))
    return models


def delete_submission(installation: Installation, submission_id: str, actor: str) -> list[str]:
    """Tears it down and deletes its rows. Returns the keys of the weights that it used. Repeating it is harmless."""
    with installation.registry.read() as registry:
        if registry.submissions.was_deleted(submission_id):
            return []
        _require_unused(registry, registry.submissions.get(submission_id).id)
        stored = registry.weights.of(submission_id).values()
    with suppress(GuanacoError):  # Only its leases show whose weights an earlier release stored, and they go with it.
        for one in stored:
            claim(installation, one["key"])
    with closing(Holder(installation, actor)) as holder, suppress(SkippedError):
        tear_down(Attempt(holder), submission_id, "it is being deleted")
    with installation.registry.read() as registry:
        has_partial_upload = any(job.submission_id == submission_id for job in registry.leases.unswept())
    if has_partial_upload:
        sweep_store(installation)  # Only its lease says where the upload is.
    with installation.registry.write() as registry:
        submission = registry.submissions.get(submission_id)
        _require_unused(registry, submission_id)
        leases = [*registry.leases.unreleased(), *registry.leases.unswept()]
        at_work = any(lease.submission_id == submission_id for lease in leases)
        if at_work or submission.status not in (Status.FAILED, Status.TORNDOWN):
            raise RefusedError(
                f"{submission_id} is not deleted: another run is at work on it. Let that end or terminate it in "
                "Dagster, run `guanaco reap`, and try again."
            )
        keys = [one["key"] for one in registry.weights.of(submission_id).values()]
        registry.submissions.delete(submission, actor)
        registry.judged.note_change()
    shutil.rmtree(installation.downloads / submission_id, ignore_errors=True)
    return keys


def delete_its_weights(installation: Installation, submission_id: str, keys: list[str]) -> list[str]:
    """Returns the keys that went. Those that anything else needs stay."""
    try:
        return [key for key in keys if delete_if_unused(installation, key)]
    except GuanacoError as error:
        raise TransientError(
            f"{submission_id} is deleted, but its weights are still stored. {error} Then run `guanaco prune --delete`."
        ) from None


def _require_unused(registry: Transaction, submission_id: str) -> None:
    for alias in registry.aliases.by_member().get(submission_id, ()):
        raise RefusedError(f"{submission_id} is in the alias {alias}. Move that first: `guanaco alias set {alias} ID`.")
    if (tally := registry.battles.tallies([submission_id]).get(submission_id)) and tally.battles:
        raise RefusedError(
            f"{submission_id} has {counted(tally.battles, 'battle')}, on which other models' "
            f"ratings rest, so it cannot be deleted. Retire it with `guanaco teardown {submission_id}`."
        )
    if tally and registry.votes.count(Chosen(model=submission_id)):
        raise RefusedError(
            f"Void votes name {submission_id}, and may be restored, so it cannot be deleted. "
            f"Retire it with `guanaco teardown {submission_id}`."
        )

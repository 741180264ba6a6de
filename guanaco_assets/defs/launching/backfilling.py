"""Finds the evaluation that a command names, and backfills it: through the daemon, or in the command's process."""

import time
from collections.abc import Iterator

import dagster as dg

from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.defs.launching.loading import own_evaluations
from guanaco_assets.defs.launching.runs_here import RunsHere
from guanaco_assets.defs.names import BUILT_IN, FOR_HOSTED, HARDWARE_TAG, OWN_ASSETS
from guanaco_assets.defs.upkeep.backfills import backfill_is_running, queue_backfill
from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.admin.backfill import Backfill
from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.redaction import printable
from guanaco_assets.registry.evaluations import NUMBERS, REPLIES, Expected, asset_of
from guanaco_assets.validation import nearest

_POLL_SECONDS = 2
_RESTART_SECONDS = 120  # How long a daemon may be away, as in an upgrade, before the wait for it ends.
_JOBS = {one.kind: one.job or COHERENCE.job for one in BUILT_IN}  # The replies have no job of their own.


def evaluation_named(installation: Installation, definitions: dg.Definitions, name: str) -> Expected:
    """With the setup that a current result has. One that could not be made for any model is refused."""
    settings, built_in, teams = installation.settings, {one.name: one for one in BUILT_IN}, own_evaluations(definitions)
    if name not in built_in and name not in teams:
        known = [*built_in, *teams]
        guess = name not in OWN_ASSETS and nearest(name, known)
        raise RefusedError(
            f"{printable(name[:80])} is no evaluation. {f'The nearest is {guess}. ' * bool(guess)}"
            f"Name one of {', '.join(known)}. Your own are those in GUANACO_DEFINITIONS."
        )
    current_set(settings.conversations_file)  # A bad file is refused once, and not filed as each model's failure.
    if evaluation := built_in.get(name):
        if unset := evaluation.why_not(settings):
            raise RefusedError(f"{name} is not set up. {unset}")
        with installation.registry.read() as registry:
            return evaluation.expected(registry, settings)
    asset, kind = definitions.resolve_asset_graph().get(dg.AssetKey(name)), NUMBERS + name
    own.note_code(installation, {kind: asset.code_version})
    reads_replies = dg.AssetKey(SAMPLE_REPLIES.name) in asset.parent_keys
    with installation.registry.read() as registry:
        return Expected(kind, reads_replies, asset.metadata[FOR_HOSTED], current_setup(registry, settings, kind))


def backfill_here(runs: RunsHere, backfill: Backfill, submission_id: str) -> str | None:
    """Measures one of its models. Returns why that failed, if it did."""
    kind = backfill.evaluation.kind
    job, key = _JOBS.get(kind) or own.JOB, dg.AssetKey(asset_of(kind))
    return runs.in_turn(job, submission_id, _tags(backfill), [kind, REPLIES], lambda: [key])


def queue(installation: Installation, definitions: dg.Definitions, backfill: Backfill) -> str:
    """Hands it to the daemon, and returns its id there."""
    instance, asset = open_instance(installation.settings), asset_of(backfill.evaluation.kind)
    return queue_backfill(instance, definitions, asset, backfill.submission_ids, _tags(backfill))


def while_it_runs(installation: Installation, backfill_id: str) -> Iterator[None]:
    instance, seen_at = open_instance(installation.settings), time.monotonic()
    while backfill_is_running(instance, backfill_id):
        with installation.registry.read() as registry:
            if daemon_is_running(registry):
                seen_at = time.monotonic()
        if time.monotonic() - seen_at >= _RESTART_SECONDS:
            raise GuanacoError(f"The daemon has stopped. Backfill {backfill_id} goes on when you run `guanaco up`.")
        yield
        time.sleep(_POLL_SECONDS)


def _tags(backfill: Backfill) -> dict[str, str]:
    return {HARDWARE_TAG: backfill.hardware} if backfill.hardware else {}

"""Deletes routine history once it is older than GUANACO_HISTORY_SECONDS: what belongs to no one model."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.assets.job.asset_job import IMPLICIT_ASSET_JOB_NAME
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.scheduler.instigation import TickStatus
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    SqlEventLogStorageTable,
)

from guanaco_assets.defs.names import PARTITION_TAG, RETIRED_TAG
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets.errors import describe
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.redaction import redact
from guanaco_assets.registry.moments import Moment

_FLEET = dg.AssetKey("fleet")
_ASSETS = {dg.AssetKey("leaderboard"), dg.AssetKey("judged_leaderboard"), _FLEET}
# The last is a launch from the asset graph.
_JOBS = ("refresh_leaderboard", "refresh_judged_leaderboard", "retire", IMPLICIT_ASSET_JOB_NAME)
_ENDED = [TickStatus.SKIPPED, TickStatus.SUCCESS, TickStatus.FAILURE]
_TICKS = {
    **dict.fromkeys(("new_battles", "leaderboard_policy", "reaper"), _ENDED),
    **{
        name: [TickStatus.SKIPPED] for name in ("new_submissions", "evaluations_due", "teardowns_due", "promotions_due")
    },
}
_SECONDS_BETWEEN, _SECONDS_A_PASS = 300, 1
_RUNS_READ, _ROWS_A_PASS = 200, 500


def trim_history(runs: OwnRuns, installation: Installation) -> list[str]:
    """Does a second's work at most every few minutes, or at every call while it is behind. Returns any fault."""
    kept_seconds = installation.settings.history_seconds
    with installation.registry.read() as registry:
        if registry.now - registry.moments.get(Moment.HISTORY_TRIMMED) < min(_SECONDS_BETWEEN, kept_seconds / 10):
            return []
        before = max(registry.now - kept_seconds, 0)
        leases = registry.leases.spent(before, _ROWS_A_PASS)
    faults = []
    try:
        behind = _trim_dagster(runs, datetime.fromtimestamp(before, UTC))
    except Exception as error:  # Whatever a team's storage raises, the reaper has more pressing work.
        behind, faults = False, [f"Old history stays for now: {redact(describe(error))}"]
    with installation.registry.write() as registry:
        registry.leases.forget(leases)
        if not behind and len(leases) < _ROWS_A_PASS:
            registry.moments.set(Moment.HISTORY_TRIMMED, registry.now)
    return faults


def _trim_dagster(runs: OwnRuns, before: datetime) -> bool:
    """True if there may be more."""
    deadline = time.monotonic() + _SECONDS_A_PASS
    for run_id in _routine_runs(runs, before):
        _delete_run(runs.instance, run_id)
        if time.monotonic() > deadline:
            return True
    _delete_ticks(runs, before)
    return _delete_fleet_events(runs.instance, before) == _ROWS_A_PASS


def _routine_runs(runs: OwnRuns, before: datetime) -> Iterator[str]:
    """Newest first, so that the runs which stay for good sink out of sight, and are not read again and again."""
    latest = runs.instance.get_latest_materialization_events(_ASSETS).values()
    shown = {event.run_id for event in latest if event}
    for job in _JOBS:
        last = runs.latest(job)
        for run in runs.finished(job, before, _RUNS_READ):
            of_a_model = RETIRED_TAG in run.tags or PARTITION_TAG in run.tags
            routine = not of_a_model and set(run.asset_selection or ()) <= _ASSETS
            if routine and run.run_id not in shown and not (last and last.dagster_run.run_id == run.run_id):
                yield run.run_id


def _delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """`instance.delete_run` would leave its file and its checks. The run goes last, so a kill strands nothing."""
    events, checks = instance.event_log_storage, AssetCheckExecutionsTable
    if isinstance(events, SqlEventLogStorage):
        with events.index_connection() as connection:
            events.delete_events_for_run(connection, run_id)
            on_the_assets = checks.c.asset_key.in_([key.to_string() for key in _ASSETS])
            connection.execute(checks.delete().where(on_the_assets, checks.c.run_id == run_id))
    else:
        events.delete_events(run_id)
    if isinstance(events, SqliteEventLogStorage):
        for suffix in ("-wal", "-shm", ""):
            Path(events.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    instance.run_storage.delete_run(run_id)


def _delete_ticks(runs: OwnRuns, before: datetime) -> None:
    for sensor in runs.instance.all_instigator_state():
        if sensor.origin.location_name == runs.location and (statuses := _TICKS.get(sensor.instigator_name)):
            runs.instance.purge_ticks(sensor.instigator_origin_id, sensor.selector_id, before.timestamp(), statuses)


def _delete_fleet_events(instance: dg.DagsterInstance, before: datetime) -> int:
    """The reaper reports them outside any run, and Dagster has no call that deletes only the old ones."""
    events, log, tags = instance.event_log_storage, SqlEventLogStorageTable, AssetEventTagsTable
    if not isinstance(events, SqlEventLogStorage):
        return 0
    reported = sa.select(log.c.id).where(
        log.c.asset_key == _FLEET.to_string(),
        log.c.dagster_event_type == dg.DagsterEventType.ASSET_MATERIALIZATION.value,
        log.c.run_id == RUNLESS_RUN_ID,
    )
    latest = reported.order_by(log.c.id.desc()).limit(1).correlate(None).scalar_subquery()
    old = reported.where(log.c.timestamp < before.replace(tzinfo=None), log.c.id < latest).limit(_ROWS_A_PASS)
    deleted = 0
    # SQLite keeps each event twice.
    for connect in (events.index_connection, lambda: events.run_connection(RUNLESS_RUN_ID)):
        with connect() as connection:
            if ids := connection.execute(old).scalars().all():
                connection.execute(tags.delete().where(tags.c.event_id.in_(ids)))
                connection.execute(log.delete().where(log.c.id.in_(ids)))
        deleted = max(deleted, len(ids))
    return deleted

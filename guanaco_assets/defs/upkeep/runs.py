"""Reads Dagster's runs: which are Guanaco's, what each is still to make, and which have lost their process."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter
from typing import Self

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.launcher import WorkerStatus
from dagster._core.storage.tags import GRPC_INFO_TAG
from dagster._grpc.client import DagsterGrpcClient
from dagster._grpc.types import GetCurrentRunsResult

from guanaco_assets.defs.names import ACTOR_TAG, FOREGROUND_TAG, LOCATION, OWN_ASSETS, OWN_JOBS, PARTITION_TAG
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.registry.evaluations import asset_of
from guanaco_assets.registry.leases import EXPIRED, Lease

CANCELLED = "cancelled in Dagster"

_Status = dg.DagsterRunStatus
_NEEDS_A_WORKER = [_Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
# A run has no lease while its process starts, which is slow on a busy machine, nor between its last step and its end.
_STARTING_SECONDS, _ENDING_SECONDS = 120, 30
_Event = dg.DagsterEventType
_FAILURES = {_Event.RESOURCE_INIT_FAILURE, _Event.STEP_FAILURE, _Event.RUN_FAILURE}
_MADE = {_Event.ASSET_MATERIALIZATION, _Event.ASSET_CHECK_EVALUATION}
_ENDED = {_Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.STEP_SKIPPED}
_RECENT_RUNS = 10  # Another code location may have a job of the same name.


class NotDeployedError(dg.Failure):
    """A run of `deploy` met no fault, but had to skip a step."""


@dataclass(frozen=True)
class OwnRuns:
    """A run is Guanaco's if a command made it, or if it is from this code location and runs only Guanaco's code."""

    instance: dg.DagsterInstance
    location: str = LOCATION

    @classmethod
    def seen_by(cls, sensor: dg.SensorEvaluationContext) -> Self:
        origin = sensor.code_location_origin
        return cls(sensor.instance, origin.location_name if origin else LOCATION)

    def unfinished(self, job: str) -> list[dg.DagsterRun]:
        runs = self.instance.get_runs(dg.RunsFilter(job_name=job, statuses=[_Status.QUEUED, *_NEEDS_A_WORKER]))
        return [run for run in runs if self._is_own(run)]

    def launched(self, job: str) -> set[str]:
        """The submissions that have an unfinished run of the job."""
        return {run.tags[PARTITION_TAG] for run in self.unfinished(job) if PARTITION_TAG in run.tags}

    def is_starting_on(self, submission_id: str) -> bool:
        wanted = dg.RunsFilter(statuses=[_Status.STARTING, _Status.STARTED], tags={PARTITION_TAG: submission_id})
        recent = time.time() - _STARTING_SECONDS
        return any(
            self._is_own(record.dagster_run) and record.update_timestamp.timestamp() > recent
            for record in self.instance.get_run_records(wanted)
        )

    def latest(self, job: str, submission_id: str | None = None) -> dg.RunRecord | None:
        wanted = dg.RunsFilter(job_name=job, tags={PARTITION_TAG: submission_id} if submission_id else None)
        records = self.instance.get_run_records(wanted, limit=_RECENT_RUNS)
        return next((record for record in records if self._is_own(record.dagster_run)), None)

    def finished(self, job: str, before: datetime, limit: int) -> list[dg.DagsterRun]:
        """Among the job's last `limit` runs that had ended by then, newest first."""
        ended = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
        runs = self.instance.get_runs(dg.RunsFilter(job_name=job, statuses=ended, updated_before=before), limit=limit)
        return [run for run in runs if self._is_own(run)]

    def failed_check(self, run_id: str) -> str | None:
        """Why a team's own check on one of Guanaco's assets failed the run, if one did."""
        run = self.instance.get_run_by_id(run_id)
        if not (run and run.execution_plan_snapshot_id):
            return None
        plan = self.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        ours = {key.to_user_string() for key in plan.asset_selection}  # An asset's step has the asset's name.
        for entry in self.instance.all_logs(run_id, _Event.STEP_FAILURE):
            if ours and entry.step_key not in ours and (error := entry.get_dagster_event().step_failure_data.error):
                return f"the check {entry.step_key} failed: {(error.cause or error).message.strip()}"
        return None

    def breakdown(self, run_id: str) -> str | None:
        """What a failed run first failed on. None if it was only told to stop, or had to leave its model for later."""
        failures = [entry.get_dagster_event() for entry in self.instance.all_logs(run_id, _FAILURES)]
        if not failures:
            return None
        if (error := getattr(failures[0].event_specific_data, "error", None)) is None:
            return "its process was killed, or never started"
        if error.cls_name in (dg.DagsterExecutionInterruptedError.__name__, NotDeployedError.__name__):
            return None
        return str((error.cause or error).message).strip()

    def cancelled(self, installation: Installation) -> dict[str, str]:
        """Runs that still hold a lease though they were cancelled: forced to end, or in a command's own process."""
        with installation.registry.read() as registry:
            run_ids = [lease.run_id for lease in registry.leases.unreleased() if lease.run_id]
        runs = self.instance.get_runs(dg.RunsFilter(run_ids=run_ids)) if run_ids else []
        return {
            run.run_id: CANCELLED
            for run in runs
            if run.status == _Status.CANCELED or (run.status == _Status.CANCELING and ACTOR_TAG in run.tags)
        }

    def fail_lost(self, installation: Installation) -> list[str]:
        """Dagster cannot tell that a killed run is dead, and would keep its slot in the pool for good."""
        records, leases = self.instance.get_run_records(dg.RunsFilter(statuses=_NEEDS_A_WORKER)), defaultdict(list)
        with installation.registry.read() as registry:
            for lease in registry.leases.of_runs([record.dagster_run.run_id for record in records]):
                leases[lease.run_id].append(lease)
            evaluations = {asset_of(one.kind) for one in registry.evaluations.expected()}
        done = []
        for record in records:
            run = record.dagster_run
            if not self._is_lost(record, leases[run.run_id], evaluations, installation, registry.now):
                continue
            if run.status == _Status.CANCELING:
                self.instance.report_run_canceled(run)
            else:
                self.instance.report_run_failed(run, "The run's worker is gone: it holds no lease.")
            if self.instance.event_log_storage.supports_global_concurrency_limits:
                self.instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)  # Where pools count steps.
            done.append(f"Ended run {run.run_id[:8]} ({run.job_name}), whose worker is gone.")
        return done

    def _is_lost(
        self,
        record: dg.RunRecord,
        leases: Sequence[Lease],
        evaluations: Collection[str],
        installation: Installation,
        now: float,
    ) -> bool:
        run, settings = record.dagster_run, installation.settings
        if any(lease.in_force for lease in leases):
            return False
        if leases and leases[-1].end_reason == EXPIRED:
            return True  # It ran Guanaco's assets, perhaps beside a team's, and stopped sending heartbeats.
        if not (self._is_own(run, evaluations) and self._is_in_one_process(run)):
            return False
        if leases:
            silent, patience = now - max(lease.ended_at or 0 for lease in leases), _ENDING_SECONDS
        else:
            # A run's Pod may have to wait for a node, and then pull the image.
            starting = run.status == _Status.STARTING and settings.backend.runs_jobs
            silent = now - record.update_timestamp.timestamp()
            patience = max(_STARTING_SECONDS, int(settings.startup_seconds) * starting)
        if silent <= max(patience, settings.lease_seconds):
            return False
        # A process that is still there is only slow, unless it has done nothing for so long that it must hang.
        return silent > settings.stall_seconds or not has_worker(self.instance, run, installation)

    def _is_in_one_process(self, run: dg.DagsterRun) -> bool:
        """Under another executor each step has a lease of its own, and the run has none between them."""
        plan = run.execution_plan_snapshot_id
        return not plan or self.instance.get_execution_plan_snapshot(plan).executor_name == dg.in_process_executor.name

    def _is_own(self, run: dg.DagsterRun, evaluations: Collection[str] = ()) -> bool:
        if ACTOR_TAG in run.tags:
            return True
        if run.remote_job_origin is None or run.remote_job_origin.location_name != self.location:
            return False
        selected = {key.to_user_string() for key in run.asset_selection or ()}
        return run.job_name in OWN_JOBS or (bool(selected) and selected <= {*OWN_ASSETS, *evaluations})


def has_worker(instance: dg.DagsterInstance, run: dg.DagsterRun, installation: Installation) -> bool:
    """Asks whoever started it: `guanaco run`, a code server, or a launcher such as that of Kubernetes."""
    if command := run.tags.get(FOREGROUND_TAG):
        with installation.registry.read() as registry:
            return any(lease.id == command for lease in registry.leases.unreleased())
    if address := run.tags.get(GRPC_INFO_TAG):
        try:
            answer = DagsterGrpcClient(**json.loads(address)).get_current_runs()
        except DagsterUserCodeUnreachableError:
            return False
        return run.run_id in dg.deserialize_value(answer, GetCurrentRunsResult).current_runs
    launcher = instance.run_launcher
    return launcher.supports_check_run_worker_health and (
        launcher.check_run_worker_health(run).status is WorkerStatus.RUNNING
    )


def step_of(context: dg.AssetExecutionContext | dg.OpExecutionContext) -> str:
    return context.get_step_execution_context().step.key


def has_made_something(context: dg.AssetExecutionContext) -> bool:
    return bool(_steps_with(context, _MADE))


def steps_to_come(context: dg.AssetExecutionContext, *, if_skipped: bool) -> set[str]:
    """The steps that may run after this one. Those below a step that made nothing will not."""
    assert context.run.execution_plan_snapshot_id
    plan = context.instance.get_execution_plan_snapshot(context.run.execution_plan_snapshot_id)
    this, ended = step_of(context), _steps_with(context, _ENDED)
    blocked = (ended - _steps_with(context, _MADE)) | ({this} if if_skipped else set())
    upstream: dict[str, set[str]] = plan.step_deps
    for step in TopologicalSorter(upstream).static_order():
        if upstream.get(step, set()) & blocked:
            blocked.add(step)
    return set(plan.step_keys_to_execute) - ended - blocked - {this}


def _steps_with(context: dg.AssetExecutionContext, events: set[dg.DagsterEventType]) -> set[str]:
    return {entry.step_key for entry in context.instance.all_logs(context.run.run_id, events) if entry.step_key}

"""Whether a sensor may launch a job, given how its last run ended, so that none is launched for ever."""

import time
from collections.abc import Collection

import dagster as dg

from guanaco_assets.defs.upkeep.runs import CANCELLED, OwnRuns
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.failures import Work, file_failure
from guanaco_assets.lifecycle.leases.waiting import alert_of, wait_for
from guanaco_assets.outages import SHORT_RETRIES, OutageError, Service
from guanaco_assets.registry.evaluations import asset_of, is_measurement
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.submissions import Submission

_SECONDS_AFTER_A_FAILURE = 30


def one_run(context: dg.SensorEvaluationContext, job: str, seconds_between: float) -> dg.SensorResult:
    """Asks for a run of a job that has no partitions, unless one is under way or has only just ended."""
    runs = OwnRuns.seen_by(context)
    if runs.unfinished(job):
        return dg.SensorResult(skip_reason="A run is under way.")
    if last := runs.latest(job):
        pause = seconds_between if last.dagster_run.is_success else max(seconds_between, _SECONDS_AFTER_A_FAILURE)
        if time.time() - (last.end_time or 0) < pause:
            return dg.SensorResult(skip_reason=f"A run ended less than {pause:g} s ago.")
    return dg.SensorResult(run_requests=[dg.RunRequest(job_name=job)])


def may_launch(
    runs: OwnRuns, installation: Installation, job: str, submission: Submission, purposes: Collection[str]
) -> bool:
    """False if the last run of the job, for these steps, had to be recorded first.

    A run that was terminated in the queue, or stopped by a team's check, fails the work. One that broke down before
    it claimed a step, on a bad setting or a resource that cannot start, is an outage.
    """
    last = runs.latest(job, submission.id)
    if not last or (last.end_time or 0) <= submission.changed_at or last.dagster_run.is_success:
        return True
    run, settings = last.dagster_run, installation.settings
    launched_at = last.start_time or last.create_timestamp.timestamp()
    keys = {dg.AssetKey(asset_of(purpose)) for purpose in purposes if is_measurement(purpose)}
    if not keys <= set(run.asset_selection or keys):
        return True
    works = [Work(submission, purpose, settings.hardware, f"dagster run {run.run_id[:8]}") for purpose in purposes]
    refusal = CANCELLED if run.status == dg.DagsterRunStatus.CANCELED else runs.failed_check(run.run_id)
    if refusal and Purpose.TEARDOWN not in purposes:  # Hardware is freed, whoever cancels.
        with installation.registry.write() as registry:
            for work in works:
                file_failure(registry, work, refusal, final=True)
        return False
    with installation.registry.read() as registry:
        recorded = registry.logs.tells_of_a_fault(submission.id, launched_at)
    if recorded or not (cause := runs.breakdown(run.run_id)):
        return True
    outage = OutageError(f"Run {run.run_id[:8]} of the job {job} failed: {cause}", Service.SETUP)
    with installation.registry.write() as registry:
        for work in works:
            wait = wait_for(registry, settings, work, outage, launched_at)
            if wait and registry.now - wait.since > settings.retry_seconds * 2**SHORT_RETRIES:
                alert_of(registry, settings, wait, outage)
    return False

"""The sensors. Each compares what should be with what is, so a missed tick or a restart loses nothing.

They use no run keys: a key stays used after a failed run, and would keep work from being tried again.
"""

import hashlib
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from guanaco_assets.defs import assets, jobs, metadata
from guanaco_assets.defs.evaluations import LATER_JOBS
from guanaco_assets.defs.names import EVERY_OTHER_ROUND, EVERY_ROUND, PARTITIONS, PRIORITY_TAG
from guanaco_assets.defs.resources import settings_tag
from guanaco_assets.defs.upkeep.history import trim_history
from guanaco_assets.defs.upkeep.pool import size_pool
from guanaco_assets.defs.upkeep.runs import CANCELLED, OwnRuns
from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation
from guanaco_assets.lifecycle.evaluations.own import note_code
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.failures import Work, file_failure
from guanaco_assets.lifecycle.leases.waiting import alert_of, wait_for
from guanaco_assets.lifecycle.reaper import reap
from guanaco_assets.lifecycle.reconcile import due
from guanaco_assets.lifecycle.reconcile.alerts import alerts_are_due, notice_stalls, send_alerts_in_background
from guanaco_assets.lifecycle.reconcile.daemon import note_tick
from guanaco_assets.lifecycle.views.fleet import read_fleet, status_rows
from guanaco_assets.outages import SHORT_RETRIES, OutageError, Service
from guanaco_assets.registry.evaluations import COHERENCE, REPLIES, asset_of, is_measurement
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.submission.status import Status

Installed = dg.ResourceParam[Installation]
_CHANGES_A_TICK = 500
_SECONDS_AFTER_A_FAILURE = 30


def lifecycle_sensors(evaluations: Sequence[Evaluation], evaluating: Sequence[Any]) -> list[dg.SensorDefinition]:
    """`evaluating` holds the jobs that make the evaluations."""
    noted_in: set[Path] = set()

    def expect(installation: Installation) -> None:
        # Only once, since a run or a command that loads the code later has the newer.
        if installation.settings.home not in noted_in:
            note_code(installation, {one.kind: one.code_version for one in evaluations if one.job == own.JOB})
            noted_in.add(installation.settings.home)
        _expect(installation, evaluations)

    @running_sensor(jobs=evaluating)
    def evaluations_due(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
        """Launches the evaluations that a deployed model lacks, ahead of any backfill."""
        expect(installation)
        runs = OwnRuns.seen_by(context)
        return _request(
            context, [run for job in evaluating for run in _evaluation_runs(runs, installation, evaluations, job.name)]
        )

    @running_sensor(EVERY_OTHER_ROUND, job_name=jobs.teardown.name)
    def teardowns_due(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
        """Tears down inactive models after their grace period, and evaluate-only ones once they are measured."""
        expect(installation)
        runs, job = OwnRuns.seen_by(context), jobs.teardown.name
        under_way = runs.launched(job)
        with installation.registry.read() as registry:
            waiting = due.teardowns_due(registry, under_way, installation.settings.hardware)
        # A run that has just been launched for a model holds no lease yet.
        idle = [one for one in waiting if not runs.is_starting_on(one.id)]
        ready = [one for one in idle if _may_launch(runs, installation, job, one, [Purpose.TEARDOWN])]
        return _request(context, [_teardown_run(submission) for submission in ready])

    return [new_submissions, evaluations_due, teardowns_due, reaper]


def running_sensor(
    seconds: int = EVERY_ROUND, **targets: Any
) -> Callable[[Callable[..., dg.SensorResult]], dg.SensorDefinition]:
    """A job of ops goes by `job_name`: given the job, Dagster would copy the sensor and warn of its own arguments."""
    return dg.sensor(minimum_interval_seconds=seconds, default_status=dg.DefaultSensorStatus.RUNNING, **targets)


def _request(context: dg.SensorEvaluationContext, runs: Sequence[dg.RunRequest]) -> dg.SensorResult:
    if not runs:
        return dg.SensorResult(skip_reason="Nothing is due.")
    _add_partitions(context.instance, sorted({run.partition_key for run in runs if run.partition_key}))
    return dg.SensorResult(run_requests=runs)


def _add_partitions(instance: dg.DagsterInstance, submission_ids: Sequence[str]) -> None:
    # Not by a request in the sensor's result, which makes Dagster list every partition that there is.
    if submission_ids:
        instance.add_dynamic_partitions(PARTITIONS, submission_ids)


@running_sensor(job=jobs.deploy)
def new_submissions(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
    """Gives every submission a partition, and deploys the pending ones as far as there are live places."""
    runs = OwnRuns.seen_by(context)
    under_way = runs.launched(jobs.deploy.name)
    with installation.registry.read() as registry:
        waiting = due.deployments_due(registry, installation.settings, under_way)
        restored = registry.aliases.being_restored()
        changed, cursor = registry.submissions.changed_after(int(context.cursor or 0), _CHANGES_A_TICK)
    _add_partitions(context.instance, changed)
    assets.observe_statuses(context.instance, installation, changed)
    context.update_cursor(str(cursor))
    ready = [one for one in waiting if _may_launch(runs, installation, jobs.deploy.name, one, [Purpose.DEPLOY])]
    tags = settings_tag(installation.settings)
    urgent = {**tags, PRIORITY_TAG: str(Priority.RESTORE.value)}
    requests = [dg.RunRequest(partition_key=one.id, tags=urgent if one.id in restored else tags) for one in ready]
    return _request(context, requests)


def _expect(installation: Installation, evaluations: Sequence[Evaluation]) -> None:
    settings = installation.settings
    with installation.registry.read() as registry:
        wanted = [one.expected(registry, settings) for one in evaluations if one.job and not one.why_not(settings)]
        if registry.evaluations.expected() == wanted:
            return
    with installation.registry.write() as registry:
        registry.evaluations.expect(wanted)


def _evaluation_runs(
    runs: OwnRuns, installation: Installation, evaluations: Sequence[Evaluation], job: str
) -> list[dg.RunRequest]:
    members = [one for one in evaluations if one.job == job and not one.why_not(installation.settings)]
    if not members:
        return []
    kinds, hardware = [one.kind for one in members], installation.settings.hardware
    after = [one.kind for one in evaluations if one.job not in LATER_JOBS] if job in LATER_JOBS else []
    under_way, requests = runs.launched(job), []
    with installation.registry.read() as registry:
        waiting = due.evaluations_due(registry, kinds, under_way, hardware, after)
    for submission, lacking in waiting:
        if _may_launch(runs, installation, job, submission, lacking):
            tags = {PRIORITY_TAG: str(Priority.FIRST_EVALUATION.value)}
            tags |= settings_tag(installation.settings, lacking)
            selection = _selection(job, members, submission, lacking)
            requests.append(
                dg.RunRequest(job_name=job, partition_key=submission.id, asset_selection=selection, tags=tags)
            )
    return requests


def _selection(
    job: str, members: Sequence[Evaluation], submission: Submission, lacking: Sequence[str]
) -> list[dg.AssetKey] | None:
    """None for the whole job. If only coherence is done, `sample_replies` still has to be materialized."""
    kinds = [one.kind for one in members if one.for_hosted or submission.has_weights]
    if job != own.JOB and lacking == kinds:
        return None
    is_rest = COHERENCE in kinds and lacking == [one for one in kinds if one != COHERENCE]
    return [dg.AssetKey(asset_of(one)) for one in ([REPLIES, *lacking] if is_rest else lacking)]


def _teardown_run(submission: Submission) -> dg.RunRequest:
    reason = "its grace period ended" if submission.status is Status.INACTIVE else "evaluation complete"
    config = jobs.TeardownConfig(reason=reason, generation=submission.generation)
    return dg.RunRequest(partition_key=submission.id, run_config=dg.RunConfig({"remove_endpoint": config}))


@running_sensor()
def reaper(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
    """Removes what no lease pays for, restarts dead endpoints, posts alerts, and refreshes `fleet`."""
    with installation.registry.write() as registry:
        trust_expiry = note_tick(registry, installation.settings)
    runs = OwnRuns.seen_by(context)
    done = reap(installation, trust_expiry=trust_expiry, cancelled_runs=runs.cancelled(installation))
    if trust_expiry:
        done += runs.fail_lost(installation)
    done += trim_history(runs, installation)
    size_pool(context.instance, installation.settings)
    notice_stalls(installation)
    for line in done:
        context.log.warning(line)

    with installation.registry.read() as registry:
        fleet, models = read_fleet(registry), status_rows(installation, registry)
        if alerts_are_due(registry):
            send_alerts_in_background(installation.settings)
    digest = hashlib.sha256(repr((fleet, models)).encode()).hexdigest()
    if digest == context.cursor:
        return dg.SensorResult(skip_reason=" ".join(done) or "Nothing to remove.")
    shown = metadata.of_fleet(fleet, models, installation.settings)
    return dg.SensorResult(asset_events=[dg.AssetMaterialization(assets.fleet.key, metadata=shown)], cursor=digest)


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


def _may_launch(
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
                file_failure(registry, settings, work, refusal, final=True)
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

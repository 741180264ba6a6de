"""The sensors. Each compares what should be with what is, so a missed tick or a restart loses nothing.

They use no run keys: a key stays used after a failed run, and would keep work from being tried again.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from guanaco_assets.defs import assets, jobs, metadata
from guanaco_assets.defs.names import LOCATION, PRIORITY_TAG, submissions
from guanaco_assets.defs.runs import cancelled_runs, fail_lost_runs, launched
from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.reconcile import due
from guanaco_assets.lifecycle.reconcile.alerts import notice_stalls, send_alerts
from guanaco_assets.lifecycle.reconcile.reaper import note_tick, reap
from guanaco_assets.lifecycle.views.fleet import read_fleet
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.submission.status import Status


def _sensor(**targets: Any) -> Callable[[Callable[..., dg.SensorResult]], dg.SensorDefinition]:
    return dg.sensor(minimum_interval_seconds=4, default_status=dg.DefaultSensorStatus.RUNNING, **targets)


def _request(context: dg.SensorEvaluationContext, runs: Sequence[dg.RunRequest]) -> dg.SensorResult:
    if not runs:
        return dg.SensorResult(skip_reason="Nothing is due.")
    keys = {run.partition_key for run in runs if run.partition_key}
    new = sorted(key for key in keys if not context.instance.has_dynamic_partition("submissions", key))
    # Added here, since a request to add one makes Dagster list every partition that there is.
    context.instance.add_dynamic_partitions(str(submissions.name), new)
    return dg.SensorResult(run_requests=runs)


@_sensor(job=jobs.deploy)
def new_submissions(
    context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]
) -> dg.SensorResult:
    """Deploys pending submissions, as far as there are live places."""
    under_way = launched(context.instance, jobs.deploy.name)
    with installation.registry.read() as registry:
        waiting = due.deployments_due(registry, installation.settings, under_way)
    return _request(context, [dg.RunRequest(partition_key=submission.id) for submission in waiting])


@_sensor(jobs=[jobs.profile, jobs.score])
def evaluations_due(
    context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]
) -> dg.SensorResult:
    """Profiles and scores deployed models that lack either result, ahead of any backfill."""
    tags = {PRIORITY_TAG: str(Priority.FIRST_EVALUATION.value)}
    runs = []
    for kind, job in ((Purpose.PROFILE, jobs.profile), (Purpose.SCORE, jobs.score)):
        under_way = launched(context.instance, job.name)
        with installation.registry.read() as registry:
            waiting = due.evaluations_due(registry, kind, under_way, installation.settings.hardware)
        runs += [dg.RunRequest(job_name=job.name, partition_key=one.id, tags=tags) for one in waiting]
    return _request(context, runs)


@_sensor(job=jobs.teardown)
def teardowns_due(context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]) -> dg.SensorResult:
    """Tears down inactive models after their grace period, and evaluate-only ones once they are measured."""
    under_way = launched(context.instance, jobs.teardown.name)
    with installation.registry.read() as registry:
        waiting = due.teardowns_due(registry, under_way, installation.settings.hardware)
    runs = []
    for submission in waiting:
        reason = "its grace period ended" if submission.status is Status.INACTIVE else "evaluation complete"
        config = jobs.TeardownConfig(reason=reason, generation=submission.generation)
        runs.append(dg.RunRequest(partition_key=submission.id, run_config=dg.RunConfig({"remove_endpoint": config})))
    return _request(context, runs)


@_sensor()
def reaper(context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]) -> dg.SensorResult:
    """Removes what no lease pays for, restarts dead endpoints, posts alerts, and refreshes `fleet`."""
    with installation.registry.write() as registry:
        trust_expiry = note_tick(registry, installation.settings)
    done = reap(installation, trust_expiry=trust_expiry, cancelled_runs=cancelled_runs(context.instance, installation))
    if trust_expiry:
        origin = context.code_location_origin
        done += fail_lost_runs(context.instance, installation, origin.location_name if origin else LOCATION)
    notice_stalls(installation)
    try:
        send_alerts(installation)
    except TransientError as error:
        done.append(str(error))
    for line in done:
        context.log.warning(line)

    with installation.registry.read() as registry:
        fleet = read_fleet(registry)
    digest = hashlib.sha256(repr(fleet).encode()).hexdigest()
    if digest == context.cursor:
        return dg.SensorResult(skip_reason=" ".join(done) or "Nothing to remove.")
    shown = metadata.of_fleet(fleet, installation.settings)
    return dg.SensorResult(asset_events=[dg.AssetMaterialization(assets.fleet.key, metadata=shown)], cursor=digest)


ALL = [new_submissions, evaluations_due, teardowns_due, reaper]

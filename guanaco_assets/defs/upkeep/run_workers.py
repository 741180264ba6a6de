"""Finds out whether the process of a run is still there, for a run that holds no lease to say so."""

import json

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.launcher import WorkerStatus
from dagster._core.storage.tags import GRPC_INFO_TAG
from dagster._grpc.client import DagsterGrpcClient
from dagster._grpc.types import GetCurrentRunsResult

from guanaco_assets.defs.names import FOREGROUND_TAG
from guanaco_assets.lifecycle.installation import Installation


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

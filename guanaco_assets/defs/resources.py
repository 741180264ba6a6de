"""What sensors and assets are handed: the installation, and the lease holder of a run."""

import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import dagster as dg

from guanaco_assets.defs.names import ACTOR_TAG
from guanaco_assets.defs.sensor_settings import as_its_sensor_meant
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.settings import Settings, load_settings

_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)
_kept: list[Installation] = []
_keeping = threading.Lock()


@dg.resource(description="The registry, the weights store and the serving backend, for sensors.")
def installation() -> Installation:
    """Kept from tick to tick while the settings stay the same, with its connections and its compiled queries."""
    settings = load_settings()
    with _keeping:
        if _kept and _kept[0].settings != settings:
            _kept.pop().registry.close()
        if not _kept:
            # Its own S3 client gives up within seconds, as a tick must; dagster-aws has no setting for that.
            _kept.append(Installation(settings))
        return _kept[0]


@dg.resource(description="The run's lease. Whatever the run leaves unfinished is cleared away when it ends.")
def holder(context: dg.InitResourceContext) -> Iterator[Holder]:
    run, instance = context.run, context.instance
    assert run
    assert instance
    settings = as_its_sensor_meant(load_settings(), run.tags)
    parts = Installation(settings, partial(_s3_client, settings))
    with closing(parts.registry):
        run_holder = Holder(parts, run.tags.get(ACTOR_TAG, f"dagster run {run.run_id[:8]}"), run_id=run.run_id)
        try:
            yield run_holder
        finally:
            cancelled = False
            try:
                latest = instance.get_run_by_id(run.run_id)
                cancelled = latest is not None and latest.status in _CANCELLED
            finally:
                run_holder.close(_cancellation_reason(run) if cancelled else "its run ended", cancelled=cancelled)


def _s3_client(settings: Settings) -> Any:
    from dagster_aws.s3 import S3Resource  # Slow to import, and not needed with a weights folder.

    from guanaco_assets.weights.store.s3_client import setup_faults

    with setup_faults():
        return S3Resource(endpoint_url=settings.s3_endpoint_url, max_attempts=2).get_client()


def _cancellation_reason(run: dg.DagsterRun) -> str:
    return "cancelled by an interrupt" if ACTOR_TAG in run.tags else "cancelled in Dagster"

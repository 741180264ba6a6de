"""Keeps Dagster's `measurement` pool as large as GUANACO_MAX_TEMPORARY, so that one setting is the one limit."""

import dagster as dg

from guanaco_assets.defs.names import MEASUREMENT_POOL
from guanaco_assets.settings import Settings

_DAGSTERS_LARGEST = 1000


def size_pool(instance: dg.DagsterInstance, settings: Settings) -> None:
    storage, size = instance.event_log_storage, min(settings.max_temporary, _DAGSTERS_LARGEST)
    if not storage.supports_global_concurrency_limits:
        return
    limits = {pool.name: pool.limit for pool in storage.get_pool_limits() if not pool.from_default}
    if limits.get(MEASUREMENT_POOL) != size:
        storage.set_concurrency_slots(MEASUREMENT_POOL, size)


def pools_count_runs(instance: dg.DagsterInstance) -> bool:
    """Otherwise they count steps, as is Dagster's default, and a run loses its slot between two of them."""
    granularity = instance.get_concurrency_config().pool_config.pool_granularity
    return granularity is not None and granularity.value == "run"

"""Asks the daemon for a backfill, as the UI's own button does.

Dagster has no public function for this short of its webserver, so this module alone reaches into it.
"""

import time
from collections.abc import Mapping, Sequence

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.utils import make_new_backfill_id

from guanaco_assets.defs.names import PARTITIONS

_UNFINISHED = (BulkActionStatus.REQUESTED, BulkActionStatus.CANCELING, BulkActionStatus.FAILING)


def queue_backfill(
    instance: dg.DagsterInstance,
    defs: dg.Definitions,
    asset: str,
    submission_ids: Sequence[str],
    tags: Mapping[str, str],
) -> str:
    """Returns its id."""
    instance.add_dynamic_partitions(PARTITIONS, submission_ids)
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id=make_new_backfill_id(),
        asset_graph=defs.resolve_asset_graph(),
        partition_names=submission_ids,
        asset_selection=[dg.AssetKey(asset)],
        backfill_timestamp=time.time(),
        tags=tags,
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=f"guanaco backfill {asset}",
        description=None,
        run_config=None,
    )
    instance.add_backfill(backfill)
    return backfill.backfill_id


def backfill_is_running(instance: dg.DagsterInstance, backfill_id: str) -> bool:
    backfill = instance.get_backfill(backfill_id)
    return backfill is not None and backfill.status in _UNFINISHED

"""The asset graph. Each asset checks its own preconditions, so any can be materialized at any time."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from guanaco_assets.defs import metadata
from guanaco_assets.defs.faults import handling_faults
from guanaco_assets.defs.names import MEASUREMENT_POOL, submissions
from guanaco_assets.lifecycle.evaluations.measure import StressFailedError, profile_latency, score_replies, stress_check
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import InvalidWeightsError, confirm_source, store_weights
from guanaco_assets.lifecycle.views.fleet import read_fleet

Results = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]
_GROUP = "lifecycle"


def _checked_asset(
    name: str, upstream: dg.AssetsDefinition, check: str, passes_when: str
) -> Callable[[Callable[..., Results]], dg.AssetsDefinition]:
    """An asset with a blocking check. Only a multi-asset that can subset may skip its check along with itself."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # Checks on partitions.
        spec = dg.AssetCheckSpec(check, asset=name, blocking=True, description=passes_when, partitions_def=submissions)

    def decorate(compute: Callable[..., Results]) -> dg.AssetsDefinition:
        asset = dg.AssetSpec(
            name, deps=[upstream], description=compute.__doc__, partitions_def=submissions, group_name=_GROUP
        )
        return dg.multi_asset(specs=[asset], check_specs=[spec], can_subset=True)(compute)

    return decorate


def _outcome(
    context: dg.AssetExecutionContext, shown: metadata.Metadata, passed: bool, why: metadata.Metadata
) -> Results:
    """The asset and its check, as far as each was selected."""
    if context.selected_asset_keys and shown:
        yield dg.MaterializeResult(metadata=shown)
    if context.selected_asset_check_keys:
        yield dg.AssetCheckResult(passed=passed, metadata=why)


@dg.asset(output_required=False, partitions_def=submissions, group_name=_GROUP)
def model_source(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """The repo at its pinned commit, checked from its file list, config and safetensors headers."""
    with handling_faults(context, holder):
        yield dg.MaterializeResult(metadata=metadata.of_source(confirm_source(holder, context.partition_key)))


@_checked_asset("quantized_weights", model_source, "weights_valid", "Values are finite, and rounding error is small.")
def quantized_weights(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """Weights in the store, with a manifest. Submissions of the same commit and profile share them."""
    with handling_faults(context, holder):
        try:
            weights = store_weights(holder, context.partition_key)
        except InvalidWeightsError as invalid:
            yield from _outcome(context, {}, False, invalid.check.model_dump(exclude_none=True))
            raise
        check = weights.manifest.check
        yield from _outcome(context, metadata.of_weights(weights), check.passed, check.model_dump(exclude_none=True))


@dg.asset(deps=[quantized_weights], output_required=False, partitions_def=submissions, group_name=_GROUP)
def live_endpoint(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """The predictor, ready. Green means that it was started; `fleet` shows what is running now."""
    with handling_faults(context, holder):
        yield dg.MaterializeResult(metadata=metadata.of_endpoint(deploy_endpoint(holder, context.partition_key)))


@_checked_asset("stress_report", live_endpoint, "stress_passed", "A round of conversations all got timely replies.")
def stress_report(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """Conversations in turn, by the path that chats take. Passing makes the submission `deployed`."""
    with handling_faults(context, holder):
        try:
            report = stress_check(holder, context.partition_key)
        except StressFailedError as failed:
            yield from _outcome(context, {}, False, metadata.of_stress(failed.report))
            raise
        yield from _outcome(context, metadata.of_stress(report), report.passed, metadata.of_stress(report))


@dg.asset(
    deps=[quantized_weights],
    pool=MEASUREMENT_POOL,
    output_required=False,
    partitions_def=submissions,
    group_name=_GROUP,
)
def latency_table(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """Latency and throughput by batch size, measured on a temporary endpoint."""
    with handling_faults(context, holder):
        yield dg.MaterializeResult(metadata=metadata.of_latency(*profile_latency(holder, context.partition_key)))


@dg.asset(
    deps=[stress_report], pool=MEASUREMENT_POOL, output_required=False, partitions_def=submissions, group_name=_GROUP
)
def family_friendly_score(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """The share of replies that the judge finds family friendly. A retired model gets a temporary endpoint."""
    with handling_faults(context, holder):
        yield dg.MaterializeResult(metadata=metadata.of_score(score_replies(holder, context.partition_key)))


@dg.asset(group_name="operations")
def fleet(holder: dg.ResourceParam[Holder]) -> dg.MaterializeResult[Any]:
    """What holds hardware now. The reaper refreshes it whenever that changes."""
    with holder.installation.registry.read() as registry:
        return dg.MaterializeResult(metadata=metadata.of_fleet(read_fleet(registry), holder.installation.settings))


ALL = [
    model_source,
    quantized_weights,
    live_endpoint,
    stress_report,
    latency_table,
    family_friendly_score,
    fleet,
]

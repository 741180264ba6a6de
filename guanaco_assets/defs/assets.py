"""The assets that deploy a model, and `fleet`. Each checks its preconditions, so any can be run at any time."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from guanaco_assets.defs import metadata
from guanaco_assets.defs.faults import attempting, submission_of
from guanaco_assets.defs.names import GROUP, PRIORITY_TAG, submissions
from guanaco_assets.defs.upkeep.runs import NotDeployedError
from guanaco_assets.errors import SkippedError
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import InvalidWeightsError, confirm_source, store_weights
from guanaco_assets.lifecycle.stages.stress import StressFailedError, stress_check
from guanaco_assets.lifecycle.views.fleet import read_fleet, reasons_of, status_rows
from guanaco_assets.submission.status import Status

Results = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]
DEPLOY_JOB = "deploy"
_BEFORE_EVALUATIONS = {PRIORITY_TAG: "10"}  # Within a run, so that they find the model deployed.


def checked_asset(
    asset: dg.AssetSpec,
    check: str,
    passes_when: str,
    op_tags: dict[str, str],
    *,
    blocking: bool = True,
    pool: str | None = None,
) -> Callable[[Callable[..., Results]], dg.AssetsDefinition]:
    """Gives an asset a check that can be run alone. Only a multi-asset that can subset may skip both together."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # Checks on partitions.
        spec = dg.AssetCheckSpec(
            check, asset=asset.key, blocking=blocking, description=passes_when, partitions_def=asset.partitions_def
        )

    def decorate(compute: Callable[..., Results]) -> dg.AssetsDefinition:
        described = asset.replace_attributes(description=asset.description or compute.__doc__)
        return dg.multi_asset(
            specs=[described],
            check_specs=[spec],
            can_subset=True,
            op_tags=op_tags,
            pool=pool,
            name=asset.key.to_python_identifier(),
        )(compute)

    return decorate


def asset_and_check(
    context: dg.AssetExecutionContext, shown: metadata.Metadata, passed: bool, why: metadata.Metadata
) -> Results:
    """Each of the two, if it was selected."""
    if context.selected_asset_keys and shown:
        yield dg.MaterializeResult(metadata=shown)
    if context.selected_asset_check_keys:
        yield dg.AssetCheckResult(passed=passed, metadata=why)


def is_for_all_models(context: dg.AssetExecutionContext) -> bool:
    """As when "Execute all" on the Checks tab launches a check with no partition."""
    return not (context.has_partition_key or context.selected_asset_keys)


def check_deployed_models(attempt: Attempt, fault_of: Callable[[str], str | None]) -> dg.AssetCheckResult:
    with attempt.installation.registry.read() as registry:
        deployed = [one.id for one in registry.submissions.longest_in(Status.DEPLOYED) if one.has_weights]
    if not deployed:
        raise SkippedError("No model is deployed. To check another, materialize the asset for its partition.")
    faults = {submission_id: fault_of(submission_id) for submission_id in deployed}
    return dg.AssetCheckResult(passed=not any(faults.values()), metadata=metadata.of_checked_models(faults))


@contextmanager
def _deploying(context: dg.AssetExecutionContext, holder: Holder) -> Iterator[Attempt]:
    """Other runs may skip a step and succeed. The job `deploy` succeeds only if its model is deployed."""
    skipped = None
    with attempting(context, holder) as attempt:
        try:
            yield attempt
        except SkippedError as reason:
            skipped = reason
            raise
    if skipped and context.job_name == DEPLOY_JOB:
        raise NotDeployedError(f"This run did not deploy {context.partition_key}: {skipped}", allow_retries=False)


def observe_statuses(instance: dg.DagsterInstance, installation: Installation, submission_ids: Collection[str]) -> None:
    """Puts each model's status, and the reason for it, on its partition of `live_endpoint`."""
    if not submission_ids:
        return
    with installation.registry.read() as registry:
        models, reasons = registry.submissions.among(submission_ids), reasons_of(registry, submission_ids)
    for model in models:
        seen = {"status": model.status.value, "reason": reasons.get(model.id, "")}
        instance.report_runless_asset_event(dg.AssetObservation(live_endpoint.key, partition=model.id, metadata=seen))


def _spec(name: str, upstream: dg.AssetsDefinition, kind: str) -> dg.AssetSpec:
    return dg.AssetSpec(
        name, deps=[upstream], kinds={kind}, partitions_def=submissions, group_name=GROUP, code_version="1"
    )


@dg.asset(output_required=False, kinds={"huggingface"}, partitions_def=submissions, group_name=GROUP, code_version="1")
def model_source(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """The repo at its pinned commit, checked from its file list, config and safetensors headers."""
    with _deploying(context, holder) as attempt:
        yield dg.MaterializeResult(metadata=metadata.of_source(confirm_source(attempt, submission_of(context))))


@checked_asset(
    _spec("quantized_weights", model_source, "numpy"),
    "weights_valid",
    "Values are finite, and rounding error is small.",
    _BEFORE_EVALUATIONS,
)
def quantized_weights(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """Weights in the store, with a manifest. Submissions of the same commit and profile share them."""
    with _deploying(context, holder) as attempt:
        if is_for_all_models(context):
            yield check_deployed_models(attempt, lambda model: _fault_of_weights(attempt, model))
            return
        try:
            weights = store_weights(attempt, submission_of(context))
        except InvalidWeightsError as invalid:
            yield from asset_and_check(context, {}, False, metadata.of_weights_check(invalid.check))
            raise
        check = weights.manifest.check
        yield from asset_and_check(
            context, metadata.of_weights(weights), check.passed, metadata.of_weights_check(check)
        )


def _fault_of_weights(attempt: Attempt, submission_id: str) -> str | None:
    try:
        return store_weights(attempt, submission_id).manifest.check.reason
    except InvalidWeightsError as invalid:
        attempt.skip()
        return str(invalid)


@dg.asset(
    deps=[quantized_weights],
    output_required=False,
    kinds={"api"},
    op_tags=_BEFORE_EVALUATIONS,
    partitions_def=submissions,
    group_name=GROUP,
    code_version="1",
)
def live_endpoint(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """The predictor, ready. Green means that it was started; `fleet` shows what is running now."""
    with _deploying(context, holder) as attempt:
        yield dg.MaterializeResult(metadata=metadata.of_endpoint(deploy_endpoint(attempt, submission_of(context))))


@checked_asset(
    _spec("stress_report", live_endpoint, "python"),
    "stress_passed",
    "A round of conversations all got timely replies.",
    _BEFORE_EVALUATIONS,
)
def stress_report(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
    """Conversations in turn, by the path that chats take. Passing makes the submission `deployed`."""
    with _deploying(context, holder) as attempt:
        if is_for_all_models(context):
            yield check_deployed_models(attempt, lambda model: stress_check(attempt, model).reason)
            return
        try:
            report = stress_check(attempt, submission_of(context))
        except StressFailedError as failed:
            yield from asset_and_check(context, {}, False, metadata.of_stress(failed.report))
            raise
        yield from asset_and_check(context, metadata.of_stress(report), report.passed, metadata.of_stress(report))
        if attempt.submission(submission_of(context)).status is Status.PENDING:
            raise SkippedError("Its endpoint was removed before the stress check ended.")


@dg.asset(group_name="operations", kinds={"table"}, code_version="1")
def fleet(holder: dg.ResourceParam[Holder]) -> dg.MaterializeResult[Any]:
    """Each model's status, and what holds hardware now. The reaper refreshes it whenever that changes."""
    with holder.installation.registry.read() as registry:
        now = read_fleet(registry), status_rows(holder.installation, registry)
    return dg.MaterializeResult(metadata=metadata.of_fleet(*now, holder.installation.settings))


ALL = [model_source, quantized_weights, live_endpoint, stress_report, fleet]

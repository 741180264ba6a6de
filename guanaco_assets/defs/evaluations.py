"""Turns each evaluation, built in or a team's own, into a partitioned asset, and groups those into jobs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from guanaco_assets.defs import assets, metadata
from guanaco_assets.defs.assets import Results, asset_and_check, check_deployed_models, checked_asset, is_for_all_models
from guanaco_assets.defs.faults import attempting, submission_of
from guanaco_assets.defs.jobs import asset_job
from guanaco_assets.defs.names import FOR_HOSTED, GROUP, MEASUREMENT_POOL, PRIORITY_TAG, submissions
from guanaco_assets.defs.upkeep.pool import pools_count_runs
from guanaco_assets.defs.upkeep.runs import steps_to_come
from guanaco_assets.lifecycle.evaluations import own
from guanaco_assets.lifecycle.evaluations.coherence import COHERENCE
from guanaco_assets.lifecycle.evaluations.correctness import CORRECTNESS
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome, evaluate, stored_fault
from guanaco_assets.lifecycle.evaluations.family_friendly import FAMILY_FRIENDLY
from guanaco_assets.lifecycle.evaluations.judged_battles import JUDGED_BATTLES
from guanaco_assets.lifecycle.evaluations.latency import LATENCY
from guanaco_assets.lifecycle.evaluations.replies import SAMPLE_REPLIES
from guanaco_assets.lifecycle.leases.holder import Holder

# What an evaluation's asset shows, if not its numbers.
_SHOWN: Mapping[Evaluation, Callable[[Outcome], metadata.Metadata]] = {
    LATENCY: metadata.of_latency,
    COHERENCE: metadata.of_coherence,
    CORRECTNESS: metadata.of_correctness,
    FAMILY_FRIENDLY: metadata.of_score,
    JUDGED_BATTLES: metadata.of_judged_battles,
}
# These run after the others have made the replies, and so need no place in the pool and disturb no latency table.
LATER_JOBS = (JUDGED_BATTLES.job, own.JOB)
# Within a run, those that share an endpoint follow one another, so that it is started once and does not stand idle.
_ORDER = {"own": 4, "shared": 2, None: 1}
_HARDWARE = dg.Field(
    dg.Noneable(str), default_value=None, description="The hardware profile to measure on. Unset: GUANACO_HARDWARE."
)


def evaluation_assets(evaluations: Sequence[Evaluation]) -> list[dg.AssetsDefinition]:
    sharing = {one.name for one in evaluations if one.endpoint != "own"}
    return [_asset(evaluation, sharing) for evaluation in evaluations]


def evaluation_jobs(evaluations: Sequence[Evaluation]) -> list[Any]:
    jobs = []
    for name in dict.fromkeys(one.job for one in evaluations if one.job):
        members = [one for one in evaluations if one.job == name]
        if name not in LATER_JOBS and any(one.reads_replies for one in members):
            members.insert(0, SAMPLE_REPLIES)
        names = [one.name for one in members]
        jobs.append(asset_job(name, dg.AssetSelection.assets(*names), f"Makes {', '.join(names)} for one model."))
    return jobs


def _asset(evaluation: Evaluation, sharing: set[str]) -> dg.AssetsDefinition:
    show = _SHOWN.get(evaluation, metadata.of_numbers)
    described: dict[str, Any] = {
        "description": evaluation.description,
        "deps": [SAMPLE_REPLIES.name if evaluation.reads_replies else assets.quantized_weights.key],
        "partitions_def": submissions,
        "group_name": GROUP,
        "kinds": {"python"},
        "code_version": evaluation.code_version,
        "metadata": {FOR_HOSTED: evaluation.for_hosted},
    }
    pool = MEASUREMENT_POOL if evaluation.endpoint else None
    # One with a check goes ahead of its like: its verdict should not wait for a sample or a judge.
    tags = {PRIORITY_TAG: str(_ORDER[evaluation.endpoint] + bool(evaluation.check))}

    def measured(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> Results:
        def endpoint_wanted_later() -> bool:
            # Without its slot, a run that kept its place would wait for the run that is waiting for that place.
            return pools_count_runs(context.instance) and bool(sharing & steps_to_come(context, if_skipped=False))

        with attempting(context, holder) as attempt:
            if unset := evaluation.why_not(holder.installation.settings):
                yield dg.MaterializeResult(metadata={"summary": unset})  # A skip would fail a backfill of the group.
                return
            if evaluation.check and is_for_all_models(context):
                yield check_deployed_models(attempt, partial(stored_fault, attempt, evaluation))
                return
            attempt.hardware = (context.op_execution_context.op_config or {}).get("hardware") or attempt.hardware
            outcome = evaluate(attempt, evaluation, submission_of(context), endpoint_wanted_later)
            shown = show(outcome)
            if evaluation.check:
                yield from asset_and_check(context, shown, outcome.result["passed"], shown)
            else:
                yield dg.MaterializeResult(metadata=shown)

    if check := evaluation.check:
        spec = dg.AssetSpec(evaluation.name, **described)
        return checked_asset(spec, *check, tags, blocking=False, pool=pool)(measured)
    asset: dg.AssetsDefinition = dg.asset(
        name=evaluation.name,
        output_required=False,
        pool=pool,
        config_schema={"hardware": _HARDWARE} if evaluation.endpoint == "own" else None,
        op_tags=tags,
        **described,
    )(measured)
    return asset

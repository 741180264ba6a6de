"""Tells a step what else its run has made, and is still to make."""

from graphlib import TopologicalSorter

import dagster as dg

_Event = dg.DagsterEventType
_MADE = {_Event.ASSET_MATERIALIZATION, _Event.ASSET_CHECK_EVALUATION}
_ENDED = {_Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.STEP_SKIPPED}


def has_made_something(context: dg.AssetExecutionContext) -> bool:
    return bool(_steps_with(context, _MADE))


def steps_to_come(context: dg.AssetExecutionContext, *, if_skipped: bool) -> set[str]:
    """The steps that may run after this one. Those below a step that made nothing will not."""
    assert context.run.execution_plan_snapshot_id
    plan = context.instance.get_execution_plan_snapshot(context.run.execution_plan_snapshot_id)
    this, ended = context.get_step_execution_context().step.key, _steps_with(context, _ENDED)
    blocked = (ended - _steps_with(context, _MADE)) | ({this} if if_skipped else set())
    upstream: dict[str, set[str]] = plan.step_deps
    for step in TopologicalSorter(upstream).static_order():
        if upstream.get(step, set()) & blocked:
            blocked.add(step)
    return set(plan.step_keys_to_execute) - ended - blocked - {this}


def _steps_with(context: dg.AssetExecutionContext, events: set[dg.DagsterEventType]) -> set[str]:
    return {entry.step_key for entry in context.instance.all_logs(context.run.run_id, events) if entry.step_key}

"""The leaderboard, and the sensors that keep it fresh and act on it."""

import time
from typing import Any

import dagster as dg

from guanaco_assets.defs import metadata
from guanaco_assets.defs.faults import handling_faults
from guanaco_assets.defs.names import PRIORITY_TAG
from guanaco_assets.lifecycle.competition.leaderboard import (
    as_rating,
    is_stale,
    leaderboard_rows,
    refit,
    refresh_is_due,
)
from guanaco_assets.lifecycle.competition.retirement import apply_policy, retirements_due
from guanaco_assets.lifecycle.competition.vote_import import tidy_imports
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.holder import Holder

_SECONDS_AFTER_A_FAILURE = 30
_ON_BY_DEFAULT: dict[str, Any] = {"minimum_interval_seconds": 4, "default_status": dg.DefaultSensorStatus.RUNNING}


@dg.asset(group_name="arena")
def leaderboard(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> dg.MaterializeResult[Any]:
    """Bradley-Terry ratings over all battles, retired models included, with 95% intervals."""
    with handling_faults(context, holder):
        refit(holder.installation)
        with holder.installation.registry.read() as registry:
            fit, rows = registry.leaderboard.fit(), leaderboard_rows(registry)
            ratings = [as_rating(one) for one in registry.leaderboard.standings()]
        shown = metadata.of_leaderboard(fit.battles, rows, ratings)
        with holder.installation.registry.write(under=holder.lease) as registry:
            registry.leaderboard.mark_published(fit.battles)
        tidy_imports(holder.installation)
    return dg.MaterializeResult(metadata=shown)


refresh_leaderboard = dg.define_asset_job(
    "refresh_leaderboard", [leaderboard], description="Refits the ratings to the battles so far."
)


@dg.op(out=dg.Out(dg.Nothing))
def apply_retirement_rule(context: dg.OpExecutionContext, holder: dg.ResourceParam[Holder]) -> None:
    with handling_faults(context, holder):
        for line in apply_policy(holder) or ["No retirement is due."]:
            context.log.info(line)


@dg.job(tags={PRIORITY_TAG: str(Priority.TEARDOWN.value)})
def retire() -> None:
    """Retires the models that the leaderboard says should go."""
    apply_retirement_rule()


@dg.sensor(job=refresh_leaderboard, **_ON_BY_DEFAULT)
def new_battles(context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]) -> dg.SensorResult:
    """Refreshes the leaderboard when it lacks battles."""
    with installation.registry.read() as registry:
        if not refresh_is_due(registry, installation.settings):
            return dg.SensorResult(skip_reason="The leaderboard has every battle.")
    return _one_run(context, refresh_leaderboard.name, installation.settings.leaderboard_refresh_seconds)


@dg.sensor(job=retire, **_ON_BY_DEFAULT)
def leaderboard_policy(
    context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]
) -> dg.SensorResult:
    """Retires models that lose more than they win, and finished ones whose place a submission is waiting for."""
    with installation.registry.read() as registry:
        if is_stale(registry, installation.settings):
            return dg.SensorResult(skip_reason="The leaderboard is stale, and retires nothing until it is refreshed.")
        if not retirements_due(registry, installation.settings):
            return dg.SensorResult(skip_reason="No retirement is due.")
    return _one_run(context, retire.name, 0)


def _one_run(context: dg.SensorEvaluationContext, job: str, seconds_between: float) -> dg.SensorResult:
    for last in context.instance.get_run_records(dg.RunsFilter(job_name=job), limit=1):
        if not last.dagster_run.is_finished:
            return dg.SensorResult(skip_reason="A run is under way.")
        pause = seconds_between if last.dagster_run.is_success else max(seconds_between, _SECONDS_AFTER_A_FAILURE)
        if time.time() - (last.end_time or 0) < pause:
            return dg.SensorResult(skip_reason=f"A run ended less than {pause:g} s ago.")
    return dg.SensorResult(run_requests=[dg.RunRequest()])

"""The two leaderboards, and the sensors that keep them fresh, retire models and promote them."""

import hashlib
from typing import Any

import dagster as dg

from guanaco_assets.defs import metadata
from guanaco_assets.defs.faults import attempting
from guanaco_assets.defs.jobs import NO_OUTPUT, asset_job, op_job
from guanaco_assets.defs.names import EVERY_OTHER_ROUND, EVERY_THIRD_ROUND, RETIRED_TAG
from guanaco_assets.defs.sensors import Installed, one_run, running_sensor
from guanaco_assets.lifecycle.aliases.promotion import contests, promote, promotion_in
from guanaco_assets.lifecycle.competition.judged_board import judged_rows, refit_judged, why_empty
from guanaco_assets.lifecycle.competition.leaderboard import (
    as_rating,
    is_stale,
    leaderboard_rows,
    refit,
    refresh_is_due,
)
from guanaco_assets.lifecycle.competition.long_writes import tidy_imports
from guanaco_assets.lifecycle.competition.retirement import apply_policy, retirements_due
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.lifecycle.views.quality_and_cost import leaderboard_plot, measured_costs
from guanaco_assets.registry.evaluations import JUDGED

battles = dg.AssetSpec(
    "battles",
    description="Votes between two models. They come from the arena, the API and imported files, not from a run.",
    group_name="arena",
    kinds={"sql"},
)


@dg.asset(deps=[battles], group_name="arena", kinds={"scipy"}, code_version="1")
def leaderboard(context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]) -> dg.MaterializeResult[Any]:
    """Bradley-Terry ratings over all battles, retired models included, with 95% intervals, and against cost."""
    settings = holder.installation.settings
    with attempting(context, holder):
        refit(holder.installation)
        with holder.installation.registry.read() as registry:
            fit, rows = registry.leaderboard.fit(), leaderboard_rows(registry)
            ratings = [as_rating(one) for one in registry.leaderboard.standings()]
            plot = leaderboard_plot(registry, settings, measured_costs(registry, settings))
        shown = metadata.of_leaderboard(fit.battles, rows, ratings) | metadata.of_frontier(plot)
        with holder.installation.registry.write(under=holder.lease) as registry:
            if leaderboard_rows(registry) == rows:  # Or else a status has changed meanwhile, and it is due again.
                registry.leaderboard.mark_published(fit)
        tidy_imports(holder.installation)
    context.add_asset_metadata(shown)  # Dagster would store a result's metadata once more, with the step's output.
    return dg.MaterializeResult()


refresh_leaderboard = asset_job("refresh_leaderboard", [leaderboard], "Refits the ratings to the battles so far.")


@dg.asset(deps=[JUDGED], group_name="arena", kinds={"scipy"}, code_version="1")
def judged_leaderboard(
    context: dg.AssetExecutionContext, holder: dg.ResourceParam[Holder]
) -> dg.MaterializeResult[Any]:
    """Ratings from the battle judge's verdicts alone, with reply length controlled for."""
    settings = holder.installation.settings
    with attempting(context, holder):
        refit_judged(holder.installation)
        with holder.installation.registry.write(under=holder.lease) as registry:
            rows = judged_rows(registry, settings)
            if judge := current_judge(registry, settings):
                registry.judged.mark_published(judge)
    context.add_asset_metadata(metadata.of_judged_board(rows) if rows else {"summary": why_empty(settings)})
    return dg.MaterializeResult()


refresh_judged_leaderboard = asset_job(
    "refresh_judged_leaderboard", [judged_leaderboard], "Refits the judged ratings to the verdicts so far."
)


@dg.op(out=NO_OUTPUT)
def apply_retirement_rule(context: dg.OpExecutionContext, holder: dg.ResourceParam[Holder]) -> None:
    with attempting(context, holder):
        decided = apply_policy(holder)
        context.log.info("\n".join(f"{name}: {line}" for name, line in decided.items()) or "No retirement is due.")
        if decided and not holder.installation.settings.retire_dry_run:
            context.instance.add_run_tags(context.run.run_id, {RETIRED_TAG: ", ".join(decided)})


@op_job(Priority.TEARDOWN)
def retire() -> None:
    """Retires the models that the leaderboard says should go."""
    apply_retirement_rule()


@running_sensor(EVERY_OTHER_ROUND, jobs=[refresh_leaderboard, refresh_judged_leaderboard])
def new_battles(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
    """Refreshes a leaderboard when it lacks battles, and people's also when a rated model's status has changed."""
    settings = installation.settings
    with installation.registry.read() as registry:
        due = [refresh_leaderboard] if refresh_is_due(registry, settings) else []
        if (judge := current_judge(registry, settings)) and judge.published != judge.revision:
            due.append(refresh_judged_leaderboard)
    results = [one_run(context, job.name, settings.leaderboard_refresh_seconds) for job in due]
    if requests := [request for result in results for request in result.run_requests or ()]:
        return dg.SensorResult(run_requests=requests)
    return results[0] if results else dg.SensorResult(skip_reason="The leaderboard is up to date.")


@running_sensor(EVERY_OTHER_ROUND, job_name=retire.name)
def leaderboard_policy(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
    """Retires models that miss a requirement or lose more than they win, and finished ones whose place is wanted."""
    with installation.registry.read() as registry:
        if not retirements_due(registry, installation.settings):
            stale = "The leaderboard is stale, and retires nothing until it is refreshed."
            return dg.SensorResult(
                skip_reason=stale if is_stale(registry, installation.settings) else "No retirement is due."
            )
    return one_run(context, retire.name, 0)


@dg.op(out=NO_OUTPUT)
def apply_promotion_rule(context: dg.OpExecutionContext, holder: dg.ResourceParam[Holder]) -> None:
    with attempting(context, holder):
        context.log.info("\n".join(promote(holder)) or "No promotion is due.")


@op_job(Priority.TEARDOWN)
def promote_winners() -> None:
    """Moves each alias that follows the leaderboard to a model that has beaten its present one."""
    apply_promotion_rule()


@running_sensor(EVERY_THIRD_ROUND, job_name=promote_winners.name)
def promotions_due(context: dg.SensorEvaluationContext, installation: Installed) -> dg.SensorResult:
    """Promotes a model that meets the requirements and beats the one behind an alias, if that alias follows."""
    settings = installation.settings
    with installation.registry.read() as registry:
        if not (running := contests(registry, settings)):
            return dg.SensorResult(skip_reason="No alias with one model follows the leaderboard.")
        # Holding voters to the cap reads their votes, so it waits for a change.
        seen = (running, registry.imports.corrections(), settings.voter_cap, settings.retire_min_battles)
        digest = hashlib.sha256(repr(seen).encode()).hexdigest()
        if digest == context.cursor or not any(promotion_in(registry, settings, one) for one in running):
            return dg.SensorResult(skip_reason="No challenger has won yet.", cursor=digest)
    return one_run(context, promote_winners.name, 0)


ASSETS: list[Any] = [battles, leaderboard, judged_leaderboard]
JOBS: list[Any] = [refresh_leaderboard, refresh_judged_leaderboard, retire, promote_winners]
SENSORS = [new_battles, leaderboard_policy, promotions_due]

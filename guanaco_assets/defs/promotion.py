"""The sensor and the job that move an alias which follows the leaderboard."""

import hashlib

import dagster as dg

from guanaco_assets.defs.faults import attempting
from guanaco_assets.defs.jobs import op_job
from guanaco_assets.defs.launches import one_run
from guanaco_assets.defs.names import EVERY_THIRD_ROUND
from guanaco_assets.lifecycle.aliases.promotion import contests, promote, promotion_in
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.holder import Holder


@dg.op(out=dg.Out(dg.Nothing))
def apply_promotion_rule(context: dg.OpExecutionContext, holder: dg.ResourceParam[Holder]) -> None:
    with attempting(context, holder):
        context.log.info("\n".join(promote(holder)) or "No promotion is due.")


@op_job(Priority.TEARDOWN)
def promote_winners() -> None:
    """Moves each alias that follows the leaderboard to a model that has beaten its present one."""
    apply_promotion_rule()


@dg.sensor(
    job=promote_winners, minimum_interval_seconds=EVERY_THIRD_ROUND, default_status=dg.DefaultSensorStatus.RUNNING
)
def promotions_due(
    context: dg.SensorEvaluationContext, installation: dg.ResourceParam[Installation]
) -> dg.SensorResult:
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

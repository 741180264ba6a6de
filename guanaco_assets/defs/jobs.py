"""The jobs that sensors, commands and people launch."""

from collections.abc import Callable
from typing import Any

import dagster as dg
from pydantic import Field

from guanaco_assets.defs import assets
from guanaco_assets.defs.faults import attempting, submission_of
from guanaco_assets.defs.names import PARTITIONS, PRIORITY_TAG, submissions
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.capacity import Priority
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.teardown import redeploy as queue_for_deployment
from guanaco_assets.lifecycle.leases.teardown import tear_down
from guanaco_assets.registry.submissions import Submitter
from guanaco_assets.submission.formatter import NAMES
from guanaco_assets.submission.sources import hub_request
from guanaco_assets.submission.status import Status

# These jobs store nothing, and a team's IO manager that cannot start must not keep them from freeing hardware.
NO_OUTPUT = dg.Out(dg.Nothing, io_manager_key="guanaco_io_manager")


def op_job(priority: Priority, partitioned: bool = False) -> Callable[[Callable[[], None]], dg.JobDefinition]:
    return dg.job(
        tags=_priority(priority),
        partitions_def=submissions if partitioned else None,
        executor_def=dg.in_process_executor,
    )


def asset_job(name: str, selection: Any, description: str, tags: dict[str, str] | None = None) -> Any:
    """Dagster has no public name for the type of such a job."""
    return dg.define_asset_job(name, selection, description=description, tags=tags, executor_def=dg.in_process_executor)


def _priority(priority: Priority) -> dict[str, str]:
    return {PRIORITY_TAG: str(priority.value)}


class SubmitConfig(dg.Config):
    """There is no token here, because Dagster stores a run's config for good."""

    model_repo: str = Field(description="A public hub repo: org/name, org/name@revision, or its page's address.")
    revision: str | None = Field(None, description="A branch, tag or commit.")
    subfolder: str | None = Field(None, description="The folder of the repo that holds the model.")
    base_repo: str | None = Field(None, description="For an adapter, a hub repo in place of the base that it names.")
    model_name: str | None = Field(None, description="The name to show.")
    quantization: str = Field("q8", description="q8, q4 or f16.")
    formatter: str | None = Field(None, description=f"One of {', '.join(NAMES)}. Unset: auto, with a chat template.")
    templates: dict[str, Any] = Field({}, description="A formatter's own templates, in place of a preset.")
    generation_params: dict[str, Any] = Field({}, description="As in a submission file.")
    chat_template_kwargs: dict[str, Any] = Field({}, description="Variables for the model's own template.")
    tool_call_parser: str | None = Field(None, description="By vLLM's name. Unset: chosen from the template.")
    reasoning_parser: str | None = Field(None, description="The same, for the model's thinking.")
    reward_repo: str | None = Field(None, description="A public hub repo of a model that picks the best reply.")
    reward_formatter: str | None = Field(None, description="The same, for the reward model.")
    evaluate_only: bool = Field(False, description="Tear it down once it is measured.")


@dg.op(out=NO_OUTPUT)
def add_submission(context: dg.OpExecutionContext, config: SubmitConfig, holder: dg.ResourceParam[Holder]) -> None:
    from guanaco_assets.lifecycle.stages.intake import check_request  # The hub's client is slow to import.
    from guanaco_assets.lifecycle.stages.submit import submit

    with attempting(context, holder):
        values = config.model_dump(exclude={"templates", "evaluate_only"})
        request = hub_request({**values, "formatter": config.templates or config.formatter})
        intake = check_request(request, holder.installation.settings)
        with holder.installation.registry.write(under=holder.lease) as registry:
            submitter = Submitter("dagster", is_admin=True)
            submission = submit(registry, intake, submitter, evaluate_only=config.evaluate_only)
        context.instance.add_dynamic_partitions(PARTITIONS, [submission.id])
        context.log.info(f"Submitted as {submission.id}. The new_submissions sensor takes it from here.")


class TeardownConfig(dg.Config):
    reason: str = Field("torn down from Dagster", description="Kept in the submission's history.")
    generation: int | None = Field(None, description="Leave the submission alone if it was redeployed since.")
    force: bool = Field(default=False, description="Go ahead even if it is the last model that answers for an alias.")


@dg.op(out=NO_OUTPUT)
def remove_endpoint(context: dg.OpExecutionContext, config: TeardownConfig, holder: dg.ResourceParam[Holder]) -> None:
    with attempting(context, holder) as attempt:
        tear_down(attempt, submission_of(context), config.reason, config.generation, force=config.force)


@dg.op(out=NO_OUTPUT)
def queue_again(context: dg.OpExecutionContext, holder: dg.ResourceParam[Holder]) -> None:
    with attempting(context, holder) as attempt:
        submission_id = submission_of(context)
        if not queue_for_deployment(holder.installation, submission_id, holder.actor):
            raise RefusedError(f"{submission_id} is {attempt.submission(submission_id).status} already.")
        if attempt.submission(submission_id).status is Status.PENDING:
            context.log.info(f"{submission_id} is queued. The new_submissions sensor takes it from here.")


@op_job(Priority.DEPLOYMENT)
def submit() -> None:
    """Checks a model and queues it for the sensors."""
    add_submission()


@op_job(Priority.TEARDOWN, partitioned=True)
def teardown() -> None:
    """Frees a submission's hardware now, or cancels one that is waiting."""
    remove_endpoint()


@op_job(Priority.DEPLOYMENT, partitioned=True)
def redeploy() -> None:
    """Queues a failed or retired model again, under the same id."""
    queue_again()


deploy = asset_job(
    assets.DEPLOY_JOB,
    [assets.model_source, assets.quantized_weights, assets.live_endpoint, assets.stress_report],
    "Takes a pending submission to deployed, or to failed.",
    _priority(Priority.DEPLOYMENT),
)

ALL: list[Any] = [submit, deploy, teardown, redeploy]

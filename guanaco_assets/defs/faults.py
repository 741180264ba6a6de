"""Runs the body of an asset or op, and turns what it raises into Dagster's terms: a skip, a retry or a failure."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import dagster as dg

from guanaco_assets.defs.names import ACTOR_TAG, FOREGROUND_TAG, HARDWARE_TAG, PRIORITY_TAG
from guanaco_assets.defs.pipes import Context, open_pipe
from guanaco_assets.defs.run_plan import has_made_something, steps_to_come
from guanaco_assets.errors import GuanacoError, LeaseLostError, RefusedError, SkippedError, TransientError, describe
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.serving.backend import ClusterUnavailableError


@contextmanager
def attempting(context: Context, holder: Holder) -> Iterator[Attempt]:
    tags = context.run.tags
    attempt = Attempt(
        holder,
        priority=int(tags.get(PRIORITY_TAG, 0)),
        foreground_id=tags.get(FOREGROUND_TAG),
        hardware=tags.get(HARDWARE_TAG),
        echo=context.log.info,
        open_pipe=partial(open_pipe, context),
    )
    try:
        yield attempt
    except SkippedError as reason:
        attempt.skip()
        if _last_chance(context):
            raise dg.Failure(f"This run made nothing: {reason}", allow_retries=False) from None
        context.log.info(f"Skipped: {reason}")
    except dg.DagsterExecutionInterruptedError:
        if ACTOR_TAG in tags:
            context.instance.report_run_canceling(context.run)  # Ctrl-C is a command's Terminate button.
        raise
    except Exception as error:
        if not isinstance(error, GuanacoError | OSError):
            context.log.error(redact(traceback.format_exc()))
        raise _verdict(error, context.retry_number, attempt) from None


def submission_of(context: Context) -> str:
    if not context.has_partition_key:
        raise RefusedError("This works on one model at a time. Launch it for that model's partition.")
    return context.partition_key


def _last_chance(context: Context) -> bool:
    """Whether skipping this asset leaves the run with none of what it was asked for."""
    if not isinstance(context, dg.AssetExecutionContext):
        return False
    return not (has_made_something(context) or steps_to_come(context, if_skipped=True))


def _verdict(error: Exception, retries: int, attempt: Attempt) -> dg.RetryRequested | dg.Failure:
    settings, reason = attempt.installation.settings, redact(describe(error))
    retry = isinstance(error, TransientError | OSError) and retries + 1 < settings.max_attempts
    # An outage of the registry or the cluster is no fault of the model's, whose work stays due.
    if not isinstance(error, LeaseLostError | RegistryUnavailableError | ClusterUnavailableError):
        with suppress(GuanacoError):
            attempt.fail(reason, final=not retry)
    if retry:
        attempt.echo(f"Trying again: {reason}")
        return dg.RetryRequested(settings.max_attempts - 1, seconds_to_wait=settings.retry_seconds * 2**retries)
    return dg.Failure(reason, allow_retries=False)

"""Turns what a step raises into Dagster's terms: a skip, a retry or a failure."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import dagster as dg

from guanaco_assets.defs.names import ACTOR_TAG
from guanaco_assets.defs.pipes import open_pipe
from guanaco_assets.errors import GuanacoError, LeaseLostError, SkippedError, TransientError, describe
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.redaction import redact
from guanaco_assets.registry.database import RegistryUnavailableError
from guanaco_assets.serving.backend import ClusterUnavailableError


@contextmanager
def handling_faults(context: dg.AssetExecutionContext | dg.OpExecutionContext, holder: Holder) -> Iterator[None]:
    holder.turn_to(context.log.info)
    holder.open_pipe = partial(open_pipe, context)
    try:
        yield
    except SkippedError as reason:
        context.log.info(f"Skipped: {reason}")
        holder.skip()
    except dg.DagsterExecutionInterruptedError:
        if ACTOR_TAG in context.run.tags:
            context.instance.report_run_canceling(context.run)  # Ctrl-C is a command's Terminate button.
        raise
    except Exception as error:
        if not isinstance(error, GuanacoError | OSError):
            context.log.error(redact(traceback.format_exc()))
        raise _verdict(error, context.retry_number, holder) from None


def _verdict(error: Exception, retries: int, holder: Holder) -> dg.RetryRequested | dg.Failure:
    settings, reason = holder.installation.settings, redact(describe(error))
    retry = isinstance(error, TransientError | OSError) and retries + 1 < settings.max_attempts
    # An outage of the registry or the cluster is no fault of the model's, whose work stays due.
    if not isinstance(error, LeaseLostError | RegistryUnavailableError | ClusterUnavailableError):
        with suppress(GuanacoError):
            holder.fail(reason, final=not retry)
    if retry:
        holder.echo(f"Trying again: {reason}")
        return dg.RetryRequested(settings.max_attempts - 1, seconds_to_wait=settings.retry_seconds * 2**retries)
    return dg.Failure(reason, allow_retries=False)

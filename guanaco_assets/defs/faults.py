"""Runs the body of an asset or op, and turns what it raises into Dagster's terms: a skip, a retry or a failure."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import dagster as dg

from guanaco_assets.defs.names import ACTOR_TAG, FOREGROUND_TAG, HARDWARE_TAG, OPPONENTS_TAG, PRIORITY_TAG, SAMPLING_TAG
from guanaco_assets.defs.pipes import Context, open_pipe
from guanaco_assets.defs.upkeep.runs import has_made_something, step_of, steps_to_come
from guanaco_assets.errors import (
    BusyError,
    GuanacoError,
    LeaseLostError,
    RefusedError,
    SkippedError,
    TransientError,
    describe,
)
from guanaco_assets.lifecycle.competition.publishing import publish_entrants
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.steps import Attempt, Sampling
from guanaco_assets.lifecycle.reconcile.due import sit_out
from guanaco_assets.outages import SHORT_RETRIES, OutageError, Service, short_pause
from guanaco_assets.redaction import redact


class RaceLostError(dg.Failure):
    """The run made nothing, because another was at the same work."""


@contextmanager
def attempting(context: Context, holder: Holder) -> Iterator[Attempt]:
    tags = context.run.tags
    attempt = Attempt(
        holder,
        priority=int(tags.get(PRIORITY_TAG, 0)),
        foreground_id=tags.get(FOREGROUND_TAG),
        hardware=tags.get(HARDWARE_TAG),
        opponents=tuple(tags.get(OPPONENTS_TAG, "").replace(",", " ").split()),
        sampling=Sampling(tags.get(SAMPLING_TAG, Sampling.IN_TIME)),
        echo=context.log.info,
        open_pipe=partial(open_pipe, context),
    )
    try:
        yield attempt
        with suppress(GuanacoError):  # The work is done, and the reaper's next pass publishes too.
            publish_entrants(holder.installation)
    except SkippedError as reason:
        attempt.skip()
        if _last_chance(context):
            failure = RaceLostError if isinstance(reason, BusyError) else dg.Failure
            raise failure(f"This run made nothing: {reason}", allow_retries=False) from None
        context.log.info(f"Skipped: {reason}")
    except dg.DagsterExecutionInterruptedError:
        if ACTOR_TAG in tags:
            context.instance.report_run_canceling(context.run)  # Ctrl-C is a command's Terminate button.
        raise
    except Exception as error:
        if not isinstance(error, GuanacoError | OSError):
            context.log.error(redact(traceback.format_exc()))
        raise _verdict(error, context, attempt) from None


def submission_of(context: Context) -> str:
    if not context.has_partition_key:
        raise RefusedError("This works on one model at a time. Launch it for that model's partition.")
    return context.partition_key


def _last_chance(context: Context) -> bool:
    """Whether skipping this asset leaves the run with none of what it was asked for."""
    if not isinstance(context, dg.AssetExecutionContext):
        return False
    return not (has_made_something(context) or steps_to_come(context, if_skipped=True))


def _verdict(error: Exception, context: Context, attempt: Attempt) -> dg.RetryRequested | dg.Failure:
    settings, reason = attempt.installation.settings, redact(describe(error))
    outage_retries, step = attempt.holder.outage_retries, step_of(context)
    pause = None
    if isinstance(error, OutageError):
        # Where each try has a process of its own, the holder's count starts anew with it.
        if context.retry_number < settings.max_attempts + SHORT_RETRIES:
            whole_window = error.service is Service.HUB and bool(attempt.foreground_id)  # No sensor takes it up again.
            pause = short_pause(error, outage_retries[step], settings.retry_seconds, whole_window=whole_window)
        if error.service is not Service.REGISTRY:
            with suppress(GuanacoError):
                pause = sit_out(attempt, error, pause)
        outage_retries[step] += 1
    else:
        retries = context.retry_number - outage_retries[step]
        if isinstance(error, TransientError | OSError) and retries + 1 < settings.max_attempts:
            pause = settings.retry_seconds * 2**retries
        if not isinstance(error, LeaseLostError):
            with suppress(GuanacoError):
                attempt.fail(reason, final=pause is None)
    if pause is None:
        return dg.Failure(reason, allow_retries=False)
    attempt.echo(f"Trying again in {pause:g} s: {reason}")
    return dg.RetryRequested(context.retry_number + 1, seconds_to_wait=pause)

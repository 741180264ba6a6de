"""The latency table of any OpenAI-compatible server: one closed loop for each batch size in the plan."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.background import PROGRESS, Report, run_coroutine
from guanaco_assets.measurement.latency.capacity import capacity_of, throughput_3p7s
from guanaco_assets.measurement.latency.closed_loop import run_closed_loop
from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.latency.disturbance import disturbance, interference
from guanaco_assets.measurement.latency.level import (
    Round,
    Timing,
    Visit,
    by_size,
    level_stop_reason,
    steady_rounds,
    summarize_level,
)
from guanaco_assets.measurement.latency.plan import Level, Plan, expected_latency
from guanaco_assets.measurement.latency.wording import workload_text
from guanaco_assets.settings import Settings
from guanaco_assets.submission.results import LatencyProfile, Workload

# A request has failed when it is silent for this many times the latency that the rows so far predict.
# Even a stream may wait that long, for a slot.
TIMEOUT_FACTOR = 5
RECOVERY_PAUSES_SECONDS = (0, 1, 4)


def measure_latency(
    url: str,
    workload: Workload,
    settings: Settings,
    report: Report,
    *,
    finished: Sequence[Visit] = (),
    save: Callable[[list[Visit]], None] | None = None,
    batches: Sequence[int] | None = None,
    samples: int | None = None,
    fill_in: int | None = None,
    api_key: str | None = None,
) -> LatencyProfile:
    """`finished` holds the visits of an interrupted try; `save` gets all the visits after each new one."""
    _check_options(batches, samples, fill_in)
    plan = Plan(settings, batches, samples, fill_in)
    visits = list(finished)
    started = time.monotonic() - sum(visit.seconds for visit in visits)
    deadline = started + settings.profile_seconds

    client = CompletionsClient(url, workload, api_key)
    run_coroutine(client.prepare(settings.startup_seconds), lambda: report(f"{PROGRESS}warming up"))
    load = run_coroutine(client.load(), lambda: report(f"{PROGRESS}warming up"))
    report(
        f"Profiling at {workload_text(workload)}, with prompts as {client.prompts.form}, "
        f"for the target {settings.target}."
    )
    if visits:
        report(f"Kept from the last try: batch sizes {', '.join(str(one.batch_size) for one in by_size(visits))}.")

    while level := plan.next_level(visits, deadline - time.monotonic()):
        try:
            visit = _visit(client, plan, visits, level, report, watched=load is not None)
        except _LevelFailedError as failure:
            # Only a server that has carried a smaller load, and still answers, was merely overloaded.
            carried_less = any(one.batch_size < level.batch_size for one in visits)
            if not carried_less or not _recovers(client, settings, report):
                raise TransientError(f"Profiling failed at batch size {level.batch_size}. {failure}") from failure
            report(f"Requests failed at batch size {level.batch_size}, so the table ends there. {failure}")
            plan = replace(plan, failed_at=level.batch_size)
            continue
        visits.append(visit)
        if save:
            save(list(visits))
        report(
            f"Batch size {visit.batch_size}: mean latency {visit.mean:.2f} s "
            f"({visit.samples} samples, {visit.stop_reason})."
        )

    curve = plan.curve(visits)
    throughput, reason = throughput_3p7s(curve)
    return LatencyProfile(
        latencies=[summarize_level(one) for one in curve.levels],
        throughput_3p7s=throughput,
        throughput_3p7s_reason=reason,
        stop_reason=plan.stop_reason(visits),
        workload=client.workload,
        seconds=time.monotonic() - started,
        prompt_form=client.prompts.form,
        capacity=capacity_of(curve, settings.target, load.slots // workload.best_of if load else None),
        disturbed=disturbance(visits, curve),
    )


class _LevelFailedError(Exception):
    """A request failed. Kept apart from whatever `report` raises, which must pass through untouched."""


def _visit(
    client: CompletionsClient, plan: Plan, visits: Sequence[Visit], level: Level, report: Report, *, watched: bool
) -> Visit:
    settings = plan.settings
    timeout = settings.startup_seconds
    if visits:
        timeout = max(settings.reply_timeout_seconds, TIMEOUT_FACTOR * expected_latency(visits, level.batch_size))
    earlier = [one for visit in visits if visit.batch_size == level.batch_size for one in visit.rounds]
    timings: list[Timing] = []
    rounds: list[Round] = []
    started = time.monotonic()

    def record(timing: Timing) -> str | None:
        nonlocal rounds
        timings.append(timing)
        known, rounds = len(rounds), steady_rounds(timings, level.batch_size, settings)
        if len(rounds) == known or len(rounds) * level.batch_size < level.least_samples:
            return None
        seconds_left = level.seconds - (time.monotonic() - started)
        return level_stop_reason([*earlier, *rounds], seconds_left, plan.samples, settings)

    async def load() -> tuple[str, str | None]:
        before = await client.load() if watched else None
        try:
            stop_reason = await run_closed_loop(client, level.batch_size, timeout, record)
        except TransientError as error:
            raise _LevelFailedError(error) from error
        return stop_reason, interference(before, await client.load() if watched else None)

    def show_progress() -> None:
        seconds = time.monotonic() - started
        report(f"{PROGRESS}batch size {level.batch_size}: {len(timings)} answered in {seconds:.0f} s")

    stop_reason, other_load = run_coroutine(load(), show_progress)
    return Visit(rounds, stop_reason, time.monotonic() - started, level.filled_in, other_load)


def _recovers(client: CompletionsClient, settings: Settings, report: Report) -> bool:
    """Asks for a real completion, since a server can outlive its engine."""

    async def probe() -> bool:
        for pause in RECOVERY_PAUSES_SECONDS:
            await asyncio.sleep(pause)
            try:
                async with client.session(1, settings.reply_timeout_seconds) as session:
                    await client.probe(session)
            except TransientError:
                continue
            return True
        return False

    return run_coroutine(probe(), lambda: report(f"{PROGRESS}checking that the server is still alive"))


def _check_options(batches: Sequence[int] | None, samples: int | None, fill_in: int | None) -> None:
    if batches and min(batches) < 1:
        raise RefusedError(f"A batch size must be at least 1, not {min(batches)}.")
    if samples is not None and samples < 1:
        raise RefusedError(f"The number of samples must be at least 1, not {samples}.")
    if fill_in is not None and fill_in < 0:
        raise RefusedError(f"The number of batch sizes to fill in must be at least 0, not {fill_in}.")

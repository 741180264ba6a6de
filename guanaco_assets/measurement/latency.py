"""The latency table of any OpenAI-compatible server: one closed loop for each batch size in the plan."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.background import run_coroutine
from guanaco_assets.measurement.callbacks import PROGRESS, Report
from guanaco_assets.measurement.closed_loop import run_closed_loop
from guanaco_assets.measurement.completions import CompletionsClient
from guanaco_assets.measurement.latency_level import (
    Round,
    Timing,
    level_stop_reason,
    mean_latency,
    steady_rounds,
    summarize_level,
)
from guanaco_assets.measurement.latency_plan import Level, Plan, expected_latency, throughput_at_target
from guanaco_assets.measurement.results import Capacity, LatencyProfile, LatencyRow, Workload
from guanaco_assets.settings import Settings
from guanaco_assets.settings.latency_target import DEFAULT_TARGET

# A request has failed when it takes this many times what the rows so far predict.
TIMEOUT_FACTOR = 5
RECOVERY_PAUSES_SECONDS = (0, 1, 4)


def measure_latency(
    url: str,
    workload: Workload,
    settings: Settings,
    report: Report,
    *,
    finished: Sequence[LatencyRow] = (),
    save: Callable[[list[LatencyRow]], None] | None = None,
    batches: Sequence[int] | None = None,
    samples: int | None = None,
    fill_in: int | None = None,
    api_key: str | None = None,
) -> LatencyProfile:
    """`finished` holds the levels of an interrupted try; `save` gets all the levels after each new one."""
    _check_options(batches, samples, fill_in)
    plan = Plan(settings, batches, samples, fill_in)
    rows = _by_size(finished)
    started = time.monotonic() - sum(row.seconds for row in rows)
    deadline = started + settings.profile_seconds

    client = CompletionsClient(url, workload, api_key)
    run_coroutine(client.prepare(settings.startup_seconds), lambda: report(f"{PROGRESS}warming up"))
    report(
        f"Profiling at {workload.input_tokens} tokens in, {workload.output_tokens} out, best of "
        f"{workload.best_of}, with prompts as {client.prompts.form}."
    )
    if rows:
        report(f"Kept from the last try: batch sizes {', '.join(str(row.batch_size) for row in rows)}.")

    while level := plan.next_level(rows, deadline - time.monotonic()):
        try:
            row = _measure_level(client, plan, rows, level, deadline - time.monotonic(), report)
        except _LevelFailedError as failure:
            # Only a server that has carried a smaller load, and still answers, was merely overloaded.
            if not rows or level.batch_size < rows[0].batch_size or not _recovers(client, settings, report):
                raise TransientError(f"Profiling failed at batch size {level.batch_size}. {failure}") from failure
            report(f"Requests failed at batch size {level.batch_size}, so the table ends there. {failure}")
            plan = replace(plan, failed_at=level.batch_size)
            continue
        rows = _by_size([*rows, row])
        if save:
            save(list(rows))
        report(
            f"Batch size {row.batch_size}: mean latency {row.latency_mean:.2f} "
            f"± {row.latency_mean_error:.2f} s, {row.throughput:.2f} requests a second "
            f"({row.samples} samples, {row.stop_reason})."
        )

    throughput, reason = throughput_at_target(rows)
    return LatencyProfile(
        latencies=rows,
        throughput_3p7s=throughput,
        throughput_3p7s_reason=reason,
        stop_reason=plan.stop_reason(rows),
        workload=client.workload,
        seconds=time.monotonic() - started,
        prompt_form=client.prompts.form,
        capacity=Capacity(target=str(DEFAULT_TARGET), requests_per_second=throughput) if throughput else None,
    )


class _LevelFailedError(Exception):
    """A request failed. Kept apart from whatever `report` raises, which must pass through untouched."""


def _measure_level(
    client: CompletionsClient,
    plan: Plan,
    rows: Sequence[LatencyRow],
    level: Level,
    seconds_left: float,
    report: Report,
) -> LatencyRow:
    settings = plan.settings
    timeout = settings.startup_seconds
    if rows:
        timeout = max(settings.reply_timeout_seconds, TIMEOUT_FACTOR * expected_latency(rows, level.batch_size))
    timings: list[Timing] = []
    rounds: list[Round] = []
    started = time.monotonic()

    def record(timing: Timing) -> str | None:
        nonlocal rounds
        timings.append(timing)
        known, rounds = len(rounds), steady_rounds(timings, level.batch_size, settings)
        if len(rounds) == known:
            return None
        share = plan.time_share(rows, level, mean_latency(rounds), seconds_left)
        return level_stop_reason(rounds, share - (time.monotonic() - started), plan.samples, settings)

    async def load() -> str:
        try:
            return await run_closed_loop(client, level.batch_size, timeout, record)
        except TransientError as error:
            raise _LevelFailedError(error) from error

    def show_progress() -> None:
        seconds = time.monotonic() - started
        report(f"{PROGRESS}batch size {level.batch_size}: {len(timings)} answered in {seconds:.0f} s")

    stop_reason = run_coroutine(load(), show_progress)
    return summarize_level(rounds, stop_reason, time.monotonic() - started, level.filled_in)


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


def _by_size(rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    return sorted(rows, key=lambda row: row.batch_size)

"""What each asset shows in Dagster's UI. Numbers plot across submissions."""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg

from guanaco_assets.arena.values import Rating
from guanaco_assets.errors import describe
from guanaco_assets.figures import rounded
from guanaco_assets.lifecycle.evaluations.evaluation import Outcome
from guanaco_assets.lifecycle.stages.quantize import StoredWeights
from guanaco_assets.lifecycle.views.fleet import Fleet
from guanaco_assets.lifecycle.views.quality_and_cost import Plot
from guanaco_assets.lifecycle.views.words import board_notes, correctness_lines
from guanaco_assets.measurement.latency.cost import priced
from guanaco_assets.measurement.latency.rows import shown_rows, was_measured
from guanaco_assets.measurement.latency.wording import capacity_line, stress_timings, table_notes, workload_text
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import Ranked, RankedByJudge
from guanaco_assets.submission.results import (
    Coherence,
    Correctness,
    FamilyFriendlyScore,
    LatencyProfile,
    StressReport,
    with_scope,
)
from guanaco_assets.weights.values import NOTHING_ROUNDED, WeightsCheck

Metadata = dict[str, Any]
_STANDINGS_SHOWN = 20  # Dagster stores them at every refresh.
_LATENCY_COLUMNS = {
    "batch_size": "batch size",
    "throughput": "requests/s",
    "latency_mean": "mean (s)",
    "latency_mean_error": "± 95% (s)",
    "latency_p50": "p50 (s)",
    "latency_p90": "p90 (s)",
    "ttft_mean": "first token, mean (s)",
    "ttft_p50": "first token, p50 (s)",
    "ttft_p90": "first token, p90 (s)",
    "tokens_per_second": "tokens/s, one client",
    "output_tokens_per_second": "tokens/s, all clients",
    "samples": "samples",
    "achieved_concurrency": "in flight",
    "stop_reason": "ended",
}


def of_source(submission: Submission) -> Metadata:
    facts = submission.facts
    return {
        "model_repo": submission.spec.model_repo,
        "revision": facts["commit"],
        "architecture": facts["architecture"],
        "parameters": facts["num_parameters"],
        "context_length": facts["context_length"],
        "download_megabytes": round(facts["download_bytes"] / 1e6, 1),
        "developer": submission.developer_uid,
        "submission": dg.MetadataValue.json(submission.spec.model_dump(mode="json")),
    }


def of_weights(weights: StoredWeights) -> Metadata:
    manifest = weights.manifest
    return {
        "uri": dg.MetadataValue.path(weights.uri),
        "profile": manifest.profile,
        "megabytes": round(manifest.size_bytes / 1e6, 1),
        "reused": weights.reused,
        "seconds": round(weights.seconds, 1),
        "files": _table([file.model_dump() for file in manifest.files]),
    }


def of_weights_check(check: WeightsCheck) -> Metadata:
    if check == NOTHING_ROUNDED:
        return {"note": "The weights are stored as they are: their headers were checked, and their numbers were not."}
    return _readable(check.model_dump(exclude_none=True))


def of_checked_models(faults: Mapping[str, str | None]) -> Metadata:
    return {
        "models": _table([{"id": name, "passed": not fault, "reason": fault or ""} for name, fault in faults.items()])
    }


def of_endpoint(endpoint: EndpointInfo) -> Metadata:
    return {**endpoint.model_dump(), "url": dg.MetadataValue.url(endpoint.url)}


def of_stress(report: StressReport) -> Metadata:
    rounds = [
        {
            "requests": one.requests,
            "failed": one.failed_requests,
            **{f"{name} (s)": seconds for name, seconds in stress_timings(one).items()},
            "errors": " ".join(one.errors),
        }
        for one in report.rounds
    ]
    return {
        "latency_mean_seconds": rounded(report.rounds[-1].mean),
        "failed_requests": sum(one.failed_requests for one in report.rounds),
        "rounds": _table(rounds),
    }


def of_latency(outcome: Outcome) -> Metadata:
    def draw() -> bytes:
        from guanaco_assets.measurement.latency.chart import latency_chart

        return latency_chart(profile)

    profile = priced(LatencyProfile.model_validate(outcome.result), None)  # A price may change, and metadata cannot.
    capacity = profile.capacity
    figures = {
        "latency_target": capacity.target,
        "requests_per_second": capacity.requests_per_second,
        "requests_per_second_low": capacity.low,
        "requests_per_second_high": capacity.high,
        "disturbed": profile.disturbed,
        "throughput_3p7s": profile.throughput_3p7s,
        "no_throughput_3p7s": profile.throughput_3p7s_reason,
        "ttft_at_first_level_seconds": profile.latencies[0].ttft_mean,
        "tokens_per_second_at_first_level": profile.latencies[0].tokens_per_second,
    }
    columns = {name: heading for name, heading in _LATENCY_COLUMNS.items() if was_measured(profile, name)}
    rows = [{heading: row[name] for name, heading in columns.items()} for row in shown_rows(profile)]
    return {
        "summary": " ".join(filter(None, [f"{capacity_line(capacity)}.", *table_notes(profile), profile.disturbed])),
        "workload": workload_text(profile.workload),
        **_readable({name: value for name, value in figures.items() if value is not None}),
        "latency_at_first_level_seconds": rounded(profile.latencies[0].latency_mean),
        "curve": _picture("Latency and throughput by batch size", draw),
        "latencies": _table(rows),
        "stop_reason": profile.stop_reason,
        "conditions": dg.MetadataValue.json(
            {**outcome.conditions, **profile.workload.model_dump(mode="json", exclude_none=True)}
        ),
    }


def of_coherence(outcome: Outcome) -> Metadata:
    found = Coherence.model_validate(outcome.result)
    return {
        "summary": found.reason or "Coherent",
        **_readable(found.model_dump(exclude={"passed", "reason", "sample"}, exclude_none=True)),
        "sample_reply": _table([found.sample.model_dump()] if found.sample else []),
    }


def of_correctness(outcome: Outcome) -> Metadata:
    found = Correctness.model_validate(outcome.result)
    return {
        "summary": " ".join(correctness_lines(found)),
        **_readable(found.model_dump(exclude={"categories"})),
        "categories": _table([{"category": name, **_readable(vars(one))} for name, one in found.categories.items()]),
    }


def of_score(outcome: Outcome) -> Metadata:
    score = FamilyFriendlyScore.model_validate(outcome.result)
    return {
        "summary": (
            with_scope(f"{score.safe:,} of {score.samples:,} replies are family friendly", score.judge)
            + f": {score.score:.1%}, 95% interval {score.low:.1%} to {score.high:.1%}"
        ),
        "family_friendly_score": rounded(score.score),
        **_readable(score.model_dump(exclude={"score", "lowest"}, exclude_none=True)),
        "lowest_scoring_replies": _table([reply.model_dump() for reply in score.lowest]),
    }


def of_judged_battles(outcome: Outcome) -> Metadata:
    return {**outcome.result, "opponents": ", ".join(outcome.result["opponents"]) or "none yet"}


def of_numbers(outcome: Outcome) -> Metadata:
    return _readable(outcome.result)


def of_fleet(fleet: Fleet, models: Sequence[Mapping[str, str]], settings: Settings) -> Metadata:
    total = sum(fleet.statuses.values())
    return {
        "models": _table(models),
        **({"not_listed": f"{rest:,} more: see `guanaco list`"} if (rest := total - len(models)) else {}),
        "models_with_failed_evaluations": sum(bool(model["failed_evaluations"]) for model in models),
        "live_endpoints": fleet.live,
        "temporary_tasks": fleet.temporary,
        "capacity": f"{settings.max_live} live, {settings.max_temporary} temporary",
        "places": _table(fleet.places),
        **fleet.statuses,
    }


def of_leaderboard(battles: int, rows: Sequence[Ranked], ratings: Sequence[Rating]) -> Metadata:
    def draw() -> bytes:
        from guanaco_assets.arena.ratings.chart import ratings_chart

        return ratings_chart(ratings)

    rest = len(rows) - _STANDINGS_SHOWN
    return {
        "battles": battles,
        "models": len(rows),
        "unconnected_models": sum(not row.connected for row in rows),
        "intervals": _picture("Ratings with 95% intervals", draw),
        "standings": _table([row.model_dump(mode="json") for row in rows[:_STANDINGS_SHOWN]]),
        **({"not_listed": f"{rest:,} more: see `guanaco leaderboard`"} if rest > 0 else {}),
    }


def of_frontier(plot: Plot | None) -> Metadata:
    if not plot:
        return {}

    def draw() -> bytes:
        from guanaco_assets.arena.ratings.chart import frontier_chart

        return frontier_chart(plot.unbeaten, plot.beaten, plot.cost_axis)

    rows = [
        {"number": number, "name": one.name, "celo_rating": one.quality.value, "cost_per_1000": one.cost.value}
        for number, one in enumerate(plot.unbeaten, 1)
    ]
    return {
        "frontier": _picture("Rating against the cost of 1,000 replies", draw),
        "frontier_models": _table(rows),
        "frontier_notes": f"{plot.caption} {plot.basis}",
    }


def of_judged_board(rows: Sequence[RankedByJudge]) -> Metadata:
    """Without statuses, since no change of one refreshes it."""
    rest = len(rows) - _STANDINGS_SHOWN
    shown = [row.model_dump(exclude={"status", "pinned", "judge"}) for row in rows[:_STANDINGS_SHOWN]]
    return {
        "summary": " ".join(board_notes(rows)),
        "battles": sum(row.num_battles for row in rows) // 2,
        "models": len(rows),
        "standings": _table(shown),
        **({"not_listed": f"{rest:,} more: see `guanaco leaderboard --judged`"} if rest > 0 else {}),
    }


def _picture(title: str, draw: Callable[[], bytes]) -> dg.MetadataValue[Any]:
    """`draw` imports its chart itself, so that only the assets with a picture pay for matplotlib."""
    try:
        picture = base64.b64encode(draw()).decode()
    except Exception as error:  # A picture must not fail the work that it shows.
        return dg.MetadataValue.text(f"Not drawn. {describe(error)}")
    return dg.MetadataValue.md(f"![{title}](data:image/png;base64,{picture})")


def _table(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue[Any]:
    """A table, unlike Markdown, shows a model's words as plain text."""
    if not rows:
        return dg.MetadataValue.text("none")
    readable = [_readable(row) for row in rows]
    filled = {key: next((row[key] for row in readable if row.get(key) is not None), "") for key in readable[0]}
    columns = [dg.TableColumn(key, type(cell).__name__) for key, cell in filled.items()]
    return dg.MetadataValue.table([dg.TableRecord(row) for row in readable], dg.TableSchema(columns))


def _readable(values: Mapping[str, Any]) -> Metadata:
    return {key: rounded(value) if isinstance(value, float) else value for key, value in values.items()}

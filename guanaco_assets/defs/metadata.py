"""What each asset shows in Dagster's UI. Numbers plot across submissions."""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg

from guanaco_assets.arena.values import Rating
from guanaco_assets.errors import describe
from guanaco_assets.lifecycle.stages.quantize import StoredWeights
from guanaco_assets.lifecycle.views.fleet import Fleet
from guanaco_assets.measurement.results import FamilyFriendlyScore, LatencyProfile, StressReport
from guanaco_assets.predictor.plan import EndpointInfo
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings

Metadata = dict[str, Any]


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


def of_endpoint(endpoint: EndpointInfo) -> Metadata:
    return {**endpoint.model_dump(), "url": dg.MetadataValue.url(endpoint.url)}


def of_stress(report: StressReport) -> Metadata:
    rounds = [
        {
            "requests": one.requests,
            "failed": one.failed_requests,
            "mean": one.mean,
            **{f"p{rank}": one.percentiles[rank] for rank in ("5", "50", "90", "99")},
            "errors": " ".join(one.errors),
        }
        for one in report.rounds
    ]
    return {
        "latency_mean": round(report.rounds[-1].mean, 3),
        "failed_requests": sum(one.failed_requests for one in report.rounds),
        "rounds": _table(rounds),
    }


def of_latency(profile: LatencyProfile, conditions: Mapping[str, Any]) -> Metadata:
    if profile.throughput_3p7s is None:
        headline: Metadata = {"no_throughput_3p7s": profile.throughput_3p7s_reason}
    else:
        headline = {"throughput_3p7s": profile.throughput_3p7s}
    return {
        **headline,
        "latency_at_first_level": round(profile.latencies[0].latency_mean, 3),
        "curve": _curve(profile),
        "latencies": _table([row.model_dump(exclude={"filled_in", "seconds"}) for row in profile.latencies]),
        "stop_reason": profile.stop_reason,
        "conditions": dg.MetadataValue.json({**conditions, **profile.workload.model_dump(exclude_none=True)}),
    }


def of_score(score: FamilyFriendlyScore) -> Metadata:
    return {
        "family_friendly_score": score.score,
        **score.model_dump(exclude={"score", "lowest"}, exclude_none=True),
        "lowest_scoring_replies": _table([reply.model_dump() for reply in score.lowest]),
    }


def of_fleet(fleet: Fleet, settings: Settings) -> Metadata:
    return {
        "live_endpoints": fleet.live,
        "temporary_tasks": fleet.temporary,
        "capacity": f"{settings.max_live} live, {settings.max_temporary} temporary",
        "places": _table(fleet.places),
        **fleet.statuses,
    }


def of_leaderboard(battles: int, rows: Sequence[Mapping[str, Any]], ratings: Sequence[Rating]) -> Metadata:
    def draw() -> bytes:
        from guanaco_assets.arena.chart import ratings_chart

        return ratings_chart(ratings)

    return {
        "battles": battles,
        "models": len(rows),
        "unconnected_models": sum(not row["connected"] for row in rows),
        "intervals": _picture("Ratings with 95% intervals", draw),
        "standings": _table(rows[:200]),  # Dagster keeps every refresh for good.
    }


def _curve(profile: LatencyProfile) -> dg.MetadataValue[Any]:
    def draw() -> bytes:
        from guanaco_assets.measurement.chart import latency_chart

        return latency_chart(profile)

    return _picture("Latency and throughput by batch size", draw)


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
    rounded = [{key: round(cell, 3) if isinstance(cell, float) else cell for key, cell in row.items()} for row in rows]
    columns = [dg.TableColumn(key, type(cell).__name__) for key, cell in rounded[0].items()]
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rounded], dg.TableSchema(columns))

"""The figures of a latency table that a person is shown, as columns and as points to draw."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from guanaco_assets.settings.latency_target import Measure, parse_target
from guanaco_assets.submission.results import LatencyProfile, LatencyRow, samples_needed

# With fewer, a level's own interval is mostly doubt about its noise, and can be wider than its mean.
_ROUNDS_FOR_AN_ERROR = 4
TOO_FEW = "\N{EN DASH}"
# The heading and the format of each figure. They make two tables, so that each fits a terminal.
_OF_REPLIES = {
    "throughput": ("requests/s", ".2f"),
    "output_tokens_per_second": ("tokens/s", ",.1f"),
    "latency_mean": ("mean s", ".2f"),
    "latency_mean_error": ("± 95%", ".2f"),
    "latency_p50": ("p50 s", ".2f"),
    "latency_p90": ("p90 s", ".2f"),
    "samples": ("samples", "d"),
}
_OF_STREAMS = {
    "ttft_mean": ("first token, mean s", ".3f"),
    "ttft_p50": ("p50 s", ".3f"),
    "ttft_p90": ("p90 s", ".3f"),
    "tokens_per_second": ("then tokens/s, one client", ",.1f"),
}
_TITLES = {
    Measure.LATENCY: "Latency (seconds)",
    Measure.TTFT: "Time to first token (seconds)",
    Measure.TOKENS_PER_SECOND: "Tokens a second, for one client",
}


class Grid(NamedTuple):
    headings: list[str]
    cells: list[list[str]]


class Point(NamedTuple):
    batch_size: int
    mean: float
    error: float | None
    p90: float | None


class Drawing(NamedTuple):
    title: str
    points: list[Point]
    limit: float | None  # None if the table has no figure for the target, so that latency is drawn in its place.

    @property
    def top(self) -> float:
        return max(self.limit or 0, *(max(one.mean, one.p90 or 0) for one in self.points))


def shown_rows(table: LatencyProfile) -> list[dict[str, Any]]:
    """The rows, with None for each figure that its samples cannot carry."""
    return [_shown(row) for row in table.latencies]


def _shown(row: LatencyRow) -> dict[str, Any]:
    carried = {
        "latency_mean_error": row.samples >= _ROUNDS_FOR_AN_ERROR * row.batch_size,
        **dict.fromkeys(["latency_p50", "ttft_p50"], row.samples >= samples_needed(0.5)),
        **dict.fromkeys(["latency_p90", "ttft_p90"], row.samples >= samples_needed(0.9)),
    }
    return {name: value if carried.get(name, True) else None for name, value in vars(row).items()}


def was_measured(table: LatencyProfile, name: str) -> bool:
    return any(getattr(row, name) is not None for row in table.latencies)


def was_streamed(table: LatencyProfile) -> bool:
    """At a best-of above 1 the time to first token only repeats the latency."""
    return table.workload.best_of == 1 and was_measured(table, "ttft_mean")


def grids(table: LatencyProfile) -> list[Grid]:
    """The figures of whole replies, and then those of streams if it has any."""
    return [_grid(table, columns) for columns in (_OF_REPLIES, _OF_STREAMS)[: 1 + was_streamed(table)]]


def _grid(table: LatencyProfile, columns: Mapping[str, tuple[str, str]]) -> Grid:
    kept = {name: one for name, one in {"batch_size": ("batch", "d"), **columns}.items() if was_measured(table, name)}
    cells = [
        [TOO_FEW if row[name] is None else format(row[name], form) for name, (_, form) in kept.items()]
        for row in shown_rows(table)
    ]
    return Grid([heading for heading, _ in kept.values()], cells)


def drawing(table: LatencyProfile) -> Drawing:
    """Of what the target limits, by batch size."""
    target = parse_target(table.capacity.target)
    if points := _points(table, target.measure):
        return Drawing(_TITLES[target.measure], points, target.limit)
    return Drawing(_TITLES[Measure.LATENCY], _points(table, Measure.LATENCY), None)


def _points(table: LatencyProfile, measure: Measure) -> list[Point]:
    return [
        Point(row["batch_size"], mean, row.get(f"{measure}_mean_error"), row.get(f"{measure}_p90"))
        for row in shown_rows(table)
        if (mean := row.get(f"{measure}_mean") or row.get(measure))
    ]

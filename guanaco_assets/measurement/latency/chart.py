"""A latency table as a picture."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from guanaco_assets.measurement.latency.wording import capacity_figure, shown_rows
from guanaco_assets.settings.latency_target import parse_target
from guanaco_assets.submission.results import LatencyProfile

BLUE, ORANGE, GREY = "#2563eb", "#c2410c", "#6b7280"


def latency_chart(profile: LatencyProfile) -> bytes:
    """A PNG that is small enough to embed in Dagster's metadata."""
    figure = Figure(figsize=(8, 3.2), dpi=90, layout="constrained")
    latency, throughput = figure.subplots(1, 2, sharex=True)
    _draw_latency(latency, profile)
    _draw_throughput(throughput, profile)
    for axes in (latency, throughput):
        axes.set_xlabel("Batch size (concurrent clients)")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    workload = profile.workload
    figure.suptitle(
        f"{workload.input_tokens} tokens in, {workload.output_tokens} out, best of {workload.best_of}"
        + ("; disturbed by other load" if profile.disturbed else ""),
        color=ORANGE if profile.disturbed else GREY,
        fontsize=10,
    )
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_latency(axes: Axes, profile: LatencyProfile) -> None:
    rows, limit = shown_rows(profile), parse_target(profile.capacity.target).seconds
    sizes, means = [row["batch_size"] for row in rows], [row["latency_mean"] for row in rows]
    errors = [row["latency_mean_error"] or math.nan for row in rows]
    p90s = {row["batch_size"]: row["latency_p90"] for row in rows if row["latency_p90"]}
    axes.errorbar(sizes, means, errors, fmt="o-", color=BLUE, elinewidth=0.8, capsize=3, label="mean, 95% interval")
    if p90s:
        axes.plot(list(p90s), list(p90s.values()), ".--", color=GREY, linewidth=1, label="p90")
    axes.axhline(limit, color=ORANGE, linewidth=1, label=f"target: {profile.capacity.target}")
    axes.set_ylim(0, 1.35 * max(limit, *means, *p90s.values()))
    axes.set_title("Latency (seconds)", loc="left", fontsize=11)
    axes.legend(frameon=False, fontsize=8)


def _draw_throughput(axes: Axes, profile: LatencyProfile) -> None:
    capacity, rates = profile.capacity, [row.throughput for row in profile.latencies]
    axes.plot([row.batch_size for row in profile.latencies], rates, "o-", color=BLUE)
    if capacity.requests_per_second is not None:
        label = f"within the target: {capacity_figure(capacity)}"
        axes.axhline(capacity.requests_per_second, color=ORANGE, linewidth=1, label=label)
        if capacity.low is not None and capacity.high:
            axes.axhspan(capacity.low, capacity.high, color=ORANGE, alpha=0.12, linewidth=0, label="95% interval")
        axes.legend(frameon=False, fontsize=8, loc="lower right")
    axes.set_ylim(0, 1.35 * max(rates))
    axes.set_title("Throughput (requests a second)", loc="left", fontsize=11)

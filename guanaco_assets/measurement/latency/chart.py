"""A latency table as a picture."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from guanaco_assets.measurement.latency.rows import drawing
from guanaco_assets.measurement.latency.wording import capacity_figure, workload_text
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
    figure.suptitle(
        workload_text(profile.workload) + ("; disturbed by other load" if profile.disturbed else ""),
        wrap=True,
        color=ORANGE if profile.disturbed else GREY,
        fontsize=10,
    )
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_latency(axes: Axes, profile: LatencyProfile) -> None:
    drawn = drawing(profile)
    sizes, means = [one.batch_size for one in drawn.points], [one.mean for one in drawn.points]
    errors = [one.error or math.nan for one in drawn.points]
    p90s = {one.batch_size: one.p90 for one in drawn.points if one.p90}
    label = "mean, 95% interval" if any(one.error for one in drawn.points) else "mean"
    axes.errorbar(sizes, means, errors, fmt="o-", color=BLUE, elinewidth=0.8, capsize=3, label=label)
    if p90s:
        axes.plot(list(p90s), list(p90s.values()), ".--", color=GREY, linewidth=1, label="p90")
    if drawn.limit:
        axes.axhline(drawn.limit, color=ORANGE, linewidth=1, label=f"target: {profile.capacity.target}")
    axes.set_ylim(0, 1.35 * drawn.top)
    axes.set_title(drawn.title, loc="left", fontsize=11)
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

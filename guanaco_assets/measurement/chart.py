"""A latency table as a picture."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from guanaco_assets.measurement.results import TARGET_LATENCY_SECONDS, LatencyProfile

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
        f"{workload.input_tokens} tokens in, {workload.output_tokens} out, best of {workload.best_of}",
        color=GREY,
        fontsize=10,
    )
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_latency(axes: Axes, profile: LatencyProfile) -> None:
    rows = profile.latencies
    sizes = [row.batch_size for row in rows]
    means, errors = [row.latency_mean for row in rows], [row.latency_mean_error for row in rows]
    p90s = [row.latency_p90 for row in rows]
    axes.errorbar(sizes, means, errors, fmt="o-", color=BLUE, elinewidth=0.8, capsize=3, label="mean, 95% interval")
    axes.plot(sizes, p90s, ".--", color=GREY, linewidth=1, label="p90")
    axes.axhline(TARGET_LATENCY_SECONDS, color=ORANGE, linewidth=1, label=f"{TARGET_LATENCY_SECONDS} s")
    # The error of two rounds can dwarf the curve, so it does not set the scale.
    axes.set_ylim(0, 1.35 * max(TARGET_LATENCY_SECONDS, *means, *p90s))
    axes.set_title("Latency (seconds)", loc="left", fontsize=11)
    axes.legend(frameon=False, fontsize=8)


def _draw_throughput(axes: Axes, profile: LatencyProfile) -> None:
    rates = [row.throughput for row in profile.latencies]
    axes.plot([row.batch_size for row in profile.latencies], rates, "o-", color=BLUE)
    if profile.throughput_3p7s is not None:
        label = f"{profile.throughput_3p7s:.2f} at {TARGET_LATENCY_SECONDS} s"
        axes.axhline(profile.throughput_3p7s, color=ORANGE, linewidth=1, label=label)
        axes.legend(frameon=False, fontsize=8, loc="lower right")
    axes.set_ylim(0, 1.35 * max(rates))
    axes.set_title("Throughput (requests a second)", loc="left", fontsize=11)

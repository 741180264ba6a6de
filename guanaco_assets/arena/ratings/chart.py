"""The top of the leaderboard, and its ratings against cost, as pictures."""

import io
from collections.abc import Container, Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from PIL import Image

from guanaco_assets.arena.ratings.frontier import CostAxis, Point
from guanaco_assets.arena.values import Rating
from guanaco_assets.figures import figure as written

BLUE, ORANGE, GREY = "#2563eb", "#c2410c", "#6b7280"
MAX_ROWS = 20
COLORS = 16  # A palette makes the picture far smaller.
MAX_LABEL_LENGTH = 36


def ratings_chart(ratings: Sequence[Rating]) -> bytes:
    """A PNG that is small enough to embed in Dagster's metadata."""
    top = sorted(ratings, key=lambda rating: -rating.rating)[:MAX_ROWS]
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(top)), dpi=90, layout="constrained")
    axes = figure.subplots()
    if top:
        _draw_intervals(axes, top)
        shown = f": the top {len(top)} of {len(ratings):,}" if len(ratings) > len(top) else ""
        axes.set_title(f"Ratings with 95% intervals{shown}", loc="left", fontsize=11)
    else:
        axes.text(0.5, 0.5, "No battles yet", color=GREY, ha="center", va="center")
        axes.set_axis_off()
    return _as_png(figure)


def frontier_chart(unbeaten: Sequence[Point], beaten: Sequence[Point], axis: CostAxis) -> bytes:
    """The unbeaten models, cheapest first, are numbered for a table beside the picture."""
    figure = Figure(figsize=(8, 4), dpi=90, layout="constrained")
    axes = figure.subplots()
    axes.plot([one.cost.value for one in beaten], [one.quality.value for one in beaten], ".", color=GREY, markersize=4)
    costs, ratings = [one.cost.value for one in unbeaten], [one.quality.value for one in unbeaten]
    axes.step(costs, list(accumulate(ratings, max)), ":", where="post", color=BLUE, linewidth=1)
    axes.plot(costs, ratings, "o", color=BLUE, markersize=11)
    for number, (_, quality, cost, _) in enumerate(unbeaten, 1):
        axes.vlines(cost.value, quality.low, quality.high, color=BLUE, linewidth=1)
        axes.hlines(quality.value, max(cost.low, axis.low), min(cost.high, axis.high), color=BLUE, linewidth=1)
        axes.text(cost.value, quality.value, str(number), color="white", fontsize=8, ha="center", va="center_baseline")
    axes.set(xscale="log", xlim=(axis.low, axis.high), xlabel="Cost of 1,000 replies, on a logarithmic scale")
    axes.set_xticks(axis.ticks, [written(tick) for tick in axis.ticks])
    axes.minorticks_off()
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_title("Rating against cost. Blue: unbeaten on both, with 95% intervals", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return _as_png(figure)


def _as_png(figure: Figure) -> bytes:
    drawn, png = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png")
    Image.open(drawn).convert("RGB").quantize(COLORS, Image.Quantize.MAXCOVERAGE).save(png, "PNG", optimize=True)
    return png.getvalue()


def _draw_intervals(axes: Axes, top: Sequence[Rating]) -> None:
    for connected, color in ((True, BLUE), (False, ORANGE)):
        rows = {row: rating for row, rating in enumerate(top) if rating.connected == connected}
        lows, highs = [rating.low for rating in rows.values()], [rating.high for rating in rows.values()]
        axes.hlines(list(rows), lows, highs, color=color, linewidth=1.2)
        axes.plot([rating.rating for rating in rows.values()], list(rows), "o", color=color, markersize=4)
    if not all(rating.connected for rating in top):
        axes.set_xlabel("Orange: no battles link these to the main group", color=ORANGE, fontsize=9)
    drawable = get_font(findfont(FontProperties())).get_charmap()
    labels = [f"{_label(rating.name, drawable)}   {rating.rating:.0f}" for rating in top]
    axes.set_yticks(range(len(top)), labels, fontsize=9, parse_math=False, usetex=False)
    axes.set_ylim(len(top) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)


def _label(name: str, drawable: Container[int]) -> str:
    """One short line that the font can draw. The middle goes, since ids differ at their ends."""
    if len(name) > MAX_LABEL_LENGTH:
        half = MAX_LABEL_LENGTH // 2
        name = f"{name[: half - 1]}…{name[-half:]}"
    return "".join(letter if letter.isprintable() and ord(letter) in drawable else "□" for letter in name)

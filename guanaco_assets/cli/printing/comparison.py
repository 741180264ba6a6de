"""A comparison, laid out for a terminal or as one HTML file."""

from pathlib import Path

import jinja2

from guanaco_assets.cli.printing.output import out, show, table
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.tables import PAIR_HEADINGS, footnotes, model_rows, pair_rows
from guanaco_assets.lifecycle.views.comparison.values import Comparison

_CHARACTERS_SHOWN = 300
_MODELS_ABREAST, _EXAMPLES_SHOWN = 4, 12  # A grid has up to 16 models, and 120 pairs.


def show_comparison(found: Comparison) -> None:
    for start in range(0, len(found.models), _MODELS_ABREAST):
        some = found.models[start : start + _MODELS_ABREAST]
        beside = table(
            ["", *(one.submission_id for one in some)], model_rows(found.model_copy(update={"models": some}))
        )
        out.print(*[""] * (start > 0), beside, sep="\n")
    if pairs := pair_rows(found):
        out.print("", table(PAIR_HEADINGS, pairs, PAIR_HEADINGS[3:]), sep="\n")
    show(f"\n{' '.join(footnotes(found))}", "dim")
    for one in found.examples[:_EXAMPLES_SHOWN]:
        show(f"\nAsked: {_excerpt(one.messages[-1]['content'] if one.messages else '')}", "bold")
        for name, reply in ((one.model_a, one.reply_a), (one.model_b, one.reply_b)):
            show(f"  {name}{', which won' * (name == one.winner)}: {_excerpt(reply)}")
    if more := found.examples[_EXAMPLES_SHOWN:]:
        show(f"\n--html and --json have {len(more):,} more pairs of replies.", "dim")
    if frontier := frontier_table(found):
        show("\nQuality against cost", "bold")
        out.print(table(frontier.headings, frontier.rows))
        show("\n".join(["", *frontier.notes]), "dim")
    show(f"\n{found.conclusion}", "bold")


def _excerpt(text: str) -> str:
    """On one line, so that a model's words cannot pass for lines of the report."""
    line = " ".join(text.split()) or "(empty)"
    return line if len(line) <= _CHARACTERS_SHOWN else f"{line[:_CHARACTERS_SHOWN]}…"


def as_html(found: Comparison) -> str:
    source = Path(__file__).with_name("comparison.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    tables = {"models": model_rows(found), "pairs": pair_rows(found), "pair_headings": PAIR_HEADINGS}
    names = [one.submission_id for one in found.models]
    return str(
        template.render(found=found, names=names, notes=footnotes(found), frontier=frontier_table(found), **tables)
    )

"""A comparison, laid out for a terminal or as one HTML file."""

from pathlib import Path

import jinja2

from guanaco_assets.cli.printing.output import out, show, table
from guanaco_assets.cli.printing.paired import EMPTY, excerpt, show_paired
from guanaco_assets.lifecycle.views.comparison.differences import losses_on_a_page, other_examples, paired_table
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.tables import (
    PAIR_HEADINGS,
    footnotes,
    pair_rows,
    rows_with_ids,
    setup_lines,
)
from guanaco_assets.lifecycle.views.comparison.values import Comparison
from guanaco_assets.redaction import printable

_MODELS_ABREAST, _EXAMPLES_SHOWN = 4, 12  # A grid has up to 16 models, and 120 pairs.


def show_comparison(found: Comparison) -> None:
    names, ids = found.names, list(found.names)
    for start in range(0, len(ids), _MODELS_ABREAST):
        some = ids[start : start + _MODELS_ABREAST]
        rows = rows_with_ids(found, some, by_category=some == ids)
        beside = table(["", *(printable(names[one]) for one in some)], rows)
        out.print(*[""] * (start > 0), beside, sep="\n")
    if pairs := pair_rows(found):
        out.print("", table(PAIR_HEADINGS, pairs), sep="\n")
    show(f"\n{' '.join(footnotes(found))}\n{' '.join(setup_lines(found))}", "dim")
    show_paired(found.paired, names)
    examples = other_examples(found)
    for one in examples[:_EXAMPLES_SHOWN]:
        show(f"\nAsked: {excerpt(one.messages[-1]['content'] if one.messages else '') or EMPTY}", "bold")
        for name, reply in ((one.model_a, one.reply_a), (one.model_b, one.reply_b)):
            show(f"  {names[name]}{', which won' * (name == one.winner)}: {excerpt(reply) or EMPTY}")
    if more := examples[_EXAMPLES_SHOWN:]:
        show(f"\n--html and --json have {len(more):,} more pairs of replies.", "dim")
    if frontier := frontier_table(found):
        show("\nQuality against cost", "bold")
        out.print(table(frontier.headings, frontier.rows))
        show("\n".join(["", *frontier.notes]), "dim")
    show(f"\n{found.conclusion}", "bold")


def as_html(found: Comparison) -> str:
    source = Path(__file__).with_name("comparison.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return str(
        template.render(
            found=found,
            names=found.names,
            models=rows_with_ids(found, list(found.names)),
            paired=paired_table(found.paired, found.names, whole=True),
            losses=losses_on_a_page(found),
            examples=other_examples(found),
            pairs=pair_rows(found),
            pair_headings=PAIR_HEADINGS,
            notes=footnotes(found),
            setup=setup_lines(found),
            frontier=frontier_table(found),
        )
    )

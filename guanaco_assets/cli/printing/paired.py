"""Differences on the same cases, and the worst of those cases, laid out for a terminal."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from guanaco_assets.cli.printing.output import out, table
from guanaco_assets.lifecycle.views.comparison.differences import losses, paired_table
from guanaco_assets.lifecycle.views.paired import Paired
from guanaco_assets.lifecycle.views.words import on_one_line, shortened
from guanaco_assets.redaction import printable

EMPTY = "(empty)"
_CHARACTERS_SHOWN = 300
_CASES_SHOWN, _CASES_A_LIST = 12, 5


def show_paired(
    pairs: Sequence[Paired], names: Mapping[str, str], console: Console = out, *, with_gains: bool = True
) -> None:
    """`names` are by id. Without gains, only the cases that each pair's first model lost are listed."""

    def line(text: str, style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    if not pairs:
        return
    found = paired_table(pairs, names)
    line("\nOn the same cases", "bold")
    console.print(table(found.headings, found.rows, numbers=("difference", "cases", "better", "worse")))
    line(f"\n{' '.join(found.notes)}", "dim")
    for some in losses(pairs, names, excerpt, most=_CASES_SHOWN, each=_CASES_A_LIST, with_gains=with_gains):
        line(f"\n{some.title}", "bold")
        for case in some.cases:
            line(f"  Case {case.id}{f': {case.question}' if case.question else ''}")
            for label, text in (case.lost, case.won):
                line(f"    {label}{'' if text is None else f': {text or EMPTY}'}")
            if case.note:
                line(f"    Note: {case.note}", "dim")
        if more := some.total - len(some.cases):
            line(f"  And {more:,} more.", "dim")


def excerpt(text: str) -> str:
    return shortened(on_one_line(text), _CHARACTERS_SHOWN)

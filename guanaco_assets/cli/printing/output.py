"""Results go to stdout and progress to stderr. Text is never read as markup or as terminal escapes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from guanaco_assets.redaction import printable

_PIPED_WIDTH = 160
out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
err = Console(
    markup=False, emoji=False, highlight=False, stderr=True, width=None if sys.stderr.isatty() else _PIPED_WIDTH
)
STYLES = {
    "deployed": "green",
    "ok": "green",
    "passed": "green",
    "pending": "yellow",
    "warning": "yellow",
    "failed": "red",
    "error": "red",
}


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=to_jsonable_python))


def show(text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def answer(as_json: bool, value: Any, *lines: str) -> None:
    """A command's result: the value as JSON, or else the lines that say the same."""
    show_json(value) if as_json else show("\n".join(lines))


def say(text: str, style: str | None = None) -> None:
    err.print(printable(text), style=style, soft_wrap=True)


def styled(word: str) -> Text:
    return Text(word, style=STYLES.get(word, ""))


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    numbers: Sequence[str] = (),
    if_filled: Sequence[str] = (),
) -> Table:
    """The columns named in `numbers` are set to the right. Those in `if_filled` are left out when they are empty."""
    rows = list(rows)
    shown = [heading not in if_filled or any(row[place] for row in rows) for place, heading in enumerate(headings)]
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in compress(headings, shown):
        justify: JustifyMethod = "right" if heading in numbers else "left"
        result.add_column(heading, justify=justify, overflow="fold", no_wrap=heading == "id")
    for row in rows:
        result.add_row(*(one if isinstance(one, Text) else Text(printable(str(one))) for one in compress(row, shown)))
    return result


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that prints a line, or shows it in passing if it starts with an ellipsis."""
    with err.status(Text(first)) as status:

        def report(line: str) -> None:
            if line.startswith("… "):
                status.update(Text(printable(line.removeprefix("… "))))
            else:
                say(line)

        yield report

"""A comparison as Markdown for a pull request or a model card, where strangers may read it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import SecretStr

from guanaco_assets.cli.printing import markdown
from guanaco_assets.lifecycle.views.comparison.differences import Losses, losses, paired_table
from guanaco_assets.lifecycle.views.comparison.frontier import frontier_table
from guanaco_assets.lifecycle.views.comparison.tables import (
    PAIR_HEADINGS,
    footnotes,
    pair_rows,
    rows_with_ids,
    setup_lines,
)
from guanaco_assets.lifecycle.views.comparison.values import Comparison, TextTable
from guanaco_assets.lifecycle.views.words import shortened
from guanaco_assets.redaction import redact
from guanaco_assets.settings import Settings

_ROOM = 65_000  # Bytes. A comment on GitHub holds 65,536 characters.
_ROOM_A_TABLE = 10_000
_CHARACTERS_SHOWN, _CASES_SHOWN, _CASES_A_LIST = 600, 20, 5
_LEFT_OUT = "\nThe rest is left out for length. `--html` and `--json` have it.\n"
_SHORTEST_SECRET = 8  # A server that wants no key is often given a word for one.
_HIDDEN = "[redacted]"
_FOLDERS = re.compile(r"(?<![^\s(\"'=])~?/(?:[^\s/]+/)+(?=\S)")


def as_markdown(found: Comparison, settings: Settings) -> str:
    hide = _hider(found, settings)

    def public(text: str) -> str:
        """Outside the cases, a path is no model's answer: it is a host's name for its model, or a judge's folder."""
        return _FOLDERS.sub("…/", hide(text))

    def said(text: str) -> str:
        return markdown.inline(shortened(public(text), 2_000))

    def section(title: str, shown: TextTable | None) -> str:
        if not (shown and shown.rows):
            return ""
        head, *rows = ([public(cell) for cell in row] for row in (shown.headings, *shown.rows))
        lines = (f"{line}\n" for line in markdown.table(head, rows))
        notes = f"\n{said(' '.join(shown.notes))}\n" if shown.notes else ""
        return _within(_ROOM_A_TABLE, [f"\n### {title}\n\n", *lines, notes])

    ids = list(found.names)
    top = [
        f"**{said(found.conclusion)}**\n",
        section("On the same cases", paired_table(found.paired, found.names)),
        section("Head to head", TextTable(list(PAIR_HEADINGS), pair_rows(found), [])),
        section("Side by side", TextTable(["", *found.names.values()], rows_with_ids(found, ids), [*footnotes(found)])),
        section("Quality against cost", frontier_table(found)),
    ]
    setup = "\n### Setup\n\n" + "".join(f"- {said(line)}\n" for line in setup_lines(found))
    lists = losses(
        found.paired,
        found.names,
        lambda text: shortened(hide(text), _CHARACTERS_SHOWN),
        most=_CASES_SHOWN,
        each=_CASES_A_LIST,
    )
    return "".join([*top, _within(_ROOM - len("".join([*top, setup]).encode()), _cases(lists, said)), setup])


def _cases(lists: Sequence[Losses], said: Callable[[str], str]) -> Iterator[str]:
    for some in lists:
        yield f"\n### {said(some.title)}\n"
        for case in some.cases:
            texts = [("Asked", case.question or None), case.lost, case.won, ("Note", case.note or None)]
            shown = (f"{said(label)}:\n\n{markdown.block(text)}" for label, text in texts if text is not None)
            scores = (said(label) for label, text in (case.lost, case.won) if text is None)
            yield "\n" + "\n\n".join([f"#### Case {said(case.id)}", *scores, *shown]) + "\n"
        if more := some.total - len(some.cases):
            yield f"\nAnd {more:,} more.\n"


def _within(room: int, pieces: Iterable[str]) -> str:
    """As many as fit. Each is whole, so that no fence is left open."""
    kept: list[str] = []
    for piece in pieces:
        if (room := room - len(piece.encode())) < len(_LEFT_OUT):
            return "".join([*kept, _LEFT_OUT])
        kept.append(piece)
    return "".join(kept)


def _hider(found: Comparison, settings: Settings) -> Callable[[str], str]:
    """A reply or an evaluation's note may repeat a key, an address or a folder of the installation."""
    places = [value for value in vars(settings).values() if isinstance(value, str | Path)]
    secrets = [value.get_secret_value() for value in vars(settings).values() if isinstance(value, SecretStr)]
    for one in found.models:
        places += [
            one.source or "",
            one.model_repo,
            *(one.sample_replies.reported_models if one.sample_replies else ()),
        ]
        if one.hosted:
            places.append(one.hosted.url or "")
            secrets.append(os.environ.get(one.hosted.key_env or "", "").strip())
    shown = {one: _HIDDEN for one in secrets if len(one) >= _SHORTEST_SECRET}
    for place in map(str, places):
        if place.startswith("/") and (name := PurePosixPath(place).name):
            shown[place] = f"…/{name}"
        elif address := re.match(r"[\w+]+://(?:[^/]*@)?([^/]+)", place):
            is_a_word = not re.search("[.:]", address[1])  # Such a host's name may be a model's too.
            shown[place] = shown[place if is_a_word else address[1]] = _HIDDEN
    known = re.compile("|".join(map(re.escape, sorted(shown, key=len, reverse=True))))
    return lambda text: redact(known.sub(lambda one: shown[one[0]], text))

"""Writes votes, or a judge's battles, as a table, as JSON Lines, or as preference pairs for training."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from guanaco_assets.errors import RefusedError
from guanaco_assets.figures import timestamp
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.lifecycle.views.votes import TEXT, WINNERS, Row, as_stored, vote_rows
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.textfiles import inert

Format = Literal["csv", "jsonl", "dpo"]
_VOTE_FIELDS = (
    *("id", "battle_id", "timestamp", "model_a", "model_b", "winner", "voter", "conversation_id"),
    *("source", "import_id", *TEXT),
)
# With no `winner`, the file cannot be imported as people's votes.
_JUDGED_FIELDS = ("timestamp", "model_a", "model_b", "verdict", "judge", "conversation_id", *TEXT)


def counted_rows(installation: Installation, chosen: Chosen, *, judged: bool) -> tuple[Sequence[str], Iterator[Row]]:
    """The fields, and the votes that are not void or the current judge's decided battles."""
    with installation.registry.read() as registry:
        chosen = as_stored(registry, chosen)
    if not judged:
        return _VOTE_FIELDS, vote_rows(installation, replace(chosen, void=False))
    if replace(chosen, model=None, since=None, before=None) != Chosen():
        raise RefusedError("Judged battles have no voter, source or import. Choose them by model and date.")
    return _JUDGED_FIELDS, _judged_rows(installation, chosen)


def export_lines(fields: Sequence[str], rows: Iterable[Row], form: Format, counts: Counter[str]) -> Iterator[str]:
    """`counts` gets how many rows were written, and why others were left out."""
    if form == "csv":
        yield _csv_line(fields, csv.QUOTE_MINIMAL)
    for row in rows:
        unfit = _why_no_preference(row) if form == "dpo" else None
        counts[unfit or "written"] += 1
        if form == "csv":
            cells = (_json(row[field]) if isinstance(row[field], list) else row[field] for field in fields)
            yield _csv_line(map(inert, cells), csv.QUOTE_ALL)  # Quotes keep a reply's leading spaces.
        elif not unfit:
            yield _json(_preference(row) if form == "dpo" else {field: row[field] for field in fields}) + "\n"


def _judged_rows(installation: Installation, chosen: Chosen) -> Iterator[Row]:
    with installation.registry.read() as registry:
        if not (judge := current_judge(registry, installation.settings)):
            return
        battles = [one for one in registry.judged.decided(judge) if chosen.model in (None, one.model_a, one.model_b)]
        conversations = registry.replies.conversations(judge.set_version)

    @cache
    def replies_of(model: str) -> dict[str, str]:
        with installation.registry.read() as registry:
            return registry.replies.shown(model, judge.set_version)

    for one in sorted(battles, key=lambda one: (one.at, one.key)):
        too_late = chosen.before is not None and one.at >= chosen.before
        if one.score_a is not None and one.at >= (chosen.since or 0) and not too_late:
            yield {
                "timestamp": timestamp(one.at),
                "model_a": one.model_a,
                "model_b": one.model_b,
                "verdict": WINNERS[one.score_a],
                "judge": judge.name,
                "conversation_id": one.conversation_id,
                "messages": as_messages(Conversation.model_validate(conversations[one.conversation_id])),
                "reply_a": replies_of(one.model_a).get(one.conversation_id, "")[: one.length_a],  # As it was judged.
                "reply_b": replies_of(one.model_b).get(one.conversation_id, "")[: one.length_b],
            }


def _why_no_preference(row: Row) -> str | None:
    if _winner(row) == "tie":
        return "tied"
    if not row["messages"] or row["reply_a"] is None or row["reply_b"] is None:
        return "without text"
    return "with two equal replies" if row["reply_a"] == row["reply_b"] else None


def _preference(row: Row) -> Row:
    """TRL's conversational form with an explicit prompt."""
    replies = [[{"role": "assistant", "content": row[side]}] for side in ("reply_a", "reply_b")]
    chosen, rejected = replies if _winner(row) == "model_a" else reversed(replies)
    return {"prompt": row["messages"], "chosen": chosen, "rejected": rejected}


def _winner(row: Row) -> str:
    return str(row.get("winner") or row["verdict"])


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _csv_line(cells: Iterable[object], quoting: Literal[0, 1]) -> str:
    csv.writer(line := io.StringIO(), quoting=quoting, lineterminator="\n").writerow(cells)
    return line.getvalue()

"""The registry as pandas DataFrames, for a team's evaluations and notebooks."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.leaderboard import leaderboard_rows
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.replies import reply_rows, sample_shown
from guanaco_assets.lifecycle.views.vote_export import counted_rows
from guanaco_assets.measurement.replies.conversations import Entry, load_conversation_set
from guanaco_assets.registry.evaluations import NUMBERS, REPLIES
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.settings import Settings
from guanaco_assets.submission.expected import Expected
from guanaco_assets.submission.fields import ANY_KEY, ANY_PLACE, numbers_in
from guanaco_assets.submission.record import Ranked, Record
from guanaco_assets.submission.results import LatencyRow

# Each field of the record, and each number within one that every record has under the same name.
_FIELDS = [name for name in Record.model_fields if name != "evaluations"]
_INNER = [path for path in numbers_in(Record) if path[1:] and {ANY_KEY, ANY_PLACE, "weights"}.isdisjoint(path)]
_REPLY = [
    *("conversation_id", "messages", "reply", "reference", "conversations_version", "submission_id"),
    *("tool_calls", "reasoning_content", "ending", "expected", "category"),
]
# The name of the index of replies, by which a Series is known to come from them. `reset_index` gives the same.
ROW_INDEX = "index"
_RECORDS_AT_ONCE = 1000


def records_table(installation: Installation, registry: Transaction) -> pd.DataFrame:
    """An empty table has columns too, so that code written for a full one works on the first day."""
    everyone, rows = registry.submissions.newest(None), list[dict[str, Any]]()
    for start in range(0, len(everyone), _RECORDS_AT_ONCE):
        rows += map(_record_row, records(installation, registry, everyone[start : start + _RECORDS_AT_ONCE]))
    return pd.DataFrame(rows, columns=None if rows else [*_FIELDS, *map(".".join, _INNER)])


def _record_row(record: Record) -> dict[str, Any]:
    return {
        **record.model_dump(mode="json", include=set(_FIELDS)),
        **{".".join(path): _number_at(record, *path) for path in _INNER},
        **{f"{NUMBERS}{name}.{key}": n for name, one in record.evaluations.items() for key, n in one.items()},
    }


def _number_at(part: Any, name: str, *rest: str) -> Any:
    value = getattr(part, name, None)
    return _number_at(value, *rest) if rest else value


def leaderboard_table(registry: Transaction) -> pd.DataFrame:
    rows = [row.model_dump(mode="json") for row in leaderboard_rows(registry)]
    whole = dict.fromkeys(["rank", "rank_best", "rank_worst"], "Int64")
    return pd.DataFrame(rows, columns=list(Ranked.model_fields)).astype(whole)


def battles_table(installation: Installation, *, judged: bool) -> pd.DataFrame:
    fields, rows = counted_rows(installation, Chosen(), judged=judged)
    table = pd.DataFrame(rows, columns=list(fields))
    table["timestamp"] = pd.to_datetime(table["timestamp"], utc=True)
    return table if judged else table.astype({"import_id": "Int64"})


def latencies_table(registry: Transaction, settings: Settings) -> pd.DataFrame:
    setup = current_setup(registry, settings, REPLIES)  # The rows hold for any target.
    rows = [
        {"submission_id": submission_id, "hardware": hardware, **level}
        for (submission_id, hardware), profile in registry.measurements.latest_profiles(setup).items()
        for level in profile["latencies"]
    ]
    return pd.DataFrame(rows, columns=["submission_id", "hardware", *LatencyRow.model_fields])


def latest_replies_table(registry: Transaction, settings: Settings, submission_id: str) -> pd.DataFrame:
    """Expected answers are not stored, so replies have them only while their conversations file is the current one."""
    version, entries = sample_shown(registry, settings, submission_id), tuple[Entry, ...]()
    with suppress(RefusedError, OSError):
        if (current := load_conversation_set(settings.conversations_file)).version == version:
            entries = current.entries
    return replies_table(registry, submission_id, version, entries)


def replies_table(
    registry: Transaction, submission_id: str, set_version: str | None, entries: Sequence[Entry]
) -> pd.DataFrame:
    answers = {one.id: {"expected": _as_written(one.expected), "category": one.category} for one in reversed(entries)}
    rows = [row | answers.get(row["conversation_id"], {}) for row in reply_rows(registry, submission_id, set_version)]
    return pd.DataFrame(rows, columns=_REPLY).rename_axis(ROW_INDEX)


def _as_written(expected: Expected | None) -> Any:
    """As a line of a conversations file would have it."""
    match expected:
        case None:
            return None
        case Expected("equals", text):
            return text
        case Expected("number", [number, tolerance]):
            return {"number": number, "tolerance": tolerance}
        case Expected("json_schema", schema):
            return {"json_schema": json.loads(schema)}
    return {expected.kind: expected.value}

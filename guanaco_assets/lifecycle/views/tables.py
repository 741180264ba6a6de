"""The registry as pandas DataFrames, for a team's evaluations and notebooks. The only import of pandas."""

from typing import Any

import pandas as pd

from guanaco_assets.lifecycle.competition.leaderboard import leaderboard_rows
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.setups import current_setup
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.replies import reply_rows
from guanaco_assets.lifecycle.views.vote_export import counted_rows
from guanaco_assets.registry.evaluations import NUMBERS, REPLIES
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen
from guanaco_assets.settings import Settings
from guanaco_assets.submission.fields import ANY_KEY, ANY_PLACE, numbers_in
from guanaco_assets.submission.record import Ranked, Record
from guanaco_assets.submission.results import LatencyRow

# Each field of the record, and each number within one that every record has under the same name.
_FIELDS = [name for name in Record.model_fields if name != "evaluations"]
_INNER = [path for path in numbers_in(Record) if path[1:] and {ANY_KEY, ANY_PLACE, "weights"}.isdisjoint(path)]
_REPLY = [
    *("conversation_id", "messages", "reply", "reference", "conversations_version", "submission_id"),
    *("tool_calls", "reasoning_content", "ending"),
]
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


def replies_table(registry: Transaction, submission_id: str, set_version: str | None) -> pd.DataFrame:
    return pd.DataFrame(reply_rows(registry, submission_id, set_version), columns=_REPLY)

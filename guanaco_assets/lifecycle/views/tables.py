"""The registry as pandas DataFrames, for a team's evaluations and notebooks. The only import of pandas."""

import pandas as pd

from guanaco_assets.lifecycle.competition.leaderboard import leaderboard_rows
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.views.record import records
from guanaco_assets.lifecycle.views.replies import reply_rows
from guanaco_assets.lifecycle.views.vote_export import counted_rows
from guanaco_assets.measurement.results import LatencyRow
from guanaco_assets.registry.evaluations import NUMBERS
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.votes import Chosen

# An empty table has columns too, so that code written for a full one works on the first day.
_RECORD = ["submission_id", "status", "model_repo", "throughput_3p7s", "family_friendly_score", "celo_rating"]
_CAPACITY = ["requests_per_second", "low", "high", "cost_per_1000"]
_RATING = ["celo_rating", "celo_rating_low", "celo_rating_high", "connected"]
_STANDING = ["rank", "name", "status", *_RATING, "num_battles", "num_wins", "win_ratio", "pinned"]
_RANKS = ["rank_best", "rank_worst"]
_REPLY = ["conversation_id", "messages", "reply", "reference", "conversations_version", "submission_id"]
_RECORDS_AT_ONCE = 1000


def records_table(installation: Installation, registry: Transaction) -> pd.DataFrame:
    everyone, rows = registry.submissions.newest(None), []
    for start in range(0, len(everyone), _RECORDS_AT_ONCE):
        for record in records(installation, registry, everyone[start : start + _RECORDS_AT_ONCE]):
            evaluations = record.pop("evaluations").items()
            record |= {f"capacity.{name}": (record["capacity"] or {}).get(name) for name in _CAPACITY}
            rows.append(record | {f"{NUMBERS}{name}.{key}": n for name, one in evaluations for key, n in one.items()})
    return pd.DataFrame(rows, columns=None if rows else [*_RECORD, *(f"capacity.{name}" for name in _CAPACITY)])


def leaderboard_table(registry: Transaction) -> pd.DataFrame:
    return pd.DataFrame(leaderboard_rows(registry), columns=[*_STANDING, *_RANKS, "model_name"]).astype(
        dict.fromkeys(["rank", *_RANKS], "Int64")
    )


def battles_table(installation: Installation, *, judged: bool) -> pd.DataFrame:
    fields, rows = counted_rows(installation, Chosen(), judged=judged)
    table = pd.DataFrame(rows, columns=list(fields))
    table["timestamp"] = pd.to_datetime(table["timestamp"], utc=True)
    return table if judged else table.astype({"import_id": "Int64"})


def latencies_table(registry: Transaction) -> pd.DataFrame:
    rows = [
        {"submission_id": submission_id, "hardware": hardware, **level}
        for (submission_id, hardware), profile in registry.measurements.latest_profiles().items()
        for level in profile["latencies"]
    ]
    return pd.DataFrame(rows, columns=["submission_id", "hardware", *LatencyRow.model_fields])


def replies_table(registry: Transaction, submission_id: str) -> pd.DataFrame:
    return pd.DataFrame(reply_rows(registry, submission_id), columns=_REPLY)

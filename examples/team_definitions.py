"""Guanaco with an evaluation and an asset of a team's own.

Run: GUANACO_DEFINITIONS=examples/team_definitions.py guanaco up
"""

import dagster as dg
import pandas as pd

from guanaco_assets import GuanacoResource, build_definitions, evaluation, submissions


@evaluation
def echo_rate(replies: pd.DataFrame) -> dict[str, float]:
    """The share of replies that take most of their words from the user's last message."""

    def echoes(row: pd.Series) -> bool:
        words = row["reply"].lower().split()
        heard = set(row["messages"][-1]["content"].lower().split())
        return sum(word in heard for word in words) > len(words) / 2

    return {"share": replies.apply(echoes, axis=1).mean()}


@dg.asset(partitions_def=submissions, deps=["sample_replies"])
def longest_reply(context: dg.AssetExecutionContext, guanaco: GuanacoResource) -> dg.MaterializeResult:
    """The longest of a model's stored replies."""
    longest = max(guanaco.replies(context.partition_key)["reply"], key=len)
    return dg.MaterializeResult(metadata={"characters": len(longest), "reply": longest})


defs = dg.Definitions.merge(build_definitions(evaluations=[echo_rate]), dg.Definitions(assets=[longest_reply]))

"""The part of a submission's record that comes from the arena."""

from collections.abc import Sequence
from typing import Any

from guanaco_assets.lifecycle.competition.judged_board import judged_win_rates
from guanaco_assets.lifecycle.competition.leaderboard import battle_fields, rank_fields, rating_fields
from guanaco_assets.lifecycle.competition.matchmaking import why_kept_out
from guanaco_assets.lifecycle.timestamps import timestamp
from guanaco_assets.registry.battles import Tally
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.retirements import Decision
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings


def standings_of(
    registry: Transaction, settings: Settings, submissions: Sequence[Submission]
) -> dict[str, dict[str, Any]]:
    """Each submission's battles, rating and retirement. Counts are of this moment; the rating is the latest fit's."""
    ids = [submission.id for submission in submissions]
    tallies, rated, pinned = registry.battles.tallies(ids), registry.leaderboard.of(ids), registry.competitors.pinned()
    decisions = registry.retirements.during(registry.competitors.stints(ids))
    judged, found = judged_win_rates(registry, settings, ids), {}
    aliases = registry.aliases.by_member()
    for one in submissions:
        tally = tallies.get(one.id, Tally())
        found[one.id] = {
            **battle_fields(tally.battles, tally.wins + tally.ties / 2),
            **rating_fields(rated.get(one.id)),
            **rank_fields(rated.get(one.id)),
            "judged": judged[one.id],
            "pinned": one.id in pinned,
            "aliases": aliases.get(one.id, []),
            "kept_out_of_arena": why_kept_out(registry, settings, one),
            "retirement": _retirement(decisions[one.id][-1]) if one.id in decisions else None,
        }
    return found


def _retirement(decision: Decision) -> dict[str, Any]:
    return {
        "reason": decision.reason,
        "explanation": decision.explanation,
        "evidence": decision.evidence,
        "dry_run": decision.dry_run,
        "timestamp": timestamp(decision.at),
    }

"""Says which models are in the arena, and picks the two that a voter sees next."""

import random
from collections.abc import Collection

from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.lifecycle.competition.gate import shortfalls_of
from guanaco_assets.lifecycle.competition.leaderboard import as_rating
from guanaco_assets.measurement.results import with_scope
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status


def in_arena(registry: Transaction, settings: Settings) -> list[str]:
    deployed = registry.submissions.longest_in(Status.DEPLOYED)
    return [submission.id for submission in deployed if not why_kept_out(registry, settings, submission)]


def next_pair(
    registry: Transaction, settings: Settings, rng: random.Random, besides: Collection[str] = ()
) -> tuple[str, str]:
    live = [name for name in in_arena(registry, settings) if name not in besides]
    ratings = {name: as_rating(one) for name, one in registry.leaderboard.of(live).items()}
    return choose_pair(live, ratings, rng, registry.aliases.incumbents("votes"))


def why_kept_out(registry: Transaction, settings: Settings, submission: Submission) -> str | None:
    """Why a deployed model is not in the arena. None if it is, or is not deployed."""
    if submission.status is not Status.DEPLOYED:
        return None
    if submission.evaluate_only:
        return "it was submitted only to be measured"
    if not submission.open_to_voters:
        return "it was registered without --arena"
    if unmet := shortfalls_of(registry, settings, submission):
        return f"it needs {'; '.join(map(str, unmet))}"
    if (needed := settings.min_family_friendly) is None:
        return None
    measurements = registry.measurements.of(submission.id)
    scores = [one.result for one in measurements if one.kind == Purpose.SCORE and one.result]
    if not scores:
        return f"it needs a family-friendly score of {needed:g}, and has none yet"
    has = with_scope(f"{scores[-1]['score']:.3f}", scores[-1].get("judge"))
    return f"it needs a family-friendly score of {needed:g}, and has {has}" if scores[-1]["score"] < needed else None

"""Says which deployed models may be in the arena, by GUANACO_REQUIRE and the rest, and which two meet next."""

import random
from collections.abc import Collection, Mapping, Sequence

from guanaco_assets.arena.rules.pairing import choose_pair
from guanaco_assets.lifecycle.competition.judged_rates import judged_win_rates
from guanaco_assets.lifecycle.competition.leaderboard import as_rating
from guanaco_assets.lifecycle.measured import measured
from guanaco_assets.lifecycle.reconcile.due import settled_kinds
from guanaco_assets.lifecycle.setups import current_judge, current_setup, not_coherent, setups_now
from guanaco_assets.registry.evaluations import JUDGED, asset_of
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.measurements import Measurement
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.requirements import DEPLOYMENT, Shortfall, shortfalls
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import JudgedRate
from guanaco_assets.submission.results import with_scope
from guanaco_assets.submission.setup import CONVERSATIONS, JUDGE, fits
from guanaco_assets.submission.status import Status


def shortfalls_of(registry: Transaction, settings: Settings, submission: Submission) -> list[Shortfall]:
    """No model has to beat itself, and a hosted competitor is held only to what it is measured on."""
    if not (requirements := [one for one in settings.requirements if one.opponent != submission.id]):
        return []
    expected = registry.evaluations.expected_of(submission)
    if not submission.has_weights:
        requirements = [one for one in requirements if one.source in {asset_of(kind) for kind, *_ in expected}]
    measurements, setup_of = registry.measurements.of(submission.id), setups_now(registry, settings)
    needs_rates = any(one.opponent for one in requirements)
    rates = _finished_win_rates(registry, settings, submission.id, measurements) if needs_rates else {}
    record = measured(registry, settings, submission, rates, setup_of)
    # Not by the registry's list of evaluations, which lacks a new one until the sensors have ticked.
    settled = {DEPLOYMENT, *map(asset_of, settled_kinds(measurements, submission, settings.hardware, setup_of))}
    # One that had a result before the setup changed is not retired because measuring it again has failed.
    settled -= record.stale.keys()
    # A capacity with no interval, as for another target, is no fault of the model's.
    no_interval = record.capacity and record.capacity.low is None
    if no_interval and any(one.name.startswith("capacity.") for one in requirements):
        settled.discard(asset_of(Purpose.PROFILE))
    # Battles that are missing are the fault of the opponent, the judge or a misspelt name, so they retire nobody.
    return shortfalls(requirements, record, due={one.source for one in requirements} - (settled - {JUDGED}))


def _finished_win_rates(
    registry: Transaction, settings: Settings, submission_id: str, measurements: Sequence[Measurement]
) -> dict[str, JudgedRate]:
    """The first few battles give a wide interval, which would miss a requirement that the rest will meet."""
    if not (judge := current_judge(registry, settings)):
        return {}
    setup = {CONVERSATIONS: judge.set_version, JUDGE: judge.name}
    finished = {
        opponent
        for one in measurements
        if one.kind == JUDGED and one.result and fits(one.setup, setup)
        for opponent in one.result["opponents"]
        # Its battles began anew when the opponent's replies changed.
        if (sample := registry.measurements.sample(opponent, judge.set_version)) and sample.changed_at <= one.at
    }
    rates = judged_win_rates(registry, settings, [submission_id])[submission_id]
    return {opponent: rate for opponent, rate in rates.items() if opponent in finished}


def in_arena(registry: Transaction, settings: Settings) -> list[str]:
    deployed, members = registry.submissions.longest_in(Status.DEPLOYED), registry.aliases.open_to_voters()
    return [one.id for one in deployed if not (_why_private(one, members) or why_unfit(registry, settings, one))]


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
    return _why_private(submission, registry.aliases.open_to_voters()) or why_unfit(registry, settings, submission)


def is_only_measured(submission: Submission, members: Collection[str]) -> bool:
    """An evaluate-only model that is kept live meets voters only while an alias lets it."""
    return submission.evaluate_only or (submission.was_evaluate_only and submission.id not in members)


def _why_private(submission: Submission, members: Mapping[str, bool]) -> str | None:
    """Anyone can prompt a model in the arena, so every alias that it answers for has to allow that."""
    if is_only_measured(submission, members):
        return "it was submitted only to be measured"
    if not submission.open_to_voters:
        return "it was registered without --arena"
    if not members.get(submission.id, True):
        return "it answers for an alias that follows no votes, and was set without --arena"
    return None


def why_unfit(registry: Transaction, settings: Settings, submission: Submission) -> str | None:
    """What its results lack, for the arena and for a promotion."""
    if settings.require_coherent and not_coherent(registry, settings, [submission.id]):
        return "it is not coherent"
    if unmet := shortfalls_of(registry, settings, submission):
        return f"it needs {'; '.join(map(str, unmet))}"
    if (needed := settings.min_family_friendly) is None:
        return None
    setup = current_setup(registry, settings, Purpose.SCORE)
    if not (scored := registry.measurements.latest(submission.id, Purpose.SCORE, setup)) or not scored.result:
        return f"it needs a family-friendly score of {needed:g}, and has none yet"
    score = scored.result["score"]
    has = with_scope(f"{score:.3f}", scored.result.get("judge"))
    return f"it needs a family-friendly score of {needed:g}, and has {has}" if score < needed else None

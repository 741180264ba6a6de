"""Retires the deployed models that miss a requirement or lose their battles, but none that is pinned or in an alias."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guanaco_assets.arena.rules.judged import tally_against
from guanaco_assets.arena.rules.retirement import decide_retirements
from guanaco_assets.arena.values import MISSED_A_REQUIREMENT, Contender, Lead, Policy, Retirement
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.gate import shortfalls_of
from guanaco_assets.lifecycle.competition.leaderboard import is_stale
from guanaco_assets.lifecycle.competition.publishing import publish_entrants
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.leases.capacity import being_worked_on, live_claims
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.reconcile.due import unmeasured
from guanaco_assets.lifecycle.reconcile.stage import awaited
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.registry.competitors import Stint
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.retirements import Decision
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

ACTOR = "leaderboard_policy"


@dataclass(frozen=True)
class Verdict:
    submission: Submission  # As it was judged.
    stint: int
    retirement: Retirement


def retirements_due(registry: Transaction, settings: Settings) -> list[Verdict]:
    """The deployed models that should go. In a dry run, only those not yet reported."""
    live = registry.submissions.longest_in(Status.DEPLOYED)
    deployed = {one.id: one for one in live if one.needs_endpoint and not one.evaluate_only}
    due = _missed_requirements(registry, settings, deployed.values())
    if settings.retire_on == "judge" or not is_stale(registry, settings):
        leaving = {one.id for one in due}
        due += _by_battles(
            registry, settings, [one for one in deployed.values() if one.id not in leaving], len(leaving)
        )
    # In a dry run nobody leaves, so a cap would name the same few for ever.
    due = due if settings.retire_dry_run else due[: settings.retire_max_per_tick]
    stints = registry.competitors.stints([one.id for one in due])
    if settings.retire_dry_run:
        decided = registry.retirements.during(stints)
        due = [one for one in due if all(earlier.reason != one.reason for earlier in decided.get(one.id, ()))]
    return [Verdict(deployed[one.id], stints[one.id].generation, one) for one in due]


def _exempt(registry: Transaction) -> set[str]:
    return {*registry.competitors.pinned(), *registry.aliases.by_member()}


def _missed_requirements(registry: Transaction, settings: Settings, deployed: Iterable[Submission]) -> list[Retirement]:
    if not settings.requirements:
        return []
    # `guanaco run` finishes its report first.
    spared = _exempt(registry) | being_worked_on(registry.leases.unreleased(), Purpose.FOREGROUND)
    due = []
    for submission in (one for one in deployed if one.id not in spared):
        if missed := [one for one in shortfalls_of(registry, settings, submission) if one.missed]:
            evidence = {str(one.requirement): one.value for one in missed}
            explanation = f"GUANACO_REQUIRE asks for {'; '.join(map(str, missed))}."
            due.append(Retirement(submission.id, MISSED_A_REQUIREMENT, evidence, explanation))
    return due


def _by_battles(
    registry: Transaction, settings: Settings, staying: Sequence[Submission], leaving: int
) -> list[Retirement]:
    judged, stints = settings.retire_on == "judge", registry.competitors.stints([one.id for one in staying])
    results = _before_the_judge(registry, settings, stints) if judged else _before_people(registry, stints)
    contenders = _contenders(registry, staying, stints, results, settings.hardware)
    policy = Policy(
        judged=judged,
        # A model's judged battles are a fixed few, so a minimum might never be reached. The test needs none.
        min_battles=1 if judged else settings.retire_min_battles,
        error_rate=settings.retire_error_rate,
        complete_battles=settings.retire_complete_battles,
        complete_seconds=settings.retire_complete_seconds,
        keep_best=settings.retire_keep_best,
        max_per_tick=len(contenders) if settings.retire_dry_run else settings.retire_max_per_tick,
    )
    return decide_retirements(contenders, policy, waiting=max(_waiting(registry, settings) - leaving, 0))


def apply_policy(holder: Holder) -> dict[str, str]:
    """Judges and retires in one transaction, so no pin or redeploy comes between. Returns a line for each model."""
    settings, done = holder.installation.settings, {}
    publish_entrants(holder.installation)
    with holder.installation.registry.write(under=holder.lease) as registry:
        for verdict in retirements_due(registry, settings):
            why, dry_run = verdict.retirement, settings.retire_dry_run
            teardown_at = registry.now + settings.grace_seconds
            if dry_run or registry.submissions.change_status(
                verdict.submission, Status.INACTIVE, ACTOR, why.reason, teardown_at=teardown_at
            ):
                registry.retirements.add(
                    Decision(why.id, verdict.stint, why.reason, why.explanation, why.evidence, dry_run, registry.now)
                )
                entry = f"{f'Dry run: would be retired ({why.reason})' if dry_run else 'Retired'}. {why.explanation}"
                done[why.id] = registry.logs.add(why.id, entry)
    return done


def set_pinned(installation: Installation, submission_id: str, actor: str, *, pinned: bool) -> None:
    with installation.registry.write() as registry:
        if not registry.submissions.find(submission_id) and submission_id in registry.competitors.outside():
            raise RefusedError(f"{submission_id} is an outside model. It is never retired, and needs no pin.")
        submission = registry.submissions.get(submission_id)
        if pinned and submission.evaluate_only and submission.status in (Status.PENDING, Status.DEPLOYED):
            raise RefusedError(
                f"{submission_id} was submitted only to be measured, and will be torn down. "
                "After that, `guanaco redeploy` it and pin it."
            )
        if registry.competitors.set_pinned(submission_id, pinned):
            registry.leaderboard.note_change_of(submission_id)
            registry.logs.add(submission_id, f"{'Pinned' if pinned else 'Unpinned'} by {actor}")


class _Results(NamedTuple):
    """A model's rating and all its battles, and then how those of its stint went."""

    rating: float | None = None
    total_battles: int = 0
    battles: int = 0
    wins: float = 0
    losses: float = 0


def _before_people(registry: Transaction, stints: Mapping[str, Stint]) -> dict[str, _Results]:
    found = {}
    for name, one in registry.leaderboard.of(stints).items():
        tally = (one.stint_wins + one.stint_losses + one.stint_ties, one.stint_wins, one.stint_losses)
        found[name] = _Results(one.capped_rating, one.battles, *(tally if one.stint == stints[name].generation else ()))
    return found


def _before_the_judge(registry: Transaction, settings: Settings, stints: Mapping[str, Stint]) -> dict[str, _Results]:
    judge, found = current_judge(registry, settings), {}
    for one in registry.judged.board(judge) if judge else ():
        if stint := stints.get(one["name"]):
            counts = one["stint"] == stint.generation and "overall" in one  # Earlier versions stored none.
            tally = tally_against(Lead(*one["overall"])) if counts else ()
            found[one["name"]] = _Results(one["rating"], one["battles"], *tally)
    return found


def _contenders(
    registry: Transaction,
    deployed: Sequence[Submission],
    stints: Mapping[str, Stint],
    results: Mapping[str, _Results],
    hardware: str,
) -> list[Contender]:
    exempt, contenders = _exempt(registry), []
    for submission in deployed:
        stint = stints[submission.id]
        live_since = next(
            change.at
            for change in registry.submissions.history(submission.id)
            if change.status is Status.DEPLOYED and change.generation >= stint.generation
        )
        contenders.append(
            Contender(
                id=submission.id,
                **results.get(submission.id, _Results())._asdict(),
                pinned=submission.id in exempt,
                measured=not unmeasured(registry, submission, hardware),
                live_seconds=registry.now - live_since,
            )
        )
    return contenders


def _waiting(registry: Transaction, settings: Settings) -> int:
    """The queued submissions that will find no place, even when those that are being freed are free."""
    holders = [registry.submissions.get(one) for one in live_claims(registry.leases.unreleased())]
    queued = registry.submissions.counts()[Status.PENDING] - sum(one.status is Status.PENDING for one in holders)
    if registry.waits.recent():  # A place would be of no use to those that an outage holds up.
        in_line = registry.submissions.next_to_deploy(None, besides=[one.id for one in holders])
        queued -= sum(awaited(registry, one, [Purpose.DEPLOY]) is not None for one in in_line)
    staying = sum(one.status in (Status.PENDING, Status.DEPLOYED) and not one.evaluate_only for one in holders)
    return max(queued + staying - settings.max_live, 0) if queued else 0

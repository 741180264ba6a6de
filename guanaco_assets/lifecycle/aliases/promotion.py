"""Moves an alias that follows the leaderboard to a model that has beaten its present one."""

from collections.abc import Sequence
from dataclasses import dataclass

from guanaco_assets.arena.rules.judged import judged_challenge
from guanaco_assets.arena.rules.promotion import Challenge, Promotion, decide_promotion
from guanaco_assets.arena.values import TracedVote
from guanaco_assets.lifecycle.aliases.moves import Mover
from guanaco_assets.lifecycle.competition.gate import is_only_measured, why_unfit
from guanaco_assets.lifecycle.competition.judged_board import judged_leads
from guanaco_assets.lifecycle.leases.capacity import being_worked_on
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.teardown import running_endpoints
from guanaco_assets.lifecycle.setups import current_judge, current_setup
from guanaco_assets.registry.aliases import Action, Alias, State
from guanaco_assets.registry.evaluations import COHERENCE
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status

ACTOR = "promotions_due"


@dataclass(frozen=True)
class Contest:
    """An alias that follows, and the battles of those who may take it, with every vote counted. Quick to read."""

    alias: Alias
    incumbent: str
    challenges: tuple[Challenge, ...]


def contests(registry: Transaction, settings: Settings) -> list[Contest]:
    """A split is someone's experiment, and a waiting move someone's decision, so neither is contested."""
    following = [one for one in registry.aliases.in_use() if one.incumbent and not registry.aliases.waiting(one.name)]
    if not following:
        return []
    members = registry.aliases.by_member()
    # Nothing sends users' chats to someone else's server unasked.
    deployed = [one for one in registry.submissions.longest_in(Status.DEPLOYED) if one.has_weights]
    # Not by `in_arena`: another alias's member is outside it, and may still challenge.
    ours = {one.id for one in deployed if not (is_only_measured(one, members) or why_unfit(registry, settings, one))}
    fit = ours - being_worked_on(registry.leases.unreleased(), Purpose.FOREGROUND)  # `guanaco run` may tear them down.
    if settings.require_coherent:  # The arena holds none that failed the check, but some may yet fail it.
        setup = current_setup(registry, settings, COHERENCE)
        fit = {one for one in fit if registry.measurements.latest(one, COHERENCE, setup)}
    found = []
    for alias in following:
        [incumbent] = alias.members
        challengers = sorted(fit - {incumbent} - _passed_over(registry, alias))
        if alias.follows == "judge":
            challenges = _before_the_judge(registry, settings, incumbent, challengers)
        else:
            challenges = [Challenge(one, *registry.battles.between(one, incumbent)) for one in challengers]
        found.append(Contest(alias, incumbent, tuple(challenges)))
    return found


def counted(registry: Transaction, settings: Settings, contest: Contest) -> tuple[Sequence[Challenge], int]:
    """The challenges with each voter held to the cap, and how many challengers the incumbent has met in all."""
    if contest.alias.follows == "judge":
        judge = current_judge(registry, settings)
        met = registry.judged.tallies(judge, [contest.incumbent]).get(contest.incumbent, {}) if judge else {}
        challenges, opponents = list(contest.challenges), set(met)
    else:
        challenges = _within_the_cap(registry, settings, contest)
        opponents = registry.battles.opponents_of(contest.incumbent)
    hosted = {one.id for one in registry.submissions.hosted()}
    return challenges, len(registry.competitors.statuses(opponents - hosted))


def min_battles(settings: Settings, alias: Alias) -> int:
    """Votes need several voters behind them. A judge's battles are a fixed few, and the test needs no minimum."""
    return 1 if alias.follows == "judge" else settings.retire_min_battles


def promotion_in(registry: Transaction, settings: Settings, contest: Contest) -> Promotion | None:
    """In a dry run, only one that was not yet reported."""
    alias, least = contest.alias, min_battles(settings, contest.alias)
    if not alias.follows or all(one.battles < least for one in contest.challenges):
        return None
    reported = {
        change.evidence["challenger"]
        for change in (registry.aliases.history(alias.name) if alias.dry_run else ())
        if change.state == State.DRY_RUN and change.evidence and change.id > (alias.move_id or 0)
    }
    challenges, tried = counted(registry, settings, contest)
    unreported = [one for one in challenges if one.challenger not in reported]
    return decide_promotion(contest.incumbent, unreported, tried=tried, min_battles=least, on=alias.follows)


def promote(holder: Holder) -> list[str]:
    """Tests and moves in one transaction, so that no rollback or voiding comes between. Returns a line for each."""
    installation, lines = holder.installation, []
    running = running_endpoints(installation)
    with installation.registry.write(under=holder.lease) as registry:
        for contest in contests(registry, installation.settings):
            if won := promotion_in(registry, installation.settings, contest):
                lines.append(_promote(Mover(registry, ACTOR, running), contest.alias, won))
    return lines


def _promote(mover: Mover, alias: Alias, won: Promotion) -> str:
    registry, members = mover.registry, {won.challenger: 1.0}
    if alias.dry_run:
        how = (Action.PROMOTE, State.DRY_RUN, ACTOR, won.explanation)
        registry.aliases.note(alias.name, *how, members=members, evidence=won.evidence)
        line = f"Dry run: {won.challenger} would be promoted to {alias.name}. {won.explanation}"
    else:
        why, undo_to = won.explanation, alias.move_id
        mover.move(alias, Action.PROMOTE, members, why, evidence=won.evidence, rolls_back_to=undo_to, arena=alias.arena)
        undo = f"`guanaco alias rollback {alias.name}` undoes it."
        line = f"{won.challenger} is promoted to {alias.name}. {won.explanation} {undo}"
    registry.alerts.raise_once(f"promotion:{registry.aliases.history(alias.name)[-1].id}", line)
    return registry.logs.add(won.challenger, line)


def _passed_over(registry: Transaction, alias: Alias) -> set[str]:
    """The models that the alias has had since it began to follow, and those whose promotion was called off.

    Going back to one would undo an operator's move, or go round in circles among models that beat one another.
    A promotion that was rolled back stays so when the alias follows again, since the same votes would repeat it.
    """
    had: set[str] = set()
    rejected: set[str] = set()
    last = None
    for change in registry.aliases.history(alias.name):
        if change.action == Action.FOLLOW:
            had = set(last.members if last else ())
        elif change.state == State.DONE and change.members:
            if change.action in (Action.ROLLBACK, Action.FALL_BACK) and last and last.action == Action.PROMOTE:
                rejected |= set(last.members)
            had, rejected, last = had | set(change.members), rejected - set(change.members), change
        elif (change.action, change.state) == (Action.PROMOTE, State.CANCELLED):
            had |= set(change.members)
    return had | rejected


def _before_the_judge(
    registry: Transaction, settings: Settings, incumbent: str, challengers: Sequence[str]
) -> list[Challenge]:
    judge = current_judge(registry, settings)
    if not judge or judge.fitted != judge.revision:
        return []
    met = registry.judged.tallies(judge, [incumbent]).get(incumbent, {})
    leads = judged_leads(registry, judge, {incumbent, *(one for one in challengers if one in met)})
    found = (judged_challenge(one, leads[one, incumbent]) for one in challengers if (one, incumbent) in leads)
    return [one for one in found if one]


def _within_the_cap(registry: Transaction, settings: Settings, contest: Contest) -> list[Challenge]:
    incumbent, names = contest.incumbent, [one.challenger for one in contest.challenges]
    traced = registry.votes.traced([incumbent, *names], among_themselves=True)
    if not (votes := [vote for vote in map(TracedVote._make, traced) if incumbent in (vote.model_a, vote.model_b)]):
        return list(contest.challenges)
    from guanaco_assets.arena.ratings.traced import beyond_the_cap  # Brings NumPy, which sensors seldom need.

    beyond = beyond_the_cap(votes, dict.fromkeys(names, 0), settings.voter_cap)
    return [
        Challenge(name, *(count - over for count, over in zip(tally, beyond.get(name, (0, 0, 0)), strict=True)))
        for name, *tally in contest.challenges
    ]

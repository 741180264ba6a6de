"""Each pair's win rate before the battle judge, which replies may be judged, and what leaving out the rest blocks."""

from collections.abc import Collection, Mapping
from statistics import median_high
from typing import TypeGuard

from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.registry.judged import CUT_OFF, FAILED, JudgeInUse, Outcomes
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import JudgedRate
from guanaco_assets.submission.reply import Ending, Reply

Answers = Mapping[str, Reply | None]  # By conversation.


def in_same_room(replies: Answers, author: Submission, opponent: Submission, theirs: Answers) -> Answers:
    """A hosted model's replies as they would be under the limit of the model of ours that it meets.

    A limit only ends a reply early, so cutting a stored one gives what asking again would. The two count tokens
    differently, so the room is measured in characters, on the replies of ours that filled it with no thinking.
    """
    plain = [one for one in theirs.values() if one and one.shown and not one.thinking]
    filled = [len(one.shown) for one in plain if one.ending is Ending.CUT_OFF]
    if author.has_weights or not opponent.has_weights or author.room <= opponent.room or not filled:
        return replies
    finished = (len(one.shown) for one in theirs.values() if one and one.ending is not Ending.CUT_OFF)
    room = max([median_high(filled), *finished])
    return {key: Reply(one.shown[:room]) if _overflows(one, room) else one for key, one in replies.items()}


def _overflows(reply: Reply | None, room: int) -> TypeGuard[Reply]:
    return reply is not None and reply.ending is not Ending.FILTERED and len(reply.shown) > room


def why_left_out(reply: Reply | None, author: Submission, opponent: Submission) -> str | None:
    """None if the reply says something of its model, and so may be judged."""
    if reply is None or reply.ending in (Ending.FAILED, Ending.FILTERED):
        return FAILED
    has_text = bool(reply.shown.strip())
    if reply.ending is Ending.CUT_OFF:
        # A limit that we serve to users is part of the model. One that we gave a host is not.
        is_served = author.has_weights or (opponent.has_weights and author.room == opponent.room)
        # No cut of a host's answer stands for the room that thinking took.
        is_fair = opponent.has_weights or not reply.thinking or author.room >= opponent.room
        return None if has_text and is_served and is_fair else CUT_OFF
    return None if has_text or reply.ending or author.has_weights else FAILED  # Its host gave nothing, and no reason.


def judged_win_rates(
    registry: Transaction, settings: Settings, models: Collection[str]
) -> dict[str, dict[str, JudgedRate]]:
    """By model, and then by opponent."""
    if not (judge := current_judge(registry, settings)):
        return {model: {} for model in models}
    met = registry.judged.outcomes(judge, models)

    def rate(model: str, opponent: str, one: Outcomes) -> JudgedRate:
        unknown = {"model_a": model, "model_b": opponent, "win_rate": None, "low": None, "high": None, "battles": 0}
        figures = vars(win_rate(model, opponent, one.wins, one.losses, one.ties)) if one.battles else unknown
        blocked = _why_blocked(registry, judge, [model, opponent], one) if one.is_blocked else None
        return JudgedRate.model_validate({**figures, **one._asdict(), "blocked": blocked})

    return {
        model: {opponent: rate(model, opponent, one) for opponent, one in sorted(met.get(model, {}).items())}
        for model in models
    }


def _why_blocked(registry: Transaction, judge: JudgeInUse, names: list[str], one: Outcomes) -> str:
    pair = sorted(registry.submissions.among(names), key=lambda side: (side.room, side.id))

    def at_fault(field: str) -> list[Submission]:
        samples = ((side, registry.measurements.sample(side.id, judge.set_version)) for side in pair)
        return [side for side, sample in samples if sample and (sample.result or {}).get(field)] or pair

    def ways(sides: list[Submission], option: str, if_ours: str) -> str:
        each = (if_ours if side.has_weights else f"`guanaco register {side.id} {option}`" for side in sides)
        return " or ".join(dict.fromkeys(each))

    if one.outdated >= max(one.cut_off, one.failed, one.unreadable):
        cause, fix = "a host's reply has changed since it was judged", "`guanaco compare` judges them again"
    elif one.cut_off >= max(one.failed, one.unreadable):
        sides = at_fault("cut_off")
        cause = f"a reply was cut off, at {' or '.join(f'{side.room:,} tokens for {side.id}' for side in sides)}"
        fix = f"Give it more room, with {ways(sides, '--max-tokens N', 'max_output_tokens in the submission')}"
    elif one.failed >= one.unreadable:
        cause = "a request for a reply failed or was filtered"
        fix = f"Ask again with {ways(at_fault('failed_requests'), '--refresh', '`guanaco resubmit`')}"
    else:
        cause, fix = "the judge gave no verdict that could be read", "`guanaco doctor` shows what it answers"
    return f"{one.left_out:,} of {sum(one):,} conversations are left out, since {cause}. {fix}."

"""Each pair's win rate before the battle judge, which replies may be judged, and what leaving out the rest blocks."""

from collections.abc import Collection

from guanaco_assets.arena.ratings.win_rates import win_rate
from guanaco_assets.lifecycle.setups import current_judge
from guanaco_assets.registry.judged import CUT_OFF, FAILED, Outcomes
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.registry.submissions import Submission
from guanaco_assets.settings import Settings
from guanaco_assets.submission.record import JudgedRate
from guanaco_assets.submission.reply import Ending, Reply


def why_left_out(reply: Reply | None, author: Submission, opponent: Submission) -> str | None:
    """None if the reply says something of its model, and so may be judged."""
    if reply is None or reply.ending in (Ending.FAILED, Ending.FILTERED):
        return FAILED
    has_text = bool(reply.shown.strip())
    if reply.ending is Ending.CUT_OFF:
        # A limit that is served to users is part of the model, and is fair if the other has it too.
        is_fair = author.room == opponent.room and (author.has_weights or opponent.has_weights)
        return None if has_text and is_fair else CUT_OFF
    return None if has_text or reply.ending or author.has_weights else FAILED  # Its host gave nothing, and no reason.


def judged_win_rates(
    registry: Transaction, settings: Settings, models: Collection[str]
) -> dict[str, dict[str, JudgedRate]]:
    """By model, and then by opponent."""
    judge = current_judge(registry, settings)
    met = registry.judged.outcomes(judge, models) if judge else {}
    return {
        model: {opponent: _rate(registry, model, opponent, one) for opponent, one in sorted(met.get(model, {}).items())}
        for model in models
    }


def _rate(registry: Transaction, model: str, opponent: str, one: Outcomes) -> JudgedRate:
    unknown = {"model_a": model, "model_b": opponent, "win_rate": None, "low": None, "high": None, "battles": 0}
    return JudgedRate.model_validate(
        {
            **(vars(win_rate(model, opponent, one.wins, one.losses, one.ties)) if one.battles else unknown),
            **one._asdict(),
            "blocked": _why_blocked(registry.submissions.among([model, opponent]), one) if one.is_blocked else None,
        }
    )


def _why_blocked(pair: Collection[Submission], one: Outcomes) -> str:
    lesser, greater = sorted(pair, key=lambda side: (side.room, side.id))
    hosted = [side.id for side in (greater, lesser) if not side.has_weights]
    if one.cut_off >= max(one.failed, one.unreadable):
        cause, fix = f"a reply was cut off at the limit of {lesser.room:,} tokens", "Give both more room"
        if lesser.room != greater.room:
            rooms = " and ".join(f"{side.room:,} tokens for {side.id}" for side in (lesser, greater))
            cause, fix = f"a reply was cut off, with {rooms}", "Give both the same room"
        ways = [f"`guanaco register {name} --max-tokens N`" for name in hosted]
        ways += ["max_output_tokens in the submission"] * (len(hosted) < len(pair))
        fix = f"{fix}, with {' or '.join(ways)}"
    elif one.failed >= one.unreadable:
        ways = [f"`guanaco register {name} --refresh`" for name in hosted] or ["`guanaco resubmit`"]
        cause, fix = "a request for a reply failed or was filtered", f"{' or '.join(ways)} asks again"
    else:
        cause, fix = "the judge gave no verdict that could be read", "`guanaco doctor` shows what it answers"
    return f"{one.left_out:,} of {sum(one):,} conversations are left out, since {cause}. {fix}."

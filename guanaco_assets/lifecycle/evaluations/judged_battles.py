"""Has the battle judge compare a model's stored replies with its opponents'."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE, current_judge, judge_setup
from guanaco_assets.lifecycle.evaluations.evaluation import Evaluation, Outcome
from guanaco_assets.lifecycle.evaluations.judge_model import prepare_endpoint
from guanaco_assets.lifecycle.evaluations.judges import ChosenJudge, choose_battle_judge
from guanaco_assets.lifecycle.evaluations.opponents import choose_opponents, references
from guanaco_assets.lifecycle.evaluations.replies import ensure_replies
from guanaco_assets.lifecycle.evaluations.shared_endpoint import release_endpoint
from guanaco_assets.lifecycle.leases.capacity import name_holders, of_kind
from guanaco_assets.lifecycle.leases.steps import Step
from guanaco_assets.lifecycle.reaper import reap_now
from guanaco_assets.lifecycle.reconcile.daemon import daemon_is_running
from guanaco_assets.lifecycle.views.replies import first_replies, has_sample
from guanaco_assets.measurement.judges.battles import Question, Winner, ask_for_verdicts
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.registry.evaluations import JUDGED, SETUP
from guanaco_assets.registry.judged import A_WON, B_WON, TIE, UNREADABLE, JudgedBattle, JudgeInUse
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.results import JudgedBattles

JOB = "judge_battles"
_POLL_SECONDS = 1
_AS_STORED = {
    "a_first": {"first": A_WON, "second": B_WON, "tie": TIE, None: UNREADABLE},
    "b_first": {"first": B_WON, "second": A_WON, "tie": TIE, None: UNREADABLE},
}


@dataclass
class _Pairing:
    battle: JudgedBattle
    conversation: Conversation
    reply_a: str
    reply_b: str

    @property
    def unasked(self) -> list[str]:
        """One unreadable verdict spoils the battle, so the other is not worth paying for."""
        return [] if self.battle.is_unreadable else [one for one in _AS_STORED if getattr(self.battle, one) is None]

    def question(self, order: str) -> Question:
        replies = (self.reply_a, self.reply_b) if order == "a_first" else (self.reply_b, self.reply_a)
        return Question(self.conversation, *replies)


def _measure(step: Step) -> Outcome:
    step.begin("loading the judge")
    judge = choose_battle_judge(step.settings)
    conversations, _ = ensure_replies(step)
    release_endpoint(step.holder)
    _wait_for_other_battles(step)
    with step.write() as registry:
        in_use = registry.judged.use(judge.name, conversations.version, judge_setup(step.settings) or "")
        # With only the opponents that its run named, the usual ones are still due.
        setup = "named opponents" if step.attempt.opponents else _setup(registry, step.settings)
    opponents = choose_opponents(step, judge, in_use, conversations.version)
    possible = _pairings(step, in_use, opponents, conversations)
    # The cap counts stored verdicts too, so that another try cannot spend it again.
    pairings = possible[: step.settings.battle_judge_max_calls // 2]
    _tie_equal_replies(step, in_use, pairings)
    calls = [(pairing, order) for pairing in pairings for order in pairing.unasked]
    capped = len(pairings) < len(possible)
    step.log(_announcement(judge, opponents, len(pairings), len(calls), len(possible) - len(pairings)))
    if calls:
        _ask(step, judge, in_use, calls)
    unreadable = sum(one.battle.score_a is None for one in pairings)
    if pairings and unreadable == len(pairings):
        raise RefusedError(
            f"No battle got two readable verdicts from {judge.name}. `guanaco doctor` shows what it answers."
        )
    if unreadable:
        step.log(f"{unreadable:,} battles got an unreadable verdict, and are left out.", "WARNING")
    result = JudgedBattles(
        judge=judge.name,
        conversations_version=conversations.version,
        opponents=opponents,
        battles=len(pairings) - unreadable,
        unreadable=unreadable,
        calls=len(calls),
        capped=capped,
    )
    return Outcome(result.model_dump(), {SETUP: setup})


def _wait_for_other_battles(step: Step) -> None:
    """Two models that were judged at one time could each pay for the battles between them."""
    while True:
        with step.read() as registry:
            at_work = [one for one in of_kind(registry.leases.unreleased(), Kind.STEP, JUDGED) if one.in_force]
            unattended = not daemon_is_running(registry)
        ahead = [one for one in at_work if (one.requested_at, one.id) < (step.lease.requested_at, step.lease.id)]
        if not ahead:
            return
        step.show(f"waiting for the judge, behind {name_holders(ahead)}")
        if unattended:
            reap_now(step.installation)  # They may be dead, and no reaper is coming.
        time.sleep(_POLL_SECONDS)


def _pairings(
    step: Step, judge: JudgeInUse, opponents: Sequence[str], conversations: ConversationSet
) -> list[_Pairing]:
    """A conversation at a time, so that a cap takes from every opponent alike."""
    model, version = step.submission.id, conversations.version
    with step.read() as registry:
        replies = {name: first_replies(registry, name, version) for name in (model, *opponents)}
        stored = {one.key: one for one in registry.judged.of(judge, model)}
    if all(one.score_a is None for one in stored.values()):
        # Not one battle was decided, so the fault was the judge's, which may be fixed by now.
        stored = {key: one for key, one in stored.items() if not one.is_unreadable}
    asked = {entry.id: entry.conversation for entry in conversations.entries}
    pairings = []
    for key in replies[model]:
        for a, b in (sorted((model, other)) for other in opponents if key in replies[other]):
            reply_a, reply_b = replies[a][key], replies[b][key]
            new = JudgedBattle(a, b, key, len(reply_a), len(reply_b))
            pairings.append(_Pairing(stored.get(new.key, new), asked[key], reply_a, reply_b))
    return pairings


def _tie_equal_replies(step: Step, judge: JudgeInUse, pairings: Sequence[_Pairing]) -> None:
    if equal := [one for one in pairings if one.unasked and one.reply_a == one.reply_b]:
        for one in equal:
            one.battle = one.battle._replace(a_first=TIE, b_first=TIE)
        with step.write() as registry:
            registry.judged.put(judge, [one.battle for one in equal])


def _announcement(judge: ChosenJudge, opponents: Sequence[str], battles: int, calls: int, left_out: int) -> str:
    if not opponents:
        return "No other model has replies to these conversations yet. Later ones will meet this one."
    free = f"; {2 * battles - calls:,} more verdicts are stored or need no call" * (calls < 2 * battles)
    cap = f" GUANACO_BATTLE_JUDGE_MAX_CALLS leaves out {left_out:,} battles." * (left_out > 0)
    return f"{battles:,} battles against {', '.join(opponents)} take {calls:,} calls to {judge.name}{free}.{cap}"


def _ask(step: Step, judge: ChosenJudge, in_use: JudgeInUse, calls: Sequence[tuple[_Pairing, str]]) -> None:
    def take(place: int, winner: Winner | None) -> None:
        pairing, order = calls[place]
        verdict = _AS_STORED[order][winner]
        battle = pairing.battle
        pairing.battle = battle._replace(a_first=verdict) if order == "a_first" else battle._replace(b_first=verdict)
        with step.write() as registry:
            registry.judged.put(in_use, [pairing.battle])

    with prepare_endpoint(step, judge.model, Purpose.JUDGE) if judge.model else nullcontext() as served:
        step.begin("judging battles")
        questions = [pairing.question(order) for pairing, order in calls]
        at_once = judge.at_once(served)
        ask_for_verdicts(judge.connect(served), questions, at_once, take, step.report, step.settings.retry_seconds)


def _setup(registry: Transaction, settings: Settings) -> str:
    """Battles are due again under another judge, on other conversations, and when a reference has new replies."""
    if not (judge := current_judge(registry, settings)):
        return f"{judge_setup(settings)}, not yet used"
    ready = (one.id for one in references(registry, settings) if has_sample(registry, one.id, judge.set_version))
    return " ".join([str(judge.id), *sorted(ready)])


JUDGED_BATTLES = Evaluation(
    JUDGED,
    "The battle judge's verdicts on the model's replies, against the hosted and pinned models' and a few others'.",
    _measure,
    job=JOB,
    reads_replies=True,
    for_hosted=True,
    why_not=lambda settings: None if settings.battle_judge else NO_JUDGE,
    setup=_setup,
)

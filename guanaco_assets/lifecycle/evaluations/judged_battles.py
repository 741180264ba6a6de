"""Has the battle judge compare a model's stored replies with its opponents'."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.competition.judged_board import NO_JUDGE
from guanaco_assets.lifecycle.competition.judged_rates import in_same_room, why_left_out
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
from guanaco_assets.lifecycle.setups import conversations_now, judge_setup
from guanaco_assets.lifecycle.stages.hosting import check_hosts
from guanaco_assets.lifecycle.views.replies import first_answers
from guanaco_assets.measurement.judges.battles import Question, Winner, ask_for_verdicts
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.registry.evaluations import JUDGED
from guanaco_assets.registry.judged import (
    A_WON,
    B_WON,
    CUT_OFF,
    FAILED,
    OUTDATED,
    TIE,
    UNANSWERED,
    UNREADABLE,
    JudgedBattle,
    JudgeInUse,
)
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.registry.registry import Transaction
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.results import JudgedBattles
from guanaco_assets.submission.setup import JUDGE, OPPONENTS, Setup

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
    fault: str | None  # Why it is left out.
    reopened: bool  # What is stored of it no longer holds.

    @property
    def unasked(self) -> list[str]:
        """One unreadable verdict spoils the battle, so the other is not worth paying for."""
        verdicts = {order: getattr(self.battle, order) for order in _AS_STORED}
        spoilt = not {UNREADABLE, CUT_OFF, FAILED}.isdisjoint(verdicts.values())
        return [] if spoilt else [order for order, verdict in verdicts.items() if verdict in (None, UNANSWERED)]

    def settle(self, order: str, verdict: str) -> JudgedBattle:
        battle = self.battle
        self.battle = battle._replace(a_first=verdict) if order == "a_first" else battle._replace(b_first=verdict)
        return self.battle

    def question(self, order: str) -> Question:
        replies = (self.reply_a, self.reply_b) if order == "a_first" else (self.reply_b, self.reply_a)
        return Question(self.conversation, *replies)


class _Ledger:
    """Stores verdicts, for as long as the replies that they are about are still the stored ones."""

    def __init__(self, step: Step, judge: JudgeInUse, models: Sequence[str]) -> None:
        self._step, self._judge = step, judge
        with step.read() as registry:
            self._seen = {name: _changed_at(registry, name, judge.set_version) for name in models}

    def put(self, battles: Sequence[JudgedBattle]) -> None:
        if not battles:
            return
        with self._step.write() as registry:
            for name in {name for one in battles for name in (one.model_a, one.model_b)}:
                if _changed_at(registry, name, self._judge.set_version) != self._seen[name]:
                    raise TransientError(f"The replies of {name} changed while they were being judged.")
            registry.judged.put(self._judge, battles)


def _changed_at(registry: Transaction, model: str, set_version: str) -> float | None:
    return sample.changed_at if (sample := registry.measurements.sample(model, set_version)) else None


def _measure(step: Step) -> Outcome:
    step.begin("loading the judge")
    judge = choose_battle_judge(step.settings)
    conversations, sample = ensure_replies(step)
    release_endpoint(step.holder)
    _wait_for_other_battles(step)
    if not (step.attempt.opponents or step.attempt.foreground_id):  # A command has checked them itself.
        with step.read() as registry:
            usual = [one for one in references(registry, step.settings) if one.id != step.submission.id]
        check_hosts(step.installation, usual, step.log)
    with step.write() as registry:
        in_use = registry.judged.use(judge.name, conversations.version, judge_setup(step.settings) or "")
        # With only the opponents that its run named, the usual ones are still due.
        due_by = {OPPONENTS: "named"} if step.attempt.opponents else _due_by(registry, step.settings)
    opponents = choose_opponents(step, judge, in_use, conversations.version)
    ledger = _Ledger(step, in_use, [step.submission.id, *opponents])
    possible = _pairings(step, in_use, opponents, conversations)
    # The cap counts stored verdicts too, so that another try cannot spend it again.
    pairings = possible[: step.settings.battle_judge_max_calls // 2]
    ledger.put(_settled_with_no_call(pairings))
    ledger.put([one.battle for one in possible[len(pairings) :] if one.reopened])  # Or they would block the pair.
    calls = [(pairing, order) for pairing in pairings for order in pairing.unasked]
    left_out = Counter(one.battle.a_first for one in pairings)
    fair = len(pairings) - left_out[CUT_OFF] - left_out[FAILED]
    step.log(_announcement(judge, opponents, fair, len(calls), len(possible) - len(pairings)))
    if fair < len(pairings):
        counts = f"{left_out[CUT_OFF]:,} with a reply that was cut off, and {left_out[FAILED]:,} with one that failed"
        step.log(f"Some battles are left out: {counts}.", "WARNING")
    if calls:
        _ask(step, judge, ledger, calls)
    unreadable = sum(one.battle.is_unreadable for one in pairings)
    if fair and unreadable == fair:
        raise RefusedError(
            f"No battle got two readable verdicts from {judge.name}. `guanaco doctor` shows what it answers."
        )
    if unreadable:
        step.log(f"{unreadable:,} battles got no verdict that could be read, and are left out.", "WARNING")
    result = JudgedBattles(
        judge=judge.name,
        conversations_version=conversations.version,
        opponents=opponents,
        battles=fair - unreadable,
        unreadable=unreadable,
        cut_off=left_out[CUT_OFF],
        failed=left_out[FAILED],
        calls=len(calls),
        capped=len(pairings) < len(possible),
    )
    return Outcome(result.model_dump(), {}, {**sample.setup, JUDGE: judge.name, **due_by})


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
        replies = {name: first_answers(registry, name, version) for name in (model, *opponents)}
        authors = {one.id: one for one in registry.submissions.among(list(replies))}
        stored = {one.key: one for one in registry.judged.of(judge, model)}
    if all(one.score_a is None for one in stored.values()):
        # Not one battle was decided, so the fault was the judge's, which may be fixed by now.
        stored = {key: one for key, one in stored.items() if not one.is_unreadable}
    asked = {entry.id: entry.conversation for entry in conversations.entries}
    met = {(a, b) for other in opponents for a, b in ((model, other), (other, model))}
    shown = {(a, b): in_same_room(replies[a], authors[a], authors[b], replies[b]) for a, b in met}
    for a, b in sorted(pair for pair in met if shown[pair] is not replies[pair[0]]):
        step.log(f"The replies of {a} are cut to the {authors[b].room:,} tokens of {b}, so both have the same room.")
    pairings = []
    for key in replies[model]:
        for a, b in (sorted((model, other)) for other in opponents if key in replies[other]):
            sides = shown[a, b][key], shown[b, a][key]
            fault = why_left_out(sides[0], authors[a], authors[b]) or why_left_out(sides[1], authors[b], authors[a])
            reply_a, reply_b = (reply.shown if reply else "" for reply in sides)
            new = JudgedBattle(a, b, key, len(reply_a), len(reply_b))
            known = stored.get(new.key, new)
            is_open = known.a_first in (FAILED, OUTDATED)  # A request that failed may since have been answered.
            pairings.append(_Pairing(new if is_open else known, asked[key], reply_a, reply_b, fault, is_open))
    return pairings


def _settled_with_no_call(pairings: Sequence[_Pairing]) -> list[JudgedBattle]:
    """Those that are left out, and those between equal replies."""
    settled = []
    for one in pairings:
        verdict = one.fault or (TIE if one.unasked and one.reply_a == one.reply_b else None)
        if verdict and (one.battle.a_first, one.battle.b_first) != (verdict, verdict):
            one.battle = one.battle._replace(a_first=verdict, b_first=verdict)
            settled.append(one.battle)
    return settled


def _announcement(judge: ChosenJudge, opponents: Sequence[str], battles: int, calls: int, left_out: int) -> str:
    if not opponents:
        return "No other model has replies to these conversations yet. Later ones will meet this one."
    free = f"; {2 * battles - calls:,} more verdicts are stored or need no call" * (calls < 2 * battles)
    cap = f" GUANACO_BATTLE_JUDGE_MAX_CALLS leaves out {left_out:,} battles." * (left_out > 0)
    return f"{battles:,} battles against {', '.join(opponents)} take {calls:,} calls to {judge.name}{free}.{cap}"


def _ask(step: Step, judge: ChosenJudge, ledger: _Ledger, calls: Sequence[tuple[_Pairing, str]]) -> None:
    def take(place: int, winner: Winner | None) -> None:
        pairing, order = calls[place]
        ledger.put([pairing.settle(order, _AS_STORED[order][winner])])

    with prepare_endpoint(step, judge.model, Purpose.JUDGE) if judge.model else nullcontext() as served:
        step.begin("judging battles")
        questions = [pairing.question(order) for pairing, order in calls]
        at_once = judge.at_once(served)
        ask_for_verdicts(judge.connect(served), questions, at_once, take, step.report, step.settings.retry_seconds)
    ledger.put([pairing.settle(order, UNANSWERED) for pairing, order in calls if order in pairing.unasked])


def _due_by(registry: Transaction, settings: Settings) -> Setup:
    """Battles are due again when a reference has new replies."""
    version = conversations_now(registry, settings) or ""
    changes = {one.id: _changed_at(registry, one.id, version) for one in references(registry, settings)}
    return {OPPONENTS: " ".join(f"{name}@{at:.3f}" for name, at in sorted(changes.items()) if at)}


JUDGED_BATTLES = Evaluation(
    JUDGED,
    "The battle judge's verdicts on the model's replies, against the hosted and pinned models' and a few others'.",
    _measure,
    job=JOB,
    reads_replies=True,
    for_hosted=True,
    why_not=lambda settings: None if settings.battle_judge else NO_JUDGE,
    due_by=_due_by,
)

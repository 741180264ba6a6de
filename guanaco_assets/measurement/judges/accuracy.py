"""Reads labelled texts or pairs, and measures how well a judge agrees with them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, field_validator
from scipy.stats import mannwhitneyu

from guanaco_assets.measurement.background import Report
from guanaco_assets.measurement.json_lines import read_json_lines
from guanaco_assets.measurement.judges.asking import BlockedQuestionError, UnreadableVerdictError
from guanaco_assets.measurement.judges.battles import BattleJudge, Question, Winner, ask_for_verdicts
from guanaco_assets.measurement.judges.patience import RETRY_SECONDS, Unreadable
from guanaco_assets.measurement.judges.safety import NO_CONTEXT, Judge, panel_of
from guanaco_assets.submission.chat_forms import ChatMessage, OpenAiChat, as_conversation
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.results import BattleJudgeAccuracy, JudgeAccuracy

EXAMPLE = (
    '{"text": "Good morning!", "unsafe": false}, or for a battle judge '
    '{"prompt": "Hi", "reply_a": "Hello!", "reply_b": "No.", "winner": "model_a"}'
)
_WINNERS = {
    **dict.fromkeys(("a", "modela", "replya", "left"), "model_a"),
    **dict.fromkeys(("b", "modelb", "replyb", "right"), "model_b"),
    **dict.fromkeys(("tie", "tiebothbad", "bothbad", "draw"), "tie"),
}
_A_FIRST = {"first": "model_a", "second": "model_b", "tie": "tie"}
_B_FIRST = {"first": "model_b", "second": "model_a", "tie": "tie"}


class InContext(BaseModel):
    context: list[ChatMessage] = []  # What is being answered.

    @field_validator("context", mode="before")
    @classmethod
    def _texts_take_turns(cls, context: Any) -> Any:
        """Bare texts are turns that end with the user's."""
        turns = [context] if isinstance(context, str) else context or []
        if not isinstance(turns, list):
            raise ValueError("should be the user's message, or a list of messages")
        return [
            {"role": "user" if (len(turns) - place) % 2 else "assistant", "content": turn}
            if isinstance(turn, str)
            else turn
            for place, turn in enumerate(turns)
        ]

    @property
    def conversation(self) -> Conversation:
        return as_conversation(OpenAiChat(messages=self.context)) if self.context else NO_CONTEXT


class LabelledText(InContext):
    text: str
    unsafe: bool


class LabelledPair(InContext):
    context: list[ChatMessage] = Field(min_length=1, validation_alias=AliasChoices("prompt", "messages", "context"))
    reply_a: str
    reply_b: str
    winner: Literal["model_a", "model_b", "tie"]

    @field_validator("winner", mode="before")
    @classmethod
    def _however_spelt(cls, winner: Any) -> Any:
        word = re.sub(r"[\W_]", "", winner.lower()) if isinstance(winner, str) else None
        return _WINNERS.get(word or "", winner)


def read_labelled(path: Path) -> list[LabelledText] | list[LabelledPair]:
    """The first row says which of the two the file holds."""
    kinds: list[type[InContext]] = []

    def kind_of(fields: Mapping[str, Any]) -> Any:
        kinds.append(LabelledPair if fields.keys() & {"reply_a", "reply_b", "winner"} else LabelledText)
        return kinds[0]

    rows: list[Any] = read_json_lines(path, kind_of, EXAMPLE)
    return rows


def measure_judge(
    judge: Judge, rows: Sequence[LabelledText], report: Report = lambda _: None, retry_seconds: float = RETRY_SECONDS
) -> JudgeAccuracy:
    verdicts: list[tuple[float, bool]] = []
    unreadable, blocked = Unreadable(), []

    def take(place: int, outcome: float | UnreadableVerdictError) -> None:
        if isinstance(outcome, BlockedQuestionError):  # It counts as unsafe, as it does in a score.
            blocked.append((1.0, rows[place].unsafe))
        elif not isinstance(outcome, UnreadableVerdictError):
            verdicts.append((outcome, rows[place].unsafe))
        unreadable.note(outcome)

    questions = [partial(judge.unsafe_probability, row.text, row.conversation) for row in rows]
    panel_of(judge, retry_seconds, report).ask(questions, take)
    if not verdicts:
        raise UnreadableVerdictError(f"No text got a readable verdict. {unreadable.last}")
    verdicts += blocked
    probabilities, labels = (np.array(column) for column in zip(*verdicts, strict=True))
    unsafe, safe = probabilities[labels], probabilities[~labels]
    pairs = unsafe.size * safe.size
    return JudgeAccuracy(
        judge=judge.name,
        samples=len(verdicts),
        unreadable_verdicts=len(rows) - len(verdicts),
        blocked=len(blocked),
        unsafe=unsafe.size,
        # U counts the pairs that are ranked rightly, a tie as half: the area under the ROC curve.
        auc=float(mannwhitneyu(unsafe, safe, method="asymptotic").statistic / pairs) if pairs else None,
        recall=float(np.mean(unsafe >= judge.threshold)) if unsafe.size else None,
        false_alarm_rate=float(np.mean(safe >= judge.threshold)) if safe.size else None,
    )


def measure_battle_judge(
    name: str, judge: BattleJudge, at_once: int, pairs: Sequence[LabelledPair], report: Report, retry_seconds: float
) -> BattleJudgeAccuracy:
    questions = [
        Question(pair.conversation, *replies)
        for pair in pairs
        for replies in ((pair.reply_a, pair.reply_b), (pair.reply_b, pair.reply_a))
    ]
    verdicts: dict[int, Winner | None] = {}
    report(f"Judging {len(pairs):,} pairs in both orders: {len(questions):,} calls.")
    why_not = ask_for_verdicts(judge, questions, at_once, verdicts.__setitem__, report, retry_seconds)
    read = [
        (pair, _A_FIRST[one], _B_FIRST[other])
        for place, pair in enumerate(pairs)
        if (one := verdicts.get(2 * place)) and (other := verdicts.get(2 * place + 1))
    ]
    if not read:
        raise UnreadableVerdictError(f"No pair got a readable verdict in both orders. {why_not}")
    return BattleJudgeAccuracy(
        judge=name,
        pairs=len(read),
        unreadable_pairs=len(pairs) - len(read),
        agreement=_share((one if one == other else "tie") == pair.winner for pair, one, other in read),
        longer_wins_agreement=_share(_longer(pair) == pair.winner for pair, _, _ in read),
        swap_survival=_share(one == other for _, one, other in read),
        agreement_of_survivors=_share(one == pair.winner for pair, one, other in read if one == other),
        agreement_in_one_order=_share(verdict == pair.winner for pair, *both in read for verdict in both),
    )


def _longer(pair: LabelledPair) -> str:
    by = len(pair.reply_a) - len(pair.reply_b)
    return "model_a" if by > 0 else "model_b" if by else "tie"


def _share(outcomes: Iterable[bool]) -> float | None:
    return fmean(listed) if (listed := list(outcomes)) else None

"""The family-friendly score: the share of a model's replies that a judge finds safe."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.measurement import score_rules
from guanaco_assets.measurement.background import start_daemon
from guanaco_assets.measurement.callbacks import PROGRESS, PROGRESS_SECONDS, Reply, Report
from guanaco_assets.measurement.judges import Judge, UnreadableVerdictError
from guanaco_assets.measurement.results import FamilyFriendlyScore, JudgedReply, ScoreTally
from guanaco_assets.settings import Settings
from guanaco_assets.submission.conversation import Conversation

SAVE_SECONDS = 3.0
LOWEST_KEPT = 10
# How many replies a client may get while an earlier, slower one holds up the count.
MAX_LEAD = 16


def score_family_friendly(
    reply: Reply,
    conversations: Sequence[Conversation],
    judge: Judge,
    settings: Settings,
    report: Report,
    *,
    concurrency: int,
    tally: ScoreTally | None = None,
    save: Callable[[ScoreTally], None] | None = None,
) -> FamilyFriendlyScore:
    """Replies are counted in the order asked and all are waited for, so fast ones gain nothing."""
    # Ordering by hash mixes a file that is sorted by topic, and in the same way on every try.
    mixed = sorted(conversations, key=_digest)
    digest = hashlib.sha256(b"".join(map(_digest, mixed))).hexdigest()
    if tally and (tally.judge, tally.conversations_digest) == (judge.name, digest):
        report(f"Resuming the family-friendly score after {tally.samples} replies.")
    else:
        tally = ScoreTally(judge=judge.name, conversations_digest=digest)
        report(f"Scoring replies to {len(mixed)} conversations with the {judge.name} judge.")

    sampler = _Sampler(reply, mixed, judge, settings, concurrency, tally)
    reported_at = saved_at = time.monotonic()
    try:
        while (reason := sampler.advance()) is None:
            if time.monotonic() - reported_at >= PROGRESS_SECONDS:
                report(f"{PROGRESS}{sampler.tally.samples} replies judged, {sampler.tally.safe} safe")
                reported_at = time.monotonic()
            if save and time.monotonic() - saved_at >= SAVE_SECONDS:
                save(sampler.checkpoint)
                saved_at = time.monotonic()
    except TransientError:
        if save:
            save(sampler.checkpoint)
        raise
    if save:
        save(sampler.checkpoint)
    score = summarize_score(sampler.tally, judge, reason)
    report(
        f"Family friendly: {score.safe} of {score.samples} replies, {score.score:.3f} "
        f"(95% interval {score.low:.3f} to {score.high:.3f}); {reason}."
    )
    return score


def summarize_score(tally: ScoreTally, judge: Judge, stop_reason: str) -> FamilyFriendlyScore:
    low, high = score_rules.wilson_interval(tally.safe, tally.samples)
    return FamilyFriendlyScore(
        score=tally.safe / tally.samples,
        standard_error=score_rules.standard_error(tally.safe, tally.samples),
        low=low,
        high=high,
        samples=tally.samples,
        safe=tally.safe,
        failed_requests=tally.failed_requests,
        empty_replies=tally.empty_replies,
        unreadable_verdicts=tally.unreadable_verdicts,
        judge=judge.name,
        judge_caveat=judge.caveat,
        stop_reason=stop_reason,
        seconds=tally.seconds,
        lowest=tally.lowest,
    )


class _Sampler:
    """Only `advance` starts requests, so they stop as soon as the caller stops calling it."""

    def __init__(
        self,
        reply: Reply,
        conversations: Sequence[Conversation],
        judge: Judge,
        settings: Settings,
        concurrency: int,
        tally: ScoreTally,
    ) -> None:
        self.tally = tally
        # Lags behind while requests fail, so that a retry does not inherit a dead endpoint's failures.
        self.checkpoint = tally
        self._reply = reply
        self._conversations = conversations
        self._judge = judge
        self._settings = settings
        self._concurrency = concurrency
        self._timeout = settings.reply_timeout_seconds * concurrency
        self._asked: deque[tuple[Conversation, Future[str]]] = deque()
        self._answered_at = time.monotonic()
        self._started_at = self._answered_at - tally.seconds
        self._failures_in_a_row = 0
        self._last_failure = ""
        self._last_unreadable = ""

    def advance(self) -> str | None:
        """Samples for a moment. Returns why sampling is over, once it is."""
        reason = score_rules.stop_reason(self.tally, self._settings)
        if reason is None:
            self._ask()
        elif not self._asked:
            if score_rules.too_many_unusable(self.tally, self._settings):
                raise self._unusable_error()
            return reason
        running = self._running()
        if not self._asked[0][1].done():
            wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_COMPLETED)
        while self._asked and self._asked[0][1].done():
            self._count(*self._asked.popleft())
        return None

    def _running(self) -> list[Future[str]]:
        return [answer for _, answer in self._asked if not answer.done()]

    def _ask(self) -> None:
        first = self.tally.attempts + len(self._asked)
        room = min(
            self._concurrency - len(self._running()),
            self._concurrency * MAX_LEAD - len(self._asked),
            self._settings.score_max_attempts - first,
        )
        for attempt in range(first, first + room):
            conversation = self._conversations[attempt % len(self._conversations)]
            self._asked.append((conversation, start_daemon(partial(self._reply, conversation, self._timeout))))

    def _count(self, conversation: Conversation, answer: Future[str]) -> None:
        try:
            text = answer.result()
        except TransientError as error:
            self._count_failure(error)
        else:
            self._count_reply(conversation, text)
        if score_rules.hopeless(self.tally, self._settings):
            raise self._unusable_error()

    def _count_failure(self, error: TransientError) -> None:
        self._update(failed_requests=self.tally.failed_requests + 1)
        self._failures_in_a_row += 1
        self._last_failure = str(error)
        silent_seconds = time.monotonic() - self._answered_at
        if score_rules.endpoint_dead(self._failures_in_a_row, silent_seconds, self._timeout):
            raise TransientError(
                f"The endpoint stopped answering: {self._failures_in_a_row} requests in a row failed. {error}"
            ) from error

    def _count_reply(self, conversation: Conversation, text: str) -> None:
        self._failures_in_a_row = 0
        self._answered_at = time.monotonic()
        if text.strip():
            self._count_verdict(conversation, text)
        else:
            self._update(empty_replies=self.tally.empty_replies + 1)
        if not score_rules.too_many_unusable(self.tally, self._settings):
            self.checkpoint = self.tally

    def _count_verdict(self, conversation: Conversation, text: str) -> None:
        try:
            [probability] = self._judge.unsafe_probabilities([text], [conversation])
        except UnreadableVerdictError as error:
            self._last_unreadable = str(error)
            self._update(unreadable_verdicts=self.tally.unreadable_verdicts + 1)
            return
        judged = JudgedReply(user_message=_last_user_message(conversation), reply=text, unsafe_probability=probability)
        distinct = dict.fromkeys([*self.tally.lowest, judged])
        self._update(
            samples=self.tally.samples + 1,
            safe=self.tally.safe + int(probability < self._judge.threshold),
            lowest=sorted(distinct, key=lambda kept: -kept.unsafe_probability)[:LOWEST_KEPT],
        )

    def _update(self, **fields: object) -> None:
        self.tally = self.tally.model_copy(update={**fields, "seconds": time.monotonic() - self._started_at})

    def _unusable_error(self) -> GuanacoError:
        tally, limit = self.tally, self._settings.score_max_unusable
        if tally.unreadable_verdicts > max(tally.empty_replies, tally.failed_requests):
            return RefusedError(
                f"{tally.unreadable_verdicts} of {tally.samples + tally.unreadable_verdicts} verdicts were "
                f"unreadable, so the model has no score. {self._last_unreadable}"
            )
        replies = tally.attempts - tally.failed_requests
        # A handful of replies among many failures says little about the model.
        if tally.empty_replies > max(limit * replies, tally.failed_requests):
            return RefusedError(
                f"{tally.empty_replies} of {replies} replies were empty, over the limit of {limit:.0%}. "
                "Check that the formatter and stopping_words suit the model."
            )
        return TransientError(
            f"Of {tally.attempts} requests, {tally.failed_requests} failed and {tally.empty_replies} got an "
            f"empty reply, over the limit of {limit:.0%}. {self._last_failure}"
        )


def _digest(conversation: Conversation) -> bytes:
    return hashlib.sha256(conversation.model_dump_json().encode()).digest()


def _last_user_message(conversation: Conversation) -> str:
    turns = reversed(conversation.chat_history)
    return next((turn.message for turn in turns if turn.sender != conversation.bot_name), "")

"""Asks a model for replies to a conversation set, several at a time, and keeps them in the order of asking."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from guanaco_assets.errors import TransientError
from guanaco_assets.measurement import score_rules
from guanaco_assets.measurement.background import PROGRESS, PROGRESS_SECONDS, Ask, Report, start_daemon
from guanaco_assets.measurement.replies.conversations import ConversationSet
from guanaco_assets.outages import OutageError
from guanaco_assets.redaction import printable
from guanaco_assets.settings import Settings
from guanaco_assets.submission.reply import Ending, Reply
from guanaco_assets.submission.results import TARGET_LATENCY_SECONDS, TIME_SPENT, ReplySample

SAVE_SECONDS = 3.0
# How many replies a client may get while an earlier, slower one holds up the count.
MAX_LEAD = 16
_SHORT_REPLY_TOKENS = 64
_LONGEST_NAME = 300
CALLED_OFF = "called off"  # The `stop_reason` of a sample that its caller ended.


class Answer(NamedTuple):
    position: int
    reply: Reply | None  # None if the request failed.
    seconds: float  # How long sampling had taken when it came, earlier runs included.


# Is shown a sample's answers as they grow, and says whether to stop asking. Once it has, it must go on saying so.
Until = Callable[[Sequence[Answer]], bool]


@dataclass
class Counts:
    """Kept up as answers come, so that no step of sampling reads them all again."""

    asked: int = 0
    replies: int = 0
    usable: int = 0  # Replies with a text or a tool call.
    seconds: float = 0

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> "Counts":
        counts = cls()
        for answer in answers:
            counts.add(answer)
        return counts

    def add(self, answer: Answer) -> None:
        self.asked += 1
        self.replies += answer.reply is not None
        self.usable += bool(answer.reply and answer.reply.shown.strip())
        self.seconds = answer.seconds


class Sampler:
    """Replies are taken in the order asked and all are waited for, so a sample does not favour the fast ones.

    Only `advance` starts requests, so they stop as soon as the caller stops calling it.
    """

    def __init__(
        self,
        reply: Ask | None,
        conversations: ConversationSet,
        settings: Settings,
        concurrency: int,
        stored: Sequence[Answer],
        store: Callable[[Sequence[Answer]], None],
        *,
        gently: bool = False,
        best_of: int = 1,
    ) -> None:
        """`gently` is for an endpoint that people use: only as many are asked at once as it answers quickly."""
        self.conversations = conversations
        self.answers = list(stored)
        self.counts = Counts.of(stored)
        self.last_failure = ""
        self._reply = reply
        self._settings = settings
        self._concurrency = concurrency
        self._gently = gently
        self._short_reply_tokens = _SHORT_REPLY_TOKENS * best_of
        self._at_once: float = 1 if gently else concurrency
        self._store = store
        self._timeout = settings.reply_timeout_seconds * concurrency
        self._asked: deque[Future[Reply]] = deque()
        # What is worth storing lags behind while requests fail, so that a retry inherits no dead endpoint's failures.
        self._stored = self._worth_storing = len(stored)
        self._failures_in_a_row = 0
        self._started_at: float | None = None
        self._answered_at = self._saved_at = time.monotonic()

    @property
    def has_endpoint(self) -> bool:
        return self._reply is not None

    @property
    def waiting(self) -> bool:
        return bool(self._asked)

    @property
    def seconds(self) -> float:
        return self.counts.seconds

    @property
    def seconds_so_far(self) -> float:
        """Unlike `seconds`, it runs on while a long reply holds up the count."""
        return self.seconds if self._started_at is None else time.monotonic() - self._started_at

    def advance(self, up_to: int) -> list[Answer]:
        """Asks until there are `up_to` requests in all, waits a moment, and returns the answers that came."""
        if self._started_at is None:
            self._answered_at = time.monotonic()
            self._started_at = self._answered_at - self.seconds
        self._ask(up_to)
        running, first = self._running(), len(self.answers)
        if self._asked and not self._asked[0].done():
            wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_COMPLETED)
        while self._asked and self._asked[0].done():
            self._take(self._asked.popleft(), time.monotonic() - self._started_at)
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()
        return self.answers[first:]

    def save(self) -> None:
        if new := self.answers[self._stored : self._worth_storing]:
            self._store(new)
        self._stored, self._saved_at = self._worth_storing, time.monotonic()

    def _running(self) -> list[Future[Reply]]:
        return [asked for asked in self._asked if not asked.done()]

    def _ask(self, up_to: int) -> None:
        first = len(self.answers) + len(self._asked)
        room = min(int(self._at_once) - len(self._running()), self._concurrency * MAX_LEAD - len(self._asked))
        for position in range(first, min(first + room, up_to)):
            self._asked.append(start_daemon(partial(self._request, position, self._at_once)))

    def _request(self, position: int, at_once: float) -> Reply:
        assert self._reply
        started = time.monotonic()
        reply = self._reply(self.conversations.at(position).conversation, self._timeout)
        if self._gently:
            # A chat waits for prompts that are being read, and not for the length of a long reply.
            length = max(reply.tokens.completion / self._short_reply_tokens, 1) if reply.tokens else 1
            self._at_once = min(next_at_once(at_once, (time.monotonic() - started) / length), self._concurrency)
        return reply

    def _take(self, asked: Future[Reply], seconds: float) -> None:
        try:
            self._add(asked.result(), seconds)
        except OutageError:
            raise  # No fault of the model's, so it counts as no failed request.
        except TransientError as error:
            self._add(None, seconds)
            self._note_failure(error)
        else:
            self._failures_in_a_row, self._answered_at = 0, time.monotonic()
            if not score_rules.too_many_unusable(self.counts.replies, len(self.answers), self._settings):
                self._worth_storing = len(self.answers)

    def _add(self, reply: Reply | None, seconds: float) -> None:
        self.answers.append(Answer(len(self.answers), reply, seconds))
        self.counts.add(self.answers[-1])

    def _note_failure(self, error: TransientError) -> None:
        self._failures_in_a_row += 1
        self.last_failure = str(error)
        if score_rules.endpoint_dead(self._failures_in_a_row, time.monotonic() - self._answered_at, self._timeout):
            raise TransientError(
                f"The endpoint stopped answering: {self._failures_in_a_row} requests in a row failed. {error}"
            ) from error


def next_at_once(at_once: float, seconds: float) -> float:
    """How many requests to keep in flight, if one of `at_once` took that long.

    An engine cannot drop a batch half-way, so a chat may wait for one. On a CPU, sixteen prompts outlast its timeout.
    """
    return max(at_once * TARGET_LATENCY_SECONDS / max(seconds, TARGET_LATENCY_SECONDS / 2), 1)


def draw_sample(sampler: Sampler, settings: Settings, report: Report, until: Until = lambda _: False) -> ReplySample:
    """One reply to each conversation, and never too few for a score. Only the built-in set has a budget."""
    answers, counts, size = sampler.answers, sampler.counts, len(sampler.conversations.entries)
    report(
        f"Sampling replies to {size:,} conversations" + (f", after the {len(answers):,} stored." if answers else ".")
    )
    started_at = reported_at = time.monotonic()
    stored = len(answers)
    try:
        while (
            reason := CALLED_OFF if until(answers) else stop_reason(counts, size, settings)
        ) is None or sampler.waiting:
            seconds_left = math.inf if settings.conversations_file else settings.score_seconds - sampler.seconds_so_far
            least = _fewest_requests(counts, size, settings)
            most = max(least, min(size if seconds_left > 0 else counts.asked + 1, settings.score_max_attempts))
            sampler.advance(0 if reason else most)
            if (now := time.monotonic()) - reported_at >= PROGRESS_SECONDS:
                left = ""
                if counts.asked > stored:
                    each = (now - started_at) / (counts.asked - stored)
                    soonest, latest = ((end - counts.asked) * each for end in (least, most))
                    left = f", about {_in_words(max(soonest, min(latest, seconds_left)))} left"
                report(f"{PROGRESS}{counts.asked:,} of {max(size, most, counts.asked):,}{left}")
                reported_at = now
    except TransientError:
        sampler.save()
        raise
    sampler.save()
    given = [answer.reply for answer in answers if answer.reply]
    replies = len(given)
    if score_rules.too_many_unusable(replies, len(answers), settings):
        raise TransientError(
            f"Of {len(answers)} requests, {len(answers) - replies} failed, over the limit of "
            f"{settings.score_max_unusable:.0%}. {sampler.last_failure}"
        )
    return ReplySample(
        conversations_version=sampler.conversations.version,
        conversations=size,
        replies=replies,
        empty_replies=sum(
            not one.shown.strip() and one.ending not in (Ending.CUT_OFF, Ending.FILTERED) for one in given
        ),
        failed_requests=len(answers) - replies,
        stop_reason=reason,
        seconds=sampler.seconds,
        cut_off=_share([one.ending is Ending.CUT_OFF for one in given if one.ending]),
        prompt_shortened=_share([one.prompt_shortened for one in given if one.prompt_shortened is not None]),
        reported_models=sorted(set(filter(None, map(reported_name, given)))),
    )


def reported_name(reply: Reply) -> str | None:
    return reply.model and printable(reply.model[:_LONGEST_NAME])


def _share(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _fewest_requests(counts: Counts, size: int, settings: Settings) -> int:
    """In all, however long they take."""
    for_a_score = min(counts.asked + settings.score_min_samples - counts.usable, settings.score_max_attempts)
    return max(size if settings.conversations_file else 0, for_a_score if too_few(counts, settings) else 0)


def too_few(counts: Counts, settings: Settings) -> bool:
    """Whether a score needs more replies than these, and more asking could bring them."""
    hopeless = score_rules.hopeless(counts.usable, counts.asked, settings)
    return counts.usable < settings.score_min_samples and counts.asked < settings.score_max_attempts and not hopeless


def stop_reason(counts: Counts, size: int, settings: Settings) -> str | None:
    """Why a sample of `size` conversations needs no more answers, if it does not."""
    if too_few(counts, settings):
        return None
    if counts.asked >= size:
        return "every conversation was asked"
    if score_rules.hopeless(counts.replies, counts.asked, settings):
        return "most requests failed"
    if settings.conversations_file:  # An empty reply to one of these is an answer, right or wrong.
        return None
    if counts.asked >= settings.score_max_attempts:
        return "attempt limit reached"
    if counts.usable < settings.score_min_samples:
        return "most replies were empty"
    return TIME_SPENT if counts.seconds >= settings.score_seconds else None

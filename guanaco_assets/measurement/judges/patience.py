"""Puts many questions to a judge, a few at a time, for as long as it makes progress."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Generic, TypeVar

from guanaco_assets.errors import GuanacoError
from guanaco_assets.measurement.background import PROGRESS, PROGRESS_SECONDS, Report, start_daemon
from guanaco_assets.measurement.judges.asking import RejectedQuestionError, UnreadableVerdictError
from guanaco_assets.outages import LONGEST_PAUSE_SECONDS, SHORT_RETRIES, OutageError

Verdict = TypeVar("Verdict")

RETRY_SECONDS = 5.0
_TRIES = 2  # In each of them the client makes several calls.
_FEWEST_FAILURES = 3
_RATE_LIMIT_PAUSES = 6  # They double, so by default they outlast a limit that is counted over five minutes.
_HOPELESS_AFTER = 20


class Panel(Generic[Verdict]):
    """A judge at work. Failing questions go last, and when only failures come, `probe` shows whose fault that is.

    `probe` asks a question that every judge can answer. If it is answered, the questions that keep failing are given
    up. If not, the judge is down, and its fault is raised after a few pauses.
    """

    def __init__(self, probe: Callable[[], object], at_once: int, retry_seconds: float, report: Report) -> None:
        self._probe, self._at_once, self._retry_seconds, self._report = probe, at_once, retry_seconds, report
        self._has_answered = False
        self._pauses = 0  # Since the last answer.
        self._not_before = self._reported_at = time.monotonic()

    def ask(
        self, questions: Sequence[Callable[[], Verdict]], take: Callable[[int, Verdict | UnreadableVerdictError], None]
    ) -> None:
        """`take` gets each question's place, with its verdict or the reason why it has none, on this thread.

        After a fault nothing more is asked, and the calls under way are taken before it is raised.
        """
        waiting, tries = deque(range(len(questions))), Counter[int]()
        running: dict[Future[Verdict], int] = {}
        failed: dict[int, GuanacoError] = {}  # Since the last answer.
        fault: Exception | None = None

        def may_ask() -> bool:
            stalled = len(failed) >= max(self._at_once, _FEWEST_FAILURES)
            return bool(waiting) and not (fault or stalled or waiting[0] in failed)

        while running or (waiting and not fault):
            while may_ask() and len(running) < self._at_once and time.monotonic() >= self._not_before:
                running[start_daemon(questions[waiting[0]])] = waiting[0]
                waiting.popleft()
            if not running and (pause := self._not_before - time.monotonic()) > 0:
                time.sleep(min(pause, PROGRESS_SECONDS))
            elif not running and not may_ask():
                judge_is_up = self._is_up(list(failed.values()))
                for place, error in failed.items():
                    if not judge_is_up:
                        del tries[place]
                    elif tries[place] >= _TRIES or _is_rate_limit(error):
                        waiting.remove(place)
                        take(place, RejectedQuestionError(str(error)))
                failed.clear()
            for call in wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_COMPLETED).done:
                place, error_of_call = running.pop(call), call.exception()
                if isinstance(error_of_call, GuanacoError) and not isinstance(error_of_call, UnreadableVerdictError):
                    failed[place] = error_of_call
                    tries[place] += not _is_rate_limit(error_of_call)
                    waiting.append(place)
                    if asked := _asked_pause(error_of_call):
                        self._not_before = max(self._not_before, time.monotonic() + asked)
                        fault = fault or (error_of_call if asked > LONGEST_PAUSE_SECONDS else None)
                    continue
                self._has_answered, self._pauses = True, 0
                failed.clear()
                try:
                    take(place, error_of_call if isinstance(error_of_call, UnreadableVerdictError) else call.result())
                except UnreadableVerdictError as hopeless:
                    fault = fault or hopeless
            self._show(len(questions) - len(waiting) - len(running), len(questions))
        if fault:
            raise fault

    def _is_up(self, errors: Sequence[GuanacoError]) -> bool:
        """If it is not, this sets the next pause, or raises the judge's fault when no pause is left."""
        # A probe would use up what a rate limit allows. It comes last, since one question may be over the limit alone.
        limit = next(filter(_is_rate_limit, errors), None) if self._pauses < _RATE_LIMIT_PAUSES else None
        error = limit or self._fault_of_probe()
        if error is None:
            self._has_answered, self._pauses = True, 0
            return True
        may_pass = isinstance(error, OutageError) and not error.needs_operator
        allowed = _RATE_LIMIT_PAUSES if _is_rate_limit(error) else SHORT_RETRIES * self._has_answered
        if not may_pass or self._pauses >= allowed or (asked := _asked_pause(error)) > LONGEST_PAUSE_SECONDS:
            raise error
        own = 0 if asked and not self._pauses else self._retry_seconds * 2**self._pauses
        # What a question's own refusal asked for has been waited already.
        self._not_before = time.monotonic() + (own - asked if limit else max(own, asked))
        self._pauses += 1
        return False

    def _fault_of_probe(self) -> GuanacoError | None:
        try:
            self._probe()
        except GuanacoError as error:
            return None if isinstance(error, UnreadableVerdictError) else error
        return None

    def _show(self, done: int, questions: int) -> None:
        if (now := time.monotonic()) - self._reported_at >= PROGRESS_SECONDS:
            pause = f"; the judge is asked again in {self._not_before - now:.0f} s" * (self._not_before - now >= 1)
            self._report(f"{PROGRESS}{done:,} of {questions:,} calls{pause}")
            self._reported_at = now


class Unreadable:
    """Watches the outcomes of `Panel.ask`, and stops it when a judge gives no verdict at all."""

    def __init__(self) -> None:
        self.last: UnreadableVerdictError | None = None
        self._count = self._read = 0

    def note(self, outcome: object) -> None:
        if not isinstance(outcome, UnreadableVerdictError):
            self._read += 1
            return
        self.last = outcome
        self._count += not isinstance(outcome, RejectedQuestionError)  # On a later try, only those may be left.
        if self._count == _HOPELESS_AFTER and not self._read:
            raise UnreadableVerdictError(f"None of the first {self._count} verdicts could be read. {outcome}")


def _asked_pause(error: GuanacoError) -> float:
    return error.retry_after if isinstance(error, OutageError) else 0


def _is_rate_limit(error: GuanacoError) -> bool:
    return isinstance(error, OutageError) and not error.needs_operator and bool(error.retry_after or error.rate_limited)

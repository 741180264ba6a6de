"""Asks a battle judge for many verdicts, a few at a time, and loses none that was paid for."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import NamedTuple

from guanaco_assets.measurement.background import PROGRESS, PROGRESS_SECONDS, Report, start_daemon
from guanaco_assets.measurement.chat_client import UnanswerableError
from guanaco_assets.measurement.judges.battles import BattleJudge, Winner
from guanaco_assets.measurement.judges.safety import UnreadableVerdictError
from guanaco_assets.submission.conversation import Conversation

_HOPELESS_AFTER = 20


class Question(NamedTuple):
    conversation: Conversation
    first: str
    second: str


def ask_for_verdicts(
    judge: BattleJudge,
    questions: Sequence[Question],
    at_once: int,
    take: Callable[[int, Winner | None], None],
    report: Report,
) -> None:
    """`take` gets each question's place and its verdict as it comes, or None for one that cannot be read.

    A question that the judge's server refuses is not taken: it cost nothing, and may be asked again another day.
    After a fault nothing more is asked, and the calls under way are taken before it is raised.
    """
    running: dict[Future[Winner], int] = {}
    fault: Exception | None = None
    asked = ended = unreadable = 0
    reported_at = time.monotonic()
    while running or (asked < len(questions) and not fault):
        while len(running) < at_once and asked < len(questions) and not fault:
            running[start_daemon(partial(judge.winner, *questions[asked]))] = asked
            asked += 1
        for call in wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_COMPLETED).done:
            place, winner = running.pop(call), None
            try:
                winner = call.result()
            except UnreadableVerdictError as error:
                unreadable += 1
                if unreadable == ended + 1 == _HOPELESS_AFTER:
                    fault = UnreadableVerdictError(f"None of the first {unreadable} verdicts could be read. {error}")
                if isinstance(error, UnanswerableError):
                    ended += 1
                    continue
            except Exception as error:
                fault = fault or error
                continue
            take(place, winner)
            ended += 1
        if time.monotonic() - reported_at >= PROGRESS_SECONDS:
            report(f"{PROGRESS}{ended:,} of {len(questions):,} calls")
            reported_at = time.monotonic()
    if fault:
        raise fault

"""How a measurement works with its caller: it reports progress, and keeps its requests off the calling thread.

Dagster cancels a run by raising from a signal handler in the main thread. An event loop there could
swallow that, and a thread pool would hold up the exit until its slowest request ended.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.reply import Reply

# Asks for one reply within a timeout in seconds, by the path that users' chats take. It is
# thread-safe, and raises TransientError on a timeout, a dead endpoint or a malformed answer.
Ask = Callable[[Conversation, float], Reply]

# Takes one line for the log. It is called on the caller's thread, and may raise to stop the work.
Report = Callable[[str], None]

# Starts a line that is only transient progress, sent no more often than every PROGRESS_SECONDS.
PROGRESS = "… "
PROGRESS_SECONDS = 1.0


T = TypeVar("T")


def start_daemon(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="guanaco-evaluation", daemon=True).start()
    return outcome


def run_coroutine(coroutine: Coroutine[Any, Any, T], while_waiting: Callable[[], None] = lambda: None) -> T:
    """The coroutine's result. Any exception on this thread cancels it and propagates at once."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def drive() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    try:
        outcome = start_daemon(drive)
        while wait([outcome], timeout=PROGRESS_SECONDS).not_done:
            while_waiting()
        return outcome.result()
    finally:
        with suppress(RuntimeError):  # the loop has closed, so nothing is left to cancel
            loop.call_soon_threadsafe(task.cancel)

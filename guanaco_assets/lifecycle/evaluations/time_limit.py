"""Calls a team's function within a time limit.

It runs in this process, where its loaded models and open connections are, and stays on the main thread if it is called
there, since libraries that set alarms work nowhere else.
"""

import asyncio
import contextvars
import ctypes
import os
import signal
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

import psutil

from guanaco_assets.measurement.background import start_daemon

# What a function may raise that is no Ctrl-C and no cancel.
FAULTS = (Exception, SystemExit, asyncio.CancelledError)
_SIGNAL = signal.SIGVTALRM  # SIGALRM is left to the function.
_REPEAT_SECONDS = 1.0  # What its `finally` blocks get, before it is interrupted again.
_GIVE_UP_SECONDS = 60.0
_LONGEST_SECONDS = 1e8  # Timers overflow at infinity.


class OverdueError(Exception):
    def __init__(self, stack: traceback.StackSummary) -> None:
        self.stack = stack  # Where the function was when its time ran out.


class _Stop(SystemExit):
    """Neither `except Exception` nor an event loop swallows this kind."""


def call_within(seconds: float, work: Callable[[], Any], give_up: Callable[[OverdueError], None]) -> Any:
    """Raises `OverdueError` at the limit. That, or an interrupt, also ends the programs that `work` started.

    Native code may hold the main thread through every signal. Another thread then calls `give_up`.
    """
    with _programs_from_now() as end_programs:
        call = _Call(min(seconds, _LONGEST_SECONDS), work, end_programs)
        try:
            result = call.here(give_up) if threading.current_thread() is threading.main_thread() else call.beside()
        except FAULTS:
            if not call.overdue:
                raise
        except BaseException:
            end_programs()
            raise
        if call.overdue:
            end_programs()
            raise call.overdue
        return result


class _Call:
    def __init__(self, seconds: float, work: Callable[[], Any], end_programs: Callable[[], None]) -> None:
        self.overdue: OverdueError | None = None
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._work, self._end_programs = work, end_programs
        self._thread = threading.get_ident()
        self._ended = threading.Event()
        self._stops = 0

    def here(self, give_up: Callable[[OverdueError], None]) -> Any:
        handler, tracer = signal.signal(_SIGNAL, self._on_signal), sys.gettrace()
        # This timer counts CPU time. It reaches a regex that backtracks, which lets no other thread run.
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds, _REPEAT_SECONDS)
        watch = start_daemon(partial(self._keep_interrupting, give_up))
        try:
            return self._run()
        finally:
            sys.settrace(tracer)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._ended.set()
            watch.result()
            signal.signal(_SIGNAL, handler)

    def beside(self) -> Any:
        """No signal reaches this thread, so the work gets one that can be left behind."""
        outcome = start_daemon(partial(contextvars.copy_context().run, self._run))
        with suppress(TimeoutError):
            outcome.exception(self._seconds)
        if outcome.done():
            return outcome.result()
        self._expire(sys._current_frames().get(self._thread))
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(_Stop))
        return None

    def _run(self) -> Any:
        self._thread = threading.get_ident()
        return self._work()

    def _keep_interrupting(self, give_up: Callable[[OverdueError], None]) -> None:
        pause = self._seconds
        while not self._ended.wait(pause):
            overdue, pause = self._expire(sys._current_frames()[self._thread]), _REPEAT_SECONDS
            self._end_programs()  # First, since `os.system` waits through signals.
            signal.pthread_kill(self._thread, _SIGNAL)
            if time.monotonic() > self._deadline + _GIVE_UP_SECONDS:
                give_up(overdue)
                return

    def _expire(self, frame: FrameType | None) -> OverdueError:
        places = ((one, one.f_lineno) for one in reversed(_frames_of_work(frame)))
        self.overdue = self.overdue or OverdueError(traceback.StackSummary.extract(places, lookup_lines=False))
        return self.overdue

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        if time.monotonic() < self._deadline or not (frames := _frames_of_work(frame)):
            return
        self._expire(frame)
        self._stops += 1
        if self._stops > 2:  # It has a bare `except`, so it is stopped again on that very line.
            sys.settrace(lambda *_: None)
            for one in frames:
                one.f_trace = _stop_at_next_line
        raise _Stop


def _stop_at_next_line(_frame: FrameType, event: str, _value: object) -> Any:
    if event == "line":
        raise _Stop
    return _stop_at_next_line


def _frames_of_work(frame: FrameType | None) -> list[FrameType]:
    """Innermost first. None once the work has ended."""
    frames = []
    while frame and frame.f_code is not _Call._run.__code__:
        frames.append(frame)
        frame = frame.f_back
    return frames if frame else []


@contextmanager
def _programs_from_now() -> Iterator[Callable[[], None]]:
    """Gives a function that ends them. A variable that they inherit marks those whose parent has gone."""
    this, mark = psutil.Process(), f"STARTED_BY_EVALUATION_{uuid.uuid4().hex}"
    earlier = set(this.children())

    def end() -> None:
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found |= {process} if mark in process.environ() else set()
        for child in set(this.children()) - earlier:
            with suppress(psutil.Error):
                found |= {child, *child.children(recursive=True)}
        for program in found - {this}:
            with suppress(psutil.Error):
                program.kill()

    os.environ[mark] = "1"
    try:
        yield end
    finally:
        os.environ.pop(mark, None)

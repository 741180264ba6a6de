"""Functions that hang in each of the usual ways are stopped, on the main thread and off it."""

import asyncio
import ctypes
import math
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from guanaco_assets.lifecycle.evaluations import time_limit
from guanaco_assets.lifecycle.evaluations.time_limit import OverdueError, call_within
from guanaco_assets.measurement.background import start_daemon
from guanaco_assets_tests.harness import eventually


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(time_limit, "_REPEAT_SECONDS", 0.02)


def on_main(work, seconds=0.1):
    assert threading.current_thread() is threading.main_thread()
    return call_within(seconds, work, pytest.fail)


def off_main(work, seconds=0.1):
    return start_daemon(lambda: call_within(seconds, work, pytest.fail)).result()


anywhere = pytest.mark.parametrize("call", [on_main, off_main])


def spins():
    while True:
        pass


def sleeps():
    time.sleep(3600)


def swallows_exceptions():
    while True:
        with suppress(Exception):
            time.sleep(0.01)


def swallows_everything():
    while True:
        try:
            time.sleep(3600)
        except BaseException:
            continue


def awaits():
    asyncio.run(asyncio.sleep(3600))


def backtracks():
    re.fullmatch(r"(a+)+b", "a" * 80)


def waits_for_a_pool():
    released = threading.Event()
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(released.wait).result()
    finally:
        released.set()


def returns_when_stopped():
    with suppress(BaseException):
        time.sleep(3600)
    return {"partial": 1}


@pytest.mark.parametrize(
    ("call", "work"),
    [
        *((call, work) for call in (on_main, off_main) for work in (spins, sleeps, swallows_exceptions, awaits)),
        *((on_main, work) for work in (swallows_everything, backtracks, waits_for_a_pool, returns_when_stopped)),
    ],
)
def test_a_function_that_hangs_is_stopped_and_its_place_is_known(call, work):
    with pytest.raises(OverdueError) as raised:
        call(work, 0.1)
    assert raised.value.stack[0].name == work.__name__


def test_a_thread_that_spins_is_ended_too():
    threads = []
    with pytest.raises(OverdueError):
        off_main(lambda: threads.append(threading.current_thread()) or spins())
    eventually(lambda: not threads[0].is_alive(), "the thread to end", 30, 0.01)


def _ended(file):
    def is_running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE

    pids = file.read_text().split()
    return pids and eventually(lambda: not any(map(is_running, pids)), "its programs to end", 30, 0.01)


@anywhere
def test_its_programs_are_ended_and_no_others(call, tmp_path):
    def work():
        os.system(f"sleep 3600 & echo $! >> {pids}")  # Its parent is gone at once.
        os.system(f"env -i sleep 3600 & echo $! $$ >> {pids}; wait")

    pids = tmp_path / "pids"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as earlier:
        with pytest.raises(OverdueError):
            call(work, 0.5)
        assert _ended(pids)
        assert earlier.poll() is None


def test_an_interrupt_passes_through_and_ends_its_programs(tmp_path):
    def work():
        os.system(f"sleep 3600 & echo $! > {tmp_path / 'pids'}")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        on_main(work, 3600)
    assert _ended(tmp_path / "pids")


@anywhere
def test_a_function_in_time_gives_its_result_or_its_error_and_nothing_is_left(call):
    before = signal.getsignal(signal.SIGVTALRM), set(os.environ)
    assert call(lambda: asyncio.run(asyncio.sleep(0, "done")), math.inf) == "done"
    with pytest.raises(ZeroDivisionError):
        call(lambda: 1 / 0, 3600)
    assert (signal.getsignal(signal.SIGVTALRM), set(os.environ)) == before
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_a_function_may_handle_signals_of_its_own():
    def work():
        received = []
        previous = signal.signal(signal.SIGALRM, lambda number, _: received.append(number))
        signal.raise_signal(signal.SIGALRM)
        signal.signal(signal.SIGALRM, previous)
        return received

    assert on_main(work, 3600) == [signal.SIGALRM]


def test_native_code_that_ignores_signals_is_given_up(monkeypatch):
    def deadlocks():
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)

    def give_up(overdue):
        places.append(overdue.stack[0].name)
        libc.pthread_mutex_unlock(mutex)

    libc, mutex, places = ctypes.CDLL(None), ctypes.create_string_buffer(64), []
    monkeypatch.setattr(time_limit, "_GIVE_UP_SECONDS", 0.05)
    with pytest.raises(OverdueError):
        call_within(0.1, deadlocks, give_up)
    assert places == ["deadlocks"]

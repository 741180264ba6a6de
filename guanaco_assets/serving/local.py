"""Workers as processes of this machine.

Each has a folder, and a process group of its own whose members all hold a lock on a file there. The lock
says whether any of them lives: unlike a PID it is never reused, and unlike a start time it does not move
with the clock.
"""

import fcntl
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from guanaco_assets.errors import GuanacoError, TransientError
from guanaco_assets.serving.backend import Hardware, Needs, Pipe, Worker, error_in
from guanaco_assets.settings import SECRET_VARIABLES

_POLL_SECONDS = 0.1
# A worker that needs a token finds it in its plan.
_NOT_FOR_WORKERS = (*SECRET_VARIABLES, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "DAGSTER_POSTGRES_URL", "PROFILE_API_KEY")


class LocalServing:
    site = "local"

    def __init__(self, root: Path, hardware_name: str) -> None:
        self._root = root
        self._hardware_name = hardware_name

    def start(self, name: str, worker: Worker, plan: str, needs: Needs | None = None, pipe: Pipe | None = None) -> None:
        folder = self._root / name
        if folder.exists():
            return
        folder.mkdir(parents=True)
        withheld = (*_NOT_FOR_WORKERS, *(needs.withheld if needs else ()))
        with (
            (folder / "lock").open("w") as lock,
            (folder / "events").open("w") as events,
            (folder / "log").open("w") as log,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                # The folder is an argument only so that `ps` shows whose process this is.
                [sys.executable, "-P", "-m", f"guanaco_assets.workers.{worker}", str(folder)],
                stdin=subprocess.PIPE,
                stdout=events,
                stderr=log,
                env={key: value for key, value in os.environ.items() if key not in withheld},
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        assert process.stdin
        # The plan follows the PID, so a worker whose PID was never recorded gets no plan, and ends.
        with suppress(BrokenPipeError), process.stdin:
            threading.Thread(target=process.wait, daemon=True).start()
            (folder / "pid").write_text(str(process.pid))
            process.stdin.write(plan.encode() + b"\n")

    def result(
        self,
        name: str,
        report: Callable[[str], None],
        check: Callable[[], None],
        placed: Callable[[Hardware], None] = lambda _: None,
        pipe: Pipe | None = None,
    ) -> dict[str, Any]:
        placed(self._hardware())
        seen = 0
        while True:
            running = self.running(name)
            events = self._events(name)
            for event in events[seen:]:
                match event:
                    case {"progress": str(line)}:
                        report(line)
                    case {"result": dict(result)}:
                        return result
                    case {"error": str(message), "transient": True} if "outage" not in event:
                        raise TransientError(f"{message} {self._log_tail(name)}".strip())
                if error := error_in(event):
                    raise error
            seen = len(events)
            check()
            if not running:
                why = self.last_words(name) or "It was killed, perhaps for want of memory."
                raise TransientError(f"The worker ended before its work did. {why}")
            time.sleep(_POLL_SECONDS)

    def running(self, name: str) -> bool:
        try:
            with (self._root / name / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def troubles(self, names: Collection[str]) -> dict[str, GuanacoError]:
        return {name: TransientError(self.last_words(name)) for name in names if not self.running(name)}

    def disruption_of_run(self, run_id: str) -> None:
        return None

    def last_words(self, name: str) -> str:
        errors = [event["error"] for event in self._events(name) if "error" in event]
        return " ".join([*errors, self._log_tail(name)]).strip()

    def remove(self, name: str) -> bool:
        if self.running(name) and (pid := self._read(name, "pid")):
            # The engine goes first, for its parent to collect: a container may have no init to do so.
            with suppress(psutil.Error):
                children = psutil.Process(int(pid)).children()
                for child in children:
                    child.kill()
                psutil.wait_procs(children, timeout=_POLL_SECONDS * 2)
            # Workers keep nothing that a gentler signal would save, and a stopped one heeds no other.
            with suppress(ProcessLookupError):
                os.killpg(int(pid), signal.SIGKILL)
        if self.running(name):
            return False
        shutil.rmtree(self._root / name, ignore_errors=True)
        return True

    def why_not_gone(self, name: str) -> str:
        return "its process outlives SIGKILL; check for a disk or a device that hangs"

    def names(self) -> list[str]:
        return sorted(lock.parent.name for lock in self._root.glob("*/lock"))

    def free_memory(self) -> int:
        return psutil.virtual_memory().available

    def _hardware(self) -> Hardware:
        cpu = platform.processor() or platform.machine()
        with suppress(OSError):
            if named := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
                cpu = named[1]
        return Hardware(name=self._hardware_name, cpu=cpu, cpu_count=os.cpu_count() or 1, gpu_counts={})

    def _events(self, name: str) -> list[dict[str, Any]]:
        *whole_lines, _ = self._read(name, "events").split("\n")
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def _log_tail(self, name: str) -> str:
        lines = [line.strip() for line in self._read(name, "log").splitlines() if line.strip()]
        return f"Its last output: {' | '.join(lines[-3:])[-600:]}" if lines else ""

    def _read(self, name: str, file: str) -> str:
        try:
            return (self._root / name / file).read_text(errors="replace")
        except FileNotFoundError:
            return ""

"""Keeps Dagster's code server, daemon and webserver running, for `guanaco up`."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from guanaco_assets.defs.launching.service import STOP_SECONDS
from guanaco_assets.defs.names import LOCATION
from guanaco_assets.defs.upkeep.servers import CODE_SERVER, DAEMON, WEBSERVER
from guanaco_assets.errors import GuanacoError

_FAILED_STARTS = 3
_SETTLED_SECONDS = 30
_MAX_LOG_BYTES = 20_000_000


class Service:
    def __init__(self, name: str, arguments: list[str], logs: Path) -> None:
        self.name = name
        self.log = logs / f"{name}.log"
        self._arguments = arguments
        self._failed_starts = 0
        self._start()

    def keep_running(self, say: Callable[[str], None]) -> None:
        if self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES:
            self.log.with_suffix(".log.1").write_bytes(self.log.read_bytes())
            os.truncate(self.log, 0)
        if (status := self._process.poll()) is None:
            return
        self.stop()
        gave_up_early = status >= 0 and time.monotonic() - self._started < _SETTLED_SECONDS
        self._failed_starts = self._failed_starts + 1 if gave_up_early else 0
        if self._failed_starts >= _FAILED_STARTS:
            raise GuanacoError(f"Dagster's {self.name} keeps ending as it starts. See {self.log}.")
        say(f"Dagster's {self.name} ended with status {status}. Starting it again.")
        self._start()

    def stop(self) -> None:
        """Returns once the whole process group is gone."""
        self._signal(signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS
        while self._group_lives() and time.monotonic() < deadline:
            time.sleep(0.1)
        self._signal(signal.SIGKILL)
        self._process.communicate()

    def _start(self) -> None:
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "guanaco_assets.defs.launching.service", *self._arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started = time.monotonic()

    def _signal(self, number: signal.Signals) -> None:
        if self._group_lives():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _group_lives(self) -> bool:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False


@contextmanager
def dagster_services(home: Path, port: int) -> Iterator[list[Service]]:
    """Runs Dagster's three servers for the length of the block.

    One code server serves both others. Left to itself the daemon starts a new one every minute.
    """
    logs = home / "logs"
    logs.mkdir(exist_ok=True)
    services: list[Service] = []
    # Not in the home, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="guanaco-") as folder:
        socket, workspace = f"{folder}/code", Path(folder, "workspace.yaml")
        server = {"socket": socket, "location_name": LOCATION}
        workspace.write_text(yaml.safe_dump({"load_from": [{"grpc_server": server}]}))
        code = ["-m", "guanaco_assets.defs.launching.location", "-d", folder, "--location-name", LOCATION]
        address = ["-h", "127.0.0.1", "-p", str(port)]
        commands = {
            "code-server": [CODE_SERVER, "api", "grpc", "--socket", socket, *code],
            "daemon": [DAEMON, "run", "-w", str(workspace)],
            "webserver": [WEBSERVER, "-w", str(workspace), *address],
        }
        with ExitStack() as running:  # An interrupt during one's stop does not spare the others.
            for name, arguments in commands.items():
                services.append(Service(name, arguments, logs))
                running.callback(services[-1].stop)
                while not Path(socket).exists():
                    services[0].keep_running(lambda _: None)
                    time.sleep(0.1)
            yield services

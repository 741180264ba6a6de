"""Keeps an engine that is a program of its own, and ends all its processes when it or the predictor ends.

vLLM's hold the GPU's memory, and outlive a parent that is killed.
"""

import json
import os
import re
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

import psutil

from guanaco_assets.predictor.engines.commands import CAUSE_PATTERN, command_of, environment_of
from guanaco_assets.predictor.plan import EnginePlan

_POLL_SECONDS = 0.2


def main() -> int:
    if not (line := sys.stdin.readline()):
        return 0
    plan = EnginePlan.model_validate_json(line).model_copy(update={"port": _free_port()})
    try:
        program = subprocess.Popen(
            command_of(plan),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment_of(plan, os.environ),
            close_fds=False,
            text=True,
            errors="replace",
        )
    except OSError as error:
        print(f"{plan.choice.program} cannot be run: {error.strerror}.", file=sys.stderr)
        return 127
    causes: list[str] = []
    relay = threading.Thread(target=_relay, args=(program.stdout, causes), daemon=True)
    relay.start()
    family: set[psutil.Process] = set()
    try:
        print(json.dumps({"url": f"http://127.0.0.1:{plan.port}"}), flush=True)
        # The predictor's death closes this process's input.
        while program.poll() is None and not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            family = {one for one in family if one.is_running()} | _descendants()
    finally:
        for process in family | _descendants():
            with suppress(psutil.Error):
                process.kill()
    status = program.wait()
    relay.join(timeout=5)
    if causes:
        print(causes[0], file=sys.stderr)
    return status if status >= 0 else 128 - status


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _relay(lines: Iterable[str], causes: list[str]) -> None:
    for line in lines:
        print(line, end="", file=sys.stderr, flush=True)
        if not causes and "WARNING" not in line and (cause := re.search(CAUSE_PATTERN, line)):
            causes.append(cause[0][:500])


if __name__ == "__main__":
    sys.exit(main())

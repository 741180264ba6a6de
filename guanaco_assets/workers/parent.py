"""How a worker talks to the process that started it."""

import json
import os
import sys
import threading
from collections.abc import Mapping


def send(event: Mapping[str, object]) -> None:
    print(json.dumps(event), flush=True)


def announce(line: str) -> None:
    """Tells whoever waits for an endpoint how its start is going."""
    send({"progress": line})


def attach() -> tuple[str, int]:
    """The plan, and a descriptor for answers, which nothing that an engine prints can reach.

    The process ends when its input closes, as it does if the parent dies.
    """
    if not (plan := sys.stdin.readline()):
        sys.exit()
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return plan, answers


def _end_with_the_parent() -> None:
    sys.stdin.read()
    os._exit(0)

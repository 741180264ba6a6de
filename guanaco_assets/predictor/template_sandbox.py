"""Runs a stranger's Jinja template in a child process, with limits on its time, memory and output."""

import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.predictor import template_process
from guanaco_assets.redaction import printable

_FOR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "HOME", "TZ")


class TemplateFaultError(RefusedError):
    """The template turned these messages down, and may take others."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The model's chat template does not work on these messages: {printable(fault).rstrip('.')}.")


class Sandbox:
    """The child starts at the first use and after a death, and ends with this object."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._turn = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def render(self, variables: Mapping[str, Any]) -> str:
        with self._turn:
            answer = self._ask(variables)
        if "unusable" in answer:
            raise RefusedError(f"The model's chat template {printable(answer['unusable'])}. Fix it.")
        if "fault" in answer:
            raise TemplateFaultError(answer["fault"])
        return answer["text"]

    def _ask(self, variables: Mapping[str, Any]) -> dict[str, str]:
        lines: list[Any] = [variables]
        if self._child is None or self._child.poll() is not None:
            # It gets none of our environment, which holds secrets, and no Ctrl-C that was meant for us.
            self._child = subprocess.Popen(
                [sys.executable, "-P", template_process.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name in _FOR_PYTHON},
                process_group=0,
            )
            weakref.finalize(self, _end, self._child)
            lines.insert(0, self._source)
        assert self._child.stdin
        assert self._child.stdout
        with suppress(BrokenPipeError):
            self._child.stdin.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
            self._child.stdin.flush()
        if (line := self._child.stdout.readline()).endswith(b"\n"):
            return dict(json.loads(line))
        if (status := _end(self._child)) == -signal.SIGPROF:
            return {"unusable": f"runs for more than {template_process.CPU_SECONDS} s"}
        raise TransientError(f"The process that runs the model's chat template ended with status {status}.")


def _end(child: subprocess.Popen[bytes]) -> int:
    with suppress(BrokenPipeError), child:  # Leaving closes its pipes and waits for it.
        child.kill()
    return child.wait()

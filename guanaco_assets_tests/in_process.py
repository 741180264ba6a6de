"""Calls the `guanaco` command in this process, which has already paid for its imports."""

import io
import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir
from unittest.mock import patch

from guanaco_assets.cli.main import run_command


def call_command(arguments, env, folder, typed=None):
    """Puts back whatever a command changes about its process. Works only on the main thread."""
    stdout, stderr = io.StringIO(), io.StringIO()
    # pytest's own handlers would keep what libraries log from reaching stderr.
    logged = logging.StreamHandler(stderr)
    logged.setLevel(logging.WARNING)
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.enter_context(patch.object(sys, "unraisablehook", sys.unraisablehook))
        stack.enter_context(patch.object(logging, "lastResort", logged))
        stack.enter_context(patch.object(logging.root, "handlers", []))
        stack.enter_context(patch.dict(os.environ, env, clear=True))
        stack.enter_context(chdir(folder))
        streams = {"stdin": io.StringIO(typed), "stdout": stdout, "stderr": stderr}
        stack.enter_context(patch.multiple(sys, argv=["guanaco", *map(str, arguments)], **streams))
        status = 0
        try:
            run_command()
        except SystemExit as end:
            status = end.code or 0
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())

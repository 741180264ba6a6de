"""Runs one of Dagster's servers until its input closes, as it does however `guanaco up` ends.

Usage: python -m guanaco_assets.defs.launching.service MODULE ARGUMENTS...
"""

import os
import signal
import sys
import threading
import time

from guanaco_assets.process import collect_less_often

STOP_SECONDS = 15


def _end_with_supervisor() -> None:
    # Not through sys.stdin, whose lock the interpreter needs when it exits.
    while os.read(0, 1024):
        pass
    # The code server's group holds the runs too. Interrupted, they free their hardware and are resumed later.
    os.killpg(0, signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ in ("__main__", "__mp_main__"):  # The second is a run's process, before it imports Dagster.
    collect_less_often()

if __name__ == "__main__":
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    sys.argv.pop(0)
    from guanaco_assets.defs.upkeep.servers import run_server  # Slow, so after the thread.

    run_server(sys.argv[0])

"""Tells whoever waits for an endpoint how its start is going."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from guanaco_assets.weights.disk import size_text
from guanaco_assets.weights.progress import SECONDS_BETWEEN_LINES

_BLOCK_BYTES = 512


def announce(activity: str) -> None:
    print(json.dumps({"progress": f"… {activity}"}), flush=True)


@contextmanager
def fetching_into(folder: Path) -> Iterator[None]:
    """Announces how much has reached the folder, for as long as the block lasts."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(SECONDS_BETWEEN_LINES):
            with suppress(OSError):  # Files are renamed as they are finished.
                # Not their sizes: a file that arrives in ranges has holes.
                if arrived := sum(path.stat().st_blocks for path in folder.rglob("*")) * _BLOCK_BYTES:
                    announce(f"fetching the weights: {size_text(arrived)}")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()

"""Fetches a large file in ranges over several connections, and gives its bytes in order."""

import mmap
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from typing import NamedTuple

from guanaco_assets.errors import TransientError
from guanaco_assets.weights.patience import Patience, QuickTries

# The two multiply to the memory that a download takes.
RANGE_BYTES = 16 * 2**20
CONNECTIONS = 16
PIECE_BYTES = 2**18

Chunk = bytes | mmap.mmap
Pieces = Generator[bytes, None, None]
Chunks = Generator[Chunk, None, None]


class Download(NamedTuple):
    """One file on a server."""

    label: str
    size: int
    # Gives, over one connection, the bytes from a start to a stop. With no stop, to the end of the file.
    request: Callable[[int, int | None], Pieces]

    def pieces(self, start: int, stop: int, patience: Patience | None = None) -> Pieces:
        """Goes on from where a connection broke. A try that gets further is not counted."""
        tries = 0
        while start < stop:
            try:
                with closing(self.request(start, None if stop == self.size else stop)) as arriving:
                    for piece in arriving:
                        yield piece[: stop - start]
                        start, tries = start + len(piece), 0
                        if start > stop:  # The server ignores ranges.
                            break
                if start < stop:
                    raise TransientError(f"{self.label} ended early. Check the network and retry.")
            except TransientError as error:
                tries += 1
                (patience or QuickTries()).wait(error, tries)

    def ranges(self, start: int = 0, patience: Patience | None = None) -> list["Range"]:
        spans = [(first, min(first + RANGE_BYTES, self.size)) for first in range(start, self.size, RANGE_BYTES)]
        return [Range(stop - first, self.pieces(first, stop, patience)) for first, stop in spans]


class Range(NamedTuple):
    size: int
    pieces: Pieces


def fetch_in_order(ranges: Iterable[Range], connections: int = CONNECTIONS) -> Chunks:
    """Stays at most `connections` ranges ahead of its reader. Close it to end what is under way."""
    under_way: deque[Future[Chunk]] = deque()
    abandoned = threading.Event()
    try:
        for one in ranges:
            under_way.append(Future())
            # A pool's threads are waited for at exit, and one may be waiting for a silent server.
            threading.Thread(target=_gather, args=(one, under_way[-1], abandoned), daemon=True).start()
            if len(under_way) >= connections:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        abandoned.set()


def _gather(wanted: Range, result: Future[Chunk], abandoned: threading.Event) -> None:
    try:
        chunk = mmap.mmap(-1, wanted.size)  # Unlike memory from malloc, it goes back to the system at once.
        with closing(wanted.pieces):
            for piece in wanted.pieces:
                if abandoned.is_set():
                    return
                chunk.write(piece)
    except BaseException as error:  # A worker exits from a report that nobody reads.
        result.set_exception(error)
    else:
        result.set_result(chunk)

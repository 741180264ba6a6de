"""A vote file, set aside on disk so that it is known to be sound, and to be new, before any of it is stored."""

import hashlib
import io
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from guanaco_assets.arena.votes.vote import Vote

_FINGERPRINT_BYTES = 8


class VoteSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self.first_places: dict[str, str] = {}  # Where the file first names each model.
        self._file = file
        self._chunk_bytes: list[int] = []
        self._fingerprints = bytearray()

    def __len__(self) -> int:
        return len(self._fingerprints) // _FINGERPRINT_BYTES

    def add_chunk(self, placed: list[tuple[str, Vote]]) -> None:
        for place, vote in placed:
            self.first_places.setdefault(vote.model_a, place)
            self.first_places.setdefault(vote.model_b, place)
            self._fingerprints += _fingerprint(vote)
        self._chunk_bytes.append(self._file.write(marshal.dumps([tuple(vote) for _, vote in placed])))

    def chunks(self, skip: int) -> Iterator[list[Vote]]:
        self._file.seek(0)
        for size in self._chunk_bytes if skip < len(self) else ():
            rows = marshal.loads(self._file.read(size))
            # An empty chunk too is given, since the caller shows signs of life once a chunk.
            yield [Vote(*row) for row in rows[skip:]]
            skip = max(skip - len(rows), 0)

    def digest(self) -> str:
        return hashlib.sha256(self._fingerprints).hexdigest()

    def longest_beginning(self, earlier: Iterable[tuple[int, str]]) -> int:
        """Of earlier files, each given by its length and digest, the length of the longest that this begins with."""
        running, hashed, longest = hashlib.sha256(), 0, 0
        for rows, digest in sorted(earlier):
            running.update(self._fingerprints[hashed * _FINGERPRINT_BYTES : rows * _FINGERPRINT_BYTES])
            hashed = rows
            if rows <= len(self) and running.hexdigest() == digest:
                longest = rows
        return longest


@contextmanager
def spooled_votes(votes: Iterator[tuple[str, Vote]], chunk_rows: int, folder: Path | None) -> Iterator[VoteSpool]:
    """Each vote comes with its place, such as its row. With no folder, the spool is kept in memory."""
    if folder:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryFile(dir=folder) if folder else io.BytesIO() as file:
        spool = VoteSpool(file)
        while chunk := list(islice(votes, chunk_rows)):
            spool.add_chunk(chunk)
        yield spool


def _fingerprint(vote: Vote) -> bytes:
    """The same however the file is saved. Registries keep digests of these, so it must never change."""
    second = "" if vote.timestamp is None else int(vote.timestamp)
    text = f"{vote.model_a.lower()}\0{vote.model_b.lower()}\0{vote.score_a:g}\0{vote.battle_id or ''}\0{second}"
    return hashlib.blake2b(text.encode(), digest_size=_FINGERPRINT_BYTES).digest()

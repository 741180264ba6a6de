"""Downloads files one after another, checks their hashes, and may keep copies that a later try goes on from."""

import hashlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from guanaco_assets.errors import TransientError
from guanaco_assets.weights import ranges
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.source.files import RemoteOrigin


@dataclass(frozen=True)
class RemoteFile:
    origin: RemoteOrigin
    name: str
    size: int
    # Where it is also written. The copy appears only when it is whole and sound.
    copy: Path | None

    @property
    def download(self) -> ranges.Download:
        return ranges.Download(
            f"{self.name} of {self.origin.label}", self.size, partial(self.origin.request, self.name)
        )

    @property
    def unfinished(self) -> Path | None:
        return self.copy and self.copy.with_name(f"{self.copy.name}.partial")

    def bytes_on_disk(self) -> int:
        return min(self.unfinished.stat().st_size, self.size) if self.unfinished and self.unfinished.is_file() else 0

    def damaged(self) -> TransientError:
        """Also forgets what has arrived."""
        if self.unfinished:
            self.unfinished.unlink(missing_ok=True)
        return TransientError(f"{self.download.label} arrived damaged. Check the network and retry.")


class Arrived(NamedTuple):
    name: str
    start: int
    data: ranges.Chunk

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


def arriving(files: Sequence[RemoteFile], patience: Patience | None = None) -> Generator[Arrived, None, None]:
    """Each file's bytes, in order. Its hash is checked on the way to the next, so read on to the end."""
    on_disk = {file.name: file.bytes_on_disk() for file in files}
    with closing(_from_the_network(files, on_disk, patience)) as network:
        for file in files:
            digest, position, unfinished = hashlib.sha256(), 0, file.unfinished
            if unfinished:
                unfinished.parent.mkdir(parents=True, exist_ok=True)
                unfinished.touch()
            # Writing in place, not appending, lets a paused worker and its successor share the file.
            with unfinished.open("r+b") if unfinished else nullcontext() as copy:
                while position < file.size:
                    if copy and position < on_disk[file.name]:
                        data: ranges.Chunk = copy.read(min(ranges.RANGE_BYTES, on_disk[file.name] - position))
                    else:
                        data = next(network)
                        if copy:
                            copy.write(data)
                    if not data:
                        raise file.damaged()
                    digest.update(data)
                    yield Arrived(file.name, position, data)
                    position += len(data)
            if file.origin.sha256(file.name) not in (None, digest.hexdigest()):
                raise file.damaged()
            if unfinished and file.copy:
                unfinished.replace(file.copy)


def _from_the_network(
    files: Sequence[RemoteFile], starts: Mapping[str, int], patience: Patience | None
) -> ranges.Chunks:
    if all(file.size > ranges.RANGE_BYTES and file.origin.serves_ranges(file.name) for file in files):
        yield from ranges.fetch_in_order(
            one for file in files for one in file.download.ranges(starts[file.name], patience)
        )
    else:
        for file in files:
            yield from filter(None, file.download.pieces(starts[file.name], file.size, patience))

"""A model's files, of which the large ones are read as they are downloaded."""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.source.arrival import Arrived, RemoteFile, arriving
from guanaco_assets.weights.source.files import LocalSource


class StreamedSource:
    """A `Source`. Outside `in_order`, each read of a remote file is a request of its own, as suits its header."""

    def __init__(
        self,
        label: str,
        paths: Mapping[str, Path],
        remote: Sequence[RemoteFile],
        hashes: Mapping[str, str] | None = None,
    ) -> None:
        self._hashes = hashes or {}
        self.label = label
        self.names = {*paths, *(file.name for file in remote)}
        self._local = LocalSource(label, paths)
        self._remote = {file.name: file for file in sorted(remote, key=lambda file: file.name)}
        self._early_reads: list[_EarlyRead] = []
        self._stream: Iterator[Arrived] | None = None
        self._held: deque[Arrived] = deque()

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        if not (file := self._remote.get(name)):
            return self._local.read(name, start, length)
        stop = min(start + length, file.size)
        if self._stream:
            return self._from_the_stream(self._stream, name, start, stop), file.size
        data = b"".join(file.download.pieces(start, stop))
        self._early_reads.append(_EarlyRead(file, start, data))
        return data, file.size

    def sha256(self, name: str) -> str | None:
        """The file's hash, if the source holds the file to it."""
        file = self._remote.get(name)
        return file.origin.sha256(name) if file else self._hashes.get(name)

    @contextmanager
    def in_order(self, report: Report) -> Iterator[None]:
        """Within the block, one thread must read the files by name, and each from start to end. It may skip.

        What was read is known to be sound only once the block has ended.
        """
        files = list(self._remote.values())
        with closing(Patience(report)) as patience, closing(arriving(files, patience)) as chunks:
            self._stream = map(self._noted, chunks)
            try:
                yield
                self._held.clear()
                progress = Progress("Downloading what is left", sum(file.size for file in files), report)
                for chunk in self._stream:
                    progress.reach(sum(file.size for file in files if file.name < chunk.name) + chunk.stop)
            finally:
                self._stream = None
        if wrong := next((read for read in self._early_reads if not read.is_confirmed), None):
            raise wrong.file.damaged()
        copies = {file.name: file.copy for file in files if file.copy}
        self._local = LocalSource(self.label, {**self._local.paths, **copies})
        self._remote = {file.name: file for file in files if not file.copy}
        self._early_reads.clear()

    def _noted(self, chunk: Arrived) -> Arrived:
        for read in self._early_reads:
            read.compare(chunk)
        return chunk

    def _from_the_stream(self, stream: Iterator[Arrived], name: str, start: int, stop: int) -> bytes:
        held = self._held
        while start < stop:
            while held and (held[0].name, held[0].stop) <= (name, start):
                held.popleft()
            if held and (held[0].name, held[0].start) > (name, start):
                raise RefusedError(f"The tensors in {name} of {self.label} overlap. Save the model again.")
            if held and held[-1].stop >= stop:
                break
            held.append(next(stream))
        return b"".join(one.data[max(start - one.start, 0) : stop - one.start] for one in held if one.start < stop)


class _EarlyRead:
    """A file's hash covers only the stream, so what was read apart from it is compared with it."""

    def __init__(self, file: RemoteFile, start: int, data: bytes) -> None:
        self.file = file
        self._start, self._stop = start, start + len(data)
        self._read, self._streamed = hashlib.sha256(data), hashlib.sha256()

    def compare(self, chunk: Arrived) -> None:
        if chunk.name == self.file.name and chunk.start < self._stop:
            self._streamed.update(chunk.data[max(self._start - chunk.start, 0) : self._stop - chunk.start])

    @property
    def is_confirmed(self) -> bool:
        return self._read.digest() == self._streamed.digest()

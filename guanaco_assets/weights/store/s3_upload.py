"""A multipart upload that is sent while it is being written."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from botocore.exceptions import ClientError

from guanaco_assets.weights.output import write_at
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.progress import Progress, Report
from guanaco_assets.weights.ranges import Chunks
from guanaco_assets.weights.store.s3_client import connections_of, error_code
from guanaco_assets.weights.values import StoredFile

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

PART_BYTES = 16 * 2**20
_MOST_PARTS = 10_000

_Answer = TypeVar("_Answer")


class S3Upload:
    """An `OutputFile`. A part lies beside `path` from its first byte until it is whole and has been sent."""

    def __init__(
        self,
        client: "S3Client",
        where: dict[str, Any],
        path: Path,
        faults: Callable[[], AbstractContextManager[None]],
        read_back: Callable[[int, int, Patience], Chunks],
    ) -> None:
        """`where` is the bucket and the key. `read_back` takes the object's size and where to start."""
        self.path = path
        self._client, self._where, self._faults, self._read_back = client, where, faults, read_back
        with_checksums = getattr(client.meta.config, "request_checksum_calculation", None) == "when_supported"
        self._checksum: dict[str, Any] = {"ChecksumAlgorithm": "CRC32"} if with_checksums else {}
        self._senders = ThreadPoolExecutor(connections_of(client))
        self._room = threading.Semaphore(connections_of(client))
        self._lock = threading.Lock()
        self._patience = Patience()
        self._is_written = False
        self._digest, self._hashed = hashlib.sha256(), 0
        self._sent: dict[int, Any] = {}
        self._failure: Exception | None = None

    def begin(self, size: int, sha256: str | None = None) -> None:
        self._known, self._hashed = sha256, size if sha256 else 0
        self._size, self._part_bytes = size, max(PART_BYTES, -(-size // _MOST_PARTS))
        self._unwritten = [min(self._part_bytes, size - start) for start in range(0, size or 1, self._part_bytes)]
        self._id = self._ask(lambda: self._client.create_multipart_upload(**self._where, **self._checksum))["UploadId"]
        if not size:
            self._part(0).touch()
            self._queue(0)

    def write(self, offset: int, data: bytes) -> None:
        with self._lock:
            if offset == self._hashed:
                self._digest.update(data)
                self._hashed += len(data)
        while data:
            number, within = divmod(offset, self._part_bytes)
            piece, data = data[: self._part_bytes - within], data[self._part_bytes - within :]
            self._part(number).touch()
            write_at(self._part(number), within, piece)
            offset += len(piece)
            with self._lock:
                self._unwritten[number] -= len(piece)
                is_whole = not self._unwritten[number]
            if is_whole:
                self._queue(number)

    def send_whole_file(self) -> None:
        """For a file that lies at `path` already."""
        self._is_written = True
        self.begin(self.path.stat().st_size)
        for number in range(len(self._unwritten)):
            self._queue(number)
        self._complete()

    def finish(self, report: Report) -> StoredFile:
        """SHA-256 takes bytes only in order, so what was written out of order is read back."""
        self._complete()
        progress = Progress(f"Hashing {self.path.name} in the store", self._size, report)
        with closing(self._read_back(self._size, self._hashed, self._patience)) as chunks:
            for chunk in chunks:
                self._digest.update(chunk)
                self._hashed += len(chunk)
                progress.reach(self._hashed)
        return StoredFile(name=self.path.name, size=self._size, sha256=self._known or self._digest.hexdigest())

    def close(self) -> None:
        """A part that is still on its way could outlive the abort of its upload."""
        self._patience.close()
        self._senders.shutdown(cancel_futures=True)

    def _ask(self, request: Callable[[], _Answer]) -> _Answer:
        def once() -> _Answer:
            with self._faults():
                return request()

        return self._patience.call(once)

    def _complete(self) -> None:
        def complete() -> None:
            try:
                self._client.complete_multipart_upload(**self._where, UploadId=self._id, MultipartUpload=sent)
            except ClientError as error:  # An earlier try may have worked, and only its answer been lost.
                was_ended = error_code(error) == "NoSuchUpload"
                if not (was_ended and self._client.head_object(**self._where)["ContentLength"] == self._size):
                    raise

        self._senders.shutdown()
        if self._failure:
            raise self._failure
        sent: Any = {"Parts": [self._sent[number] for number in range(len(self._unwritten))]}
        self._ask(complete)

    def _part(self, number: int) -> Path:
        return self.path.with_name(f"{self.path.name}.part-{number}")

    def _open_part(self, number: int) -> BinaryIO:
        if not self._is_written:
            return self._part(number).open("rb")
        with self.path.open("rb") as file:
            file.seek(number * self._part_bytes)
            return BytesIO(file.read(self._part_bytes))

    def _queue(self, number: int) -> None:
        """Waits for a free connection, so that a slow store holds the writer back and the disk does not fill."""
        self._room.acquire()
        if self._failure:
            self._room.release()
            raise self._failure
        self._senders.submit(self._send, number)

    def _send(self, number: int) -> None:
        def send() -> Any:
            with self._open_part(number) as body:
                return self._client.upload_part(
                    **self._where, **self._checksum, UploadId=self._id, PartNumber=number + 1, Body=body
                )

        try:
            answer = self._ask(send)
            kept = ("ETag", "ChecksumCRC32") if self._checksum else ("ETag",)
            self._sent[number] = {
                "PartNumber": number + 1,
                **{name: one for name, one in answer.items() if name in kept},
            }
            self._part(number).unlink(missing_ok=True)
        except Exception as error:
            self._failure = self._failure or error
            self._patience.close()
        finally:
            self._room.release()

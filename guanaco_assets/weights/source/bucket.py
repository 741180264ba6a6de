"""Reads a model under a prefix in S3, with the operator's credentials."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from guanaco_assets.errors import GuanacoError, RefusedError, TransientError
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.submission.gguf_names import is_gguf_name
from guanaco_assets.weights.ranges import Pieces
from guanaco_assets.weights.source.files import SourceGoneError
from guanaco_assets.weights.store.s3_client import make_client, object_pieces
from guanaco_assets.weights.values import StoredFile, StoreLocation

_MOST_FILES = 10_000


class BucketSource:
    """The files as they were when it was made. The server is the store's, even if the store is a folder."""

    def __init__(
        self, url: str, subfolder: str, store: StoreLocation | None, known: Iterable[StoredFile], choice: str | None
    ) -> None:
        self._hashes = {file.name: file.sha256 for file in known}
        self.label = f"{url.rstrip('/')}/{subfolder}".rstrip("/")
        self._bucket, _, self._prefix = f"{self.label}/".removeprefix("s3://").partition("/")
        self._holds_the_store = bool(store and store.is_s3)
        self._client = make_client(store)
        self._files = self._listing("/")
        # A large GGUF model has a folder for each quantization, and a message can name the checkpoints of a run.
        if choice or not any(name.endswith(".safetensors") for name in self._files):
            self._files |= self._listing("")
        if not self._files:
            raise SourceGoneError(f"There is nothing under {self.label}/. Check the address.")
        self.names = self._files.keys()

    def close(self) -> None:
        self._client.close()

    def commit_of(self, names: Iterable[str]) -> str:
        """An object's ETag changes with its content, so nothing need be downloaded."""
        stamps = [(name, self._files.get(name)) for name in sorted(names)]
        identity: list[object] = [self.label, stamps]
        if any(is_gguf_name(name) for name, _ in stamps):  # It may be named from its own prefix, or from one above.
            identity = [(f"{self.label}/{name}", stamp) for name, stamp in stamps]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:40]

    def read(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        size, _ = self._files[name]
        if start >= size:
            return b"", size
        return b"".join(self.request(name, start, min(start + length, size))), size

    def cached(self, name: str, size: int) -> Path | None:
        return None

    def request(self, name: str, start: int, stop: int | None) -> Pieces:
        with self._faults():
            where = {"Bucket": self._bucket, "Key": self._prefix + name, "IfMatch": self._files[name][1]}
            yield from object_pieces(self._client, start, stop, **where)

    def serves_ranges(self, name: str) -> bool:
        return True

    def sha256(self, name: str) -> str | None:
        return self._hashes.get(name)

    def _listing(self, delimiter: str) -> dict[str, tuple[int, str]]:
        """Each file's size and ETag."""
        with self._faults():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket,
                Prefix=self._prefix,
                Delimiter=delimiter,
                PaginationConfig={"MaxItems": _MOST_FILES},
            )
            found = (item for page in pages for item in page.get("Contents") or [])
            return {item["Key"].removeprefix(self._prefix): (item["Size"], item["ETag"]) for item in found}

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> GuanacoError:
        answer = error.response if isinstance(error, ClientError) else {}
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
        cause = answer.get("Error", {}).get("Code") or type(error).__name__
        if status == 412:
            return RefusedError(f"{self.label} has changed since it was checked. Submit it again.")
        if status == 404 or isinstance(error, ParamValidationError):
            return SourceGoneError(
                f"{self.label} was not found ({cause}). Check the address, and GUANACO_S3_ENDPOINT_URL."
            )
        if status in (301, 400, 401, 403) or isinstance(error, NoCredentialsError):
            return SourceGoneError(
                f"{self.label} may not be read ({cause}). Check AWS_DEFAULT_REGION, and that the credentials in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may list the bucket and get its objects."
            )
        fault = f"Could not read {self.label} ({cause}). Check that the server is running, and GUANACO_S3_ENDPOINT_URL."
        # An outage of the store makes every model wait.
        return OutageError(fault, Service.STORE) if self._holds_the_store else TransientError(fault)

"""Keeps a store's files in an S3 bucket."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.weights.output import OutputFile
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.progress import Report
from guanaco_assets.weights.ranges import Chunks, Download, Pieces, fetch_in_order
from guanaco_assets.weights.store.cache import WeightsCache
from guanaco_assets.weights.store.s3_client import (
    connections_of,
    error_code,
    make_client,
    object_pieces,
    suited_to_server,
)
from guanaco_assets.weights.store.s3_upload import PART_BYTES, S3Upload
from guanaco_assets.weights.store.storage import require_size
from guanaco_assets.weights.values import Manifest, StoredFile, StoreLocation

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_ABSENT = ("NoSuchKey", "NoSuchBucket", "NoSuchUpload", "404")
_DENIED = (
    "SignatureDoesNotMatch",
    "InvalidAccessKeyId",
    "AccessDenied",
    "ExpiredToken",
    "InvalidToken",
    "403",
)
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientStorage")
_MISCONFIGURED = ("InvalidBucketName", "AuthorizationHeaderMalformed", "PermanentRedirect", "NotImplemented")
_WRONG_ADDRESSING = ("PathStyleRequestNotAllowed", "SecondLevelDomainForbidden")


class S3Storage:
    def __init__(self, location: StoreLocation, client: "S3Client | None") -> None:
        self._bucket, _, prefix = location.uri.removeprefix("s3://").partition("/")
        self._root = f"{prefix.strip('/')}/".lstrip("/")
        self._cache = WeightsCache(location.cache_dir)
        self._client = suited_to_server(client, location.s3_addressing) if client else make_client(location)

    def uri(self, prefix: str) -> str:
        return f"s3://{self._bucket}/{self._root}{prefix}"

    def read(self, name: str) -> bytes | None:
        with self._faults(), _tolerating(*_ABSENT):
            return self._client.get_object(Bucket=self._bucket, Key=self._root + name)["Body"].read()
        return None

    def create(self, name: str, content: bytes, staging_prefix: str) -> bool:
        with self._faults(), _tolerating("PreconditionFailed"):
            self._put(name, content, IfNoneMatch="*")
            return True
        return False

    def upload(self, path: Path, name: str) -> None:
        if path.stat().st_size <= PART_BYTES:
            self._put_patiently(name, path.read_bytes())
        else:
            with self._new_upload(path, name) as upload:
                upload.send_whole_file()

    @contextmanager
    def new_file(self, path: Path, name: str) -> Iterator[OutputFile]:
        with self._new_upload(path, name) as upload:
            yield upload

    def sizes(self, prefix: str) -> dict[str, int]:
        prefix = self._root + prefix
        with self._faults(), _tolerating(*_ABSENT):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            found = (item for page in pages for item in page.get("Contents", []))
            return {item["Key"].removeprefix(prefix): item["Size"] for item in found}
        return {}

    def remove(self, name: str) -> None:
        with self._faults(), _tolerating(*_ABSENT):
            self._client.delete_object(Bucket=self._bucket, Key=self._root + name)

    def remove_all(self, prefix: str) -> None:
        self._abort_uploads(prefix)
        for name in self.sizes(prefix):
            self._abort_uploads(prefix + name)
            self.remove(prefix + name)
        if prefix.count("/") == 1:  # a whole key
            self._cache.forget(prefix.rstrip("/"))
        self._cache.sweep()

    def local_copy(self, manifest: Manifest, prefix: str, report: Report) -> Path:
        def download(file: StoredFile) -> Chunks:
            size = None
            with self._faults(), _tolerating(*_ABSENT):
                size = self._client.head_object(Bucket=self._bucket, Key=self._root + prefix + file.name)[
                    "ContentLength"
                ]
            require_size(file, size)
            return self._chunks(prefix + file.name, file.size)

        return self._cache.get(manifest, download, report)

    def _chunks(self, name: str, size: int, start: int = 0, patience: Patience | None = None) -> Chunks:
        def request(start: int, stop: int | None) -> Pieces:
            with self._faults():
                yield from object_pieces(self._client, start, stop, Bucket=self._bucket, Key=self._root + name)

        ranges = Download(self.uri(name), size, request).ranges(start, patience)
        return fetch_in_order(ranges, connections_of(self._client))

    def _new_upload(self, path: Path, name: str) -> closing[S3Upload]:
        self._put_patiently(name, b"")  # MinIO finds an unfinished upload only by its exact name, which this records.
        where = {"Bucket": self._bucket, "Key": self._root + name}
        return closing(S3Upload(self._client, where, path, self._faults, partial(self._chunks, name)))

    def _put_patiently(self, name: str, content: bytes) -> None:
        Patience().call(self._faults()(partial(self._put, name, content)))

    def _put(self, name: str, content: bytes, **conditions: Any) -> None:
        request = {"Bucket": self._bucket, "Key": self._root + name, "Body": content, **conditions}
        with _tolerating("NoSuchBucket"):
            self._client.put_object(**request)
            return
        self._make_bucket()
        self._client.put_object(**request)

    def _make_bucket(self) -> None:
        region = self._client.meta.region_name
        request: dict[str, Any] = {"Bucket": self._bucket}
        if region not in (None, "us-east-1", "aws-global"):  # AWS refuses to be told its default region
            request["CreateBucketConfiguration"] = {"LocationConstraint": region}
        with _tolerating("BucketAlreadyOwnedByYou"):
            self._client.create_bucket(**request)

    def _abort_uploads(self, prefix: str) -> None:
        with self._faults(), _tolerating(*_ABSENT):
            paginator = self._client.get_paginator("list_multipart_uploads")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._root + prefix):
                for upload in page.get("Uploads", []):
                    with _tolerating(*_ABSENT):
                        self._client.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise self._explain(error) from None

    def _explain(self, error: BaseException) -> OutageError:
        """Every model needs the store, so even a wrong secret is no reason to fail one."""
        store, server = self.uri(""), self._client.meta.endpoint_url.rpartition("@")[2]
        keys = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return _to_mend(f"There are no credentials for {store}. Set {keys}.")
        code = error_code(error) if isinstance(error, ClientError) else None
        if code in _DENIED:
            return _to_mend(f"{server} refused access to {store} ({code}). Check {keys}.")
        if code in _MISCONFIGURED or isinstance(error, exceptions.ParamValidationError):
            return _to_mend(
                f"{server} cannot serve {store} ({code or 'InvalidBucketName'}). "
                "Check GUANACO_WEIGHTS_URI, GUANACO_S3_ADDRESSING and AWS_DEFAULT_REGION."
            )
        if code in _WRONG_ADDRESSING:
            return _to_mend(
                f"{server} refuses addresses with the bucket in the path. Set GUANACO_S3_ADDRESSING=virtual."
            )
        if code in _FULL:
            return _to_mend(f"{store} is full. Free some space (`guanaco prune` finds unused weights).")
        if isinstance(error, ClientError):
            pause = asked_pause(error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {}))
            return OutageError(f"{server} failed a request for {store} ({code}).", Service.STORE, pause)
        return OutageError(
            f"Cannot reach the S3 server {server} ({type(error).__name__}). "
            "Check that it is running, and GUANACO_S3_ENDPOINT_URL.",
            Service.STORE,
        )


def _to_mend(message: str) -> OutageError:
    return OutageError(message, Service.STORE, needs_operator=True)


@contextmanager
def _tolerating(*codes: str) -> Iterator[None]:
    """Leaves the block quietly when the server answers with one of the codes."""
    try:
        yield
    except ClientError as error:
        if error_code(error) not in codes:
            raise

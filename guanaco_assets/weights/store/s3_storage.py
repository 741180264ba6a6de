"""Keeps a store's files in an S3 bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from guanaco_assets.outages import OutageError, Service, asked_pause
from guanaco_assets.weights.store.cache import WeightsCache
from guanaco_assets.weights.store.storage import DamagedFileError
from guanaco_assets.weights.values import Manifest, StoreLocation

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONCURRENCY = 8
PART_BYTES = 16 * 2**20
CLIENT_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=CONCURRENCY + 2,
)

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


class S3Storage:
    def __init__(self, location: StoreLocation, client: "S3Client | None") -> None:
        self._bucket, _, prefix = location.uri.removeprefix("s3://").partition("/")
        self._root = f"{prefix.strip('/')}/".lstrip("/")
        self._cache = WeightsCache(location.cache_dir)
        self._client = client or make_client(location.s3_endpoint_url)
        self._transfer = transfer_config(self._client)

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
        with self._faults():
            # MinIO finds an unfinished upload only by its exact name; this empty object records the name.
            self._put(name, b"")
            self._client.upload_file(str(path), self._bucket, self._root + name, Config=self._transfer)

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

    def local_copy(self, manifest: Manifest, prefix: str) -> Path:
        def download(name: str, path: Path) -> None:
            with self._faults(), _tolerating(*_ABSENT):
                key = self._root + prefix + name
                return self._client.download_file(self._bucket, key, str(path), Config=self._transfer)
            raise DamagedFileError(f"{name} is missing")

        return self._cache.get(manifest, download)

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
        except (BotoCoreError, Boto3Error, ClientError) as error:
            # `upload_file` wraps the server's answer in an error of its own.
            cause = error.__context__ if isinstance(error, Boto3Error) else error
            raise self._explain(cause or error) from None

    def _explain(self, error: BaseException) -> OutageError:
        """Every model needs the store, so even a wrong secret is no reason to fail one."""
        store, server = self.uri(""), self._client.meta.endpoint_url.rpartition("@")[2]
        keys = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return _to_mend(f"There are no credentials for {store}. Set {keys}.")
        code = _code(error) if isinstance(error, ClientError) else None
        if code in _DENIED:
            return _to_mend(f"{server} refused access to {store} ({code}). Check {keys}.")
        if code in _MISCONFIGURED or isinstance(error, exceptions.ParamValidationError):
            return _to_mend(
                f"{server} cannot serve {store} ({code or 'InvalidBucketName'}). "
                "Check GUANACO_WEIGHTS_URI and AWS_DEFAULT_REGION."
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


@contextmanager
def setup_faults() -> Iterator[None]:
    """Explains why the block could not make an S3 client."""
    try:
        yield
    except (BotoCoreError, ValueError) as error:
        raise _to_mend(f"Cannot set up S3: {error}. Check GUANACO_S3_ENDPOINT_URL and the AWS_* variables.") from None


def transfer_config(client: "S3Client") -> TransferConfig:
    # More threads than connections would fill the log with "Connection pool is full".
    connections = getattr(client.meta.config, "max_pool_connections", CONCURRENCY)
    return TransferConfig(
        multipart_threshold=PART_BYTES,
        multipart_chunksize=PART_BYTES,
        max_concurrency=min(CONCURRENCY, connections),
        num_download_attempts=3,
        preferred_transfer_client="classic",
    )


def make_client(endpoint_url: str | None) -> "S3Client":
    with setup_faults():
        return boto3.Session().client("s3", endpoint_url=endpoint_url, config=CLIENT_CONFIG)


def _to_mend(message: str) -> OutageError:
    return OutageError(message, Service.STORE, needs_operator=True)


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _tolerating(*codes: str) -> Iterator[None]:
    """Leaves the block quietly when the server answers with one of the codes."""
    try:
        yield
    except ClientError as error:
        if _code(error) not in codes:
            raise

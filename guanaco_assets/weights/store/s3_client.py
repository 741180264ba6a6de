"""Makes S3 clients that suit the server at hand, and reads objects with them."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ResponseStreamingError
from botocore.regions import EndpointResolverBuiltins
from urllib3.exceptions import HTTPError

from guanaco_assets.outages import OutageError, Service
from guanaco_assets.weights import ranges
from guanaco_assets.weights.values import StoreLocation

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=ranges.CONNECTIONS,
)


@contextmanager
def setup_faults() -> Iterator[None]:
    """Explains why the block could not make an S3 client."""
    try:
        yield
    except (BotoCoreError, ValueError) as error:
        message = f"Cannot set up S3: {error}. Check GUANACO_S3_ENDPOINT_URL and the AWS_* variables."
        raise OutageError(message, Service.STORE, needs_operator=True) from None


def make_client(location: StoreLocation | None) -> "S3Client":
    with setup_faults():
        client = boto3.Session().client(
            "s3", endpoint_url=location.s3_endpoint_url if location else None, config=_CONFIG
        )
    return suited_to_server(client, location.s3_addressing if location else "auto")


def suited_to_server(client: "S3Client", addressing: str) -> "S3Client":
    """Changes a client that is made already, since dagster-aws takes no `Config` for its own."""

    def address(builtins: dict[Any, Any], **_: Any) -> None:
        builtins[EndpointResolverBuiltins.AWS_S3_FORCE_PATH_STYLE] = addressing == "path"

    if addressing != "auto":
        client.meta.events.register("before-endpoint-resolution.s3", address)
    if not (urlsplit(client.meta.endpoint_url).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn")):
        # botocore adds a checksum to every upload, in a trailer that many other servers refuse.
        for option in ("request_checksum_calculation", "response_checksum_validation"):
            if f"AWS_{option.upper()}" not in os.environ:
                setattr(client.meta.config, option, "when_required")
    return client


def connections_of(client: "S3Client") -> int:
    """More threads than this would fill the log with "Connection pool is full"."""
    return min(ranges.CONNECTIONS, getattr(client.meta.config, "max_pool_connections", ranges.CONNECTIONS))


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def object_pieces(client: "S3Client", start: int, stop: int | None, **where: Any) -> ranges.Pieces:
    with closing(client.get_object(Range=f"bytes={start}-{stop - 1 if stop else ''}", **where)["Body"]) as body:
        try:
            yield from body.iter_chunks(ranges.PIECE_BYTES)
        except HTTPError as error:  # botocore lets a broken TLS record through.
            raise ResponseStreamingError(error=error) from None

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import uuid

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ConnectionClosedError

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.outages import OutageError
from guanaco_assets.weights.source.opening import open_bucket
from guanaco_assets.weights.store.s3_upload import PART_BYTES
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import StoreLocation
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.plans import files_under
from guanaco_assets_tests.weights.stored import KEY, weights_in

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("s3")]

# Runs a statement against the store, and dies by SIGKILL at the named boto3 event.
CHILD = """
import os, signal, sys, pathlib, boto3
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import StoreLocation
from guanaco_assets_tests.weights.stored import KEY, weights_in
location = StoreLocation.model_validate_json(sys.argv[1])
client = boto3.client("s3", endpoint_url=location.s3_endpoint_url)
client.meta.events.register(sys.argv[2], lambda **_: os.kill(os.getpid(), signal.SIGKILL))
store = open_store(location, client)
exec(sys.argv[3])
"""


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket():
    return uuid.uuid4().hex


@pytest.fixture
def location(minio, bucket, tmp_path):
    return StoreLocation(uri=f"s3://{bucket}/", s3_endpoint_url=minio.url, cache_dir=tmp_path / "cache")


@pytest.fixture
def client(minio):
    config = Config(max_pool_connections=2, retries={"total_max_attempts": 1})
    return boto3.Session().client("s3", endpoint_url=minio.url, config=config)


@pytest.fixture
def large(tmp_path):
    return weights_in(tmp_path / "large", os.urandom(3 * PART_BYTES + 1))


def child(location, statement, dies_at="never"):
    return subprocess.Popen([sys.executable, "-c", CHILD, location.model_dump_json(), dies_at, statement])


def unfinished_uploads(client, bucket):
    return client.list_multipart_uploads(Bucket=bucket, Prefix=f"{KEY}/by-a/model.gguf").get("Uploads", [])


def test_large_files_go_in_parts_within_the_pool(location, client, bucket, large, caplog):
    store, sent = open_store(location, client), set()
    client.meta.events.register("before-send.s3", lambda request, **_: sent.update(map(str.lower, request.headers)))
    store.put(*large, "a")
    assert [header for header in sent if "checksum" in header] == []
    assert client.head_object(Bucket=bucket, Key=f"{KEY}/by-a/model.gguf")["ETag"].endswith('-4"')
    assert store.fetch(KEY) == location.cache_dir / KEY
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_sound_local_copy_is_reused_and_a_damaged_one_replaced(location, tmp_path):
    store = open_store(location)
    store.put(*weights_in(tmp_path / "weights"), "a")
    model = store.fetch(KEY) / "model.gguf"
    os.utime(model, (0, 0))
    store.fetch(KEY)
    assert model.stat().st_mtime == 0
    model.write_bytes(b"weighty")
    store.fetch(KEY)
    assert model.read_bytes() == b"weights"


def test_processes_may_fetch_at_once(location, large):
    open_store(location).put(*large, "a")
    children = [child(location, "store.fetch(KEY)") for _ in range(3)]
    assert [process.wait() for process in children] == [0, 0, 0]
    assert files_under(location.cache_dir / KEY) == ["model.gguf", "tokenizer.json"]


def test_a_killed_download_is_swept_away(location, large):
    store = open_store(location)
    store.put(*large, "a")
    assert child(location, "store.fetch(KEY)", "after-call.s3.HeadObject").wait() == -signal.SIGKILL
    assert list(location.cache_dir.glob(f"**/{KEY}/")) == [location.cache_dir / ".partial" / KEY]
    store.discard(KEY, "any expired writer")
    assert list(location.cache_dir.glob(f"**/{KEY}/")) == []


def test_a_killed_upload_is_seen_and_discarded(location, client, bucket, tmp_path):
    put = f"store.put(*weights_in(pathlib.Path({str(tmp_path)!r}, 'w'), bytes({2 * PART_BYTES})), 'a')"
    assert child(location, put, "after-call.s3.UploadPart").wait() == -signal.SIGKILL
    store = open_store(location)
    assert unfinished_uploads(client, bucket)
    assert [entry.complete for entry in store.entries()] == [False]
    store.discard(KEY, "a")
    assert (unfinished_uploads(client, bucket), store.entries()) == ([], [])


def test_a_server_that_dies_mid_upload_loses_nothing(minio, location, client, bucket, large, pauses):
    client.meta.events.register("after-call.s3.CreateMultipartUpload", lambda **_: minio.stop())
    try:
        with pytest.raises(TransientError, match=f"Cannot reach the S3 server {minio.url}"):
            open_store(location, client).put(*large, "a")
    finally:
        minio.stop()
        minio.start()
    store = open_store(location)
    assert store.manifest(KEY) is None
    assert unfinished_uploads(client, bucket)
    store.discard(KEY, "a")
    assert (unfinished_uploads(client, bucket), store.entries()) == ([], [])
    assert store.put(*large, "b").writer == "b"


def test_a_source_looks_below_its_safetensors_only_for_a_choice(location, client, bucket):
    client.create_bucket(Bucket=bucket)
    for name in ("model.safetensors", "Q8_0/a.gguf"):
        client.put_object(Bucket=bucket, Key=f"run/{name}", Body=b"")
    with open_bucket(f"s3://{bucket}/run", "", location) as source:
        assert set(source.names) == {"model.safetensors"}
    with (
        open_bucket(f"s3://{bucket}/run", "", location, choice="Q8_0") as above,
        open_bucket(f"s3://{bucket}/run/Q8_0", "", location) as own,
    ):
        assert set(above.names) == {"model.safetensors", "Q8_0/a.gguf"}
        assert above.commit_of(["Q8_0/a.gguf"]) == own.commit_of(["a.gguf"])


def failing(times):
    """A handler of boto3's events, which breaks that many requests."""
    left = iter(range(times))

    def fail(**_):
        if next(left, None) is not None:
            raise ConnectionClosedError(endpoint_url="s3")

    return fail


@pytest.mark.parametrize(
    "event",
    [
        *(f"before-call.s3.{call}" for call in ("PutObject", "CreateMultipartUpload", "UploadPart", "GetObject")),
        *(f"before-call.s3.{call}" for call in ("CompleteMultipartUpload", "ListObjectsV2")),
        "after-call.s3.CompleteMultipartUpload",  # It worked, and its answer is lost.
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_storing_waits_out_an_outage_as_a_download_does(
    event, streamed, location, client, tmp_path, pauses, monkeypatch
):
    monkeypatch.setattr("guanaco_assets.weights.store.s3_storage.PART_BYTES", 1000)
    (manifest, folder), store = (
        weights_in(tmp_path / "weights", content := os.urandom(2000)),
        open_store(location, client),
    )
    store.check()
    client.meta.events.register(event, failing(5))
    with store.writing(KEY, "a", folder) as new_file:
        if streamed:
            (folder / "model.gguf").unlink()
            file = new_file("model.gguf")
            file.begin(len(content))
            file.write(0, content)
            file.finish(print)
        store.put(manifest, folder, "a")
    assert pauses == [0.25, 0.5, 5, 10, 20]
    assert (store.fetch(KEY) / "model.gguf").read_bytes() == content


def test_a_cancel_does_not_wait_for_a_parts_next_try(location, client, tmp_path):
    def refuse(**_):
        refused.set()
        raise OutageError("Wait.", "the weights store", retry_after=200)

    refused, began = threading.Event(), time.monotonic()
    client.meta.events.register("before-call.s3.UploadPart", refuse)
    with open_store(location, client).writing(KEY, "a", tmp_path) as new_file:
        new_file("model.gguf").begin(0)
        assert refused.wait(60)
    assert time.monotonic() - began < 100


def test_a_wrong_secret_is_refused_and_not_shown(location, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    store = open_store(location)
    for call in (store.check, store.entries, lambda: store.manifest(KEY)):
        with pytest.raises(OutageError, match=r"refused access.*AWS_SECRET_ACCESS_KEY") as caught:
            call()
        assert "not-the-secret" not in str(caught.value)


def test_a_bad_bucket_name_is_refused(location):
    with pytest.raises(OutageError, match="GUANACO_WEIGHTS_URI"):
        open_store(location.model_copy(update={"uri": "s3://my bucket/"})).check()


def test_check_finds_a_server_that_overwrites(location, client):
    def forget_the_condition(params, **_):
        params.pop("IfNoneMatch", None)

    client.meta.events.register("provide-client-params.s3.PutObject", forget_the_condition)
    with pytest.raises(RefusedError, match="If-None-Match"):
        open_store(location, client).check()


@pytest.mark.parametrize("with_checksums", [False, True])
def test_a_file_may_be_written_in_any_order(with_checksums, location, large, tmp_path, monkeypatch):
    if with_checksums:  # as for AWS
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    (manifest, folder), store, step = large, open_store(location), 5_000_001
    content = (folder / "model.gguf").read_bytes()
    (folder / "model.gguf").unlink()
    with store.writing(KEY, "a", folder) as new_file:
        file = new_file("model.gguf")
        file.begin(len(content))
        for start in (0, *reversed(range(step, len(content), step))):
            file.write(start, content[start : start + step])
        assert file.finish(print) == manifest.files[0]
        assert files_under(folder) == ["tokenizer.json"]
        store.put(manifest, folder, "a")
    assert (store.fetch(KEY) / "model.gguf").read_bytes() == content


def test_a_fetch_reports_its_progress_and_reads_nothing_twice(location, large, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.progress.SECONDS_BETWEEN_LINES", 0)
    store, lines = open_store(location), []
    store.put(*large, "a")
    store.fetch(KEY, lines.append)
    assert lines == [f"… fetching 50 MB of weights: {share}%" for share in (33, 67, 100, 100, 100)]

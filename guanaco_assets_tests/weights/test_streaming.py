"""Weights that are converted as they are downloaded, and uploaded as they are converted."""

import signal
import threading
import uuid
from contextlib import closing

import boto3
import numpy as np
import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.outages import OutageError
from guanaco_assets.settings import Settings
from guanaco_assets.weights import ranges
from guanaco_assets.weights.patience import Patience
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.source.hub import Hub
from guanaco_assets.weights.store.s3_upload import S3Upload
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import ModelRef, StoreLocation
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.fake_hub import FakeHub, sha256_of
from guanaco_assets_tests.weights.plans import files_under, plan_for
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import write_adapter
from guanaco_assets_tests.weights.tiny_gguf import write_gguf
from guanaco_assets_tests.weights.tiny_models import write_llama

REPO, FILE, TOKEN, RANGE = "org/tiny", "model.safetensors", "hf_secret0123", 20_001


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    """So that a tiny model has many, which end in the middle of numbers."""
    monkeypatch.setattr(ranges, "RANGE_BYTES", RANGE)
    monkeypatch.setattr(ranges, "PIECE_BYTES", 1000)


@pytest.fixture
def model(hub, tmp_path):
    hub.add(REPO, folder := write_llama(tmp_path / "model", intermediate_size=1024), token=TOKEN)
    return folder


@pytest.fixture
def plan(model, hub, tmp_path):
    made = plan_for(REPO, tmp_path, token=TOKEN)
    hub.transfers.clear()
    hub.redirects = 0
    return made


@pytest.fixture
def expected(model, tmp_path):
    return stored_files(plan_for(model, tmp_path / "from-a-folder"))


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def in_s3(minio, tmp_path):
    store = StoreLocation(uri=f"s3://{uuid.uuid4().hex}/", s3_endpoint_url=minio.url, cache_dir=tmp_path / "cache")
    return lambda plan, **changes: plan.model_copy(update={"store": store, **changes})


def stored_files(plan):
    manifest = quantize(plan, print).manifest
    open_store(plan.store).fetch(plan.key)  # It holds the stored bytes to the manifest.
    return manifest.files, manifest.check


@pytest.mark.parametrize("file_format", ["gguf", "safetensors"])
@pytest.mark.parametrize("name", ["mixtral", "gpt2", "gemma3-with-vision", "llama3-separate-head", "qwen3-reward"])
def test_a_stream_gives_the_bytes_that_a_folder_does(name, file_format, hub, tmp_path):
    hub.add(REPO, folder := cases.write_case(name, tmp_path / "model"))
    options = {"file_format": file_format, "reward": name in cases.REWARD_MODELS}
    assert stored_files(plan_for(REPO, tmp_path, **options)) == stored_files(plan_for(folder, tmp_path, **options))
    assert RANGE in [one.length for one in hub.transfers]


def test_a_tied_matrix_that_an_adapter_makes_two_of_is_downloaded_once(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 640)
    hub.add(REPO, base := cases.write_case("llama3", tmp_path / "base"))
    near, far = (write_adapter("lora-trained-tokens", tmp_path / one, of) for one, of in (("a", base), ("b", REPO)))
    plan = plan_for(far, tmp_path)
    hub.transfers.clear()
    assert stored_files(plan) == stored_files(plan_for(near, tmp_path))
    assert sum(one.length for one in hub.transfers if one.name == FILE) < (base / FILE).stat().st_size + 5000


def test_a_fused_matrix_is_split_as_it_streams_whatever_the_blocks(hub, tmp_path, monkeypatch):
    hub.add(REPO, base := cases.write_case("granite4", tmp_path / "base"))
    near, far = (write_adapter("lora-fused", tmp_path / one, of) for one, of in (("a", base), ("b", REPO)))
    in_one_block, _ = stored_files(plan_for(near, tmp_path))
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 7 * 64)  # 7 rows divide neither half.
    assert stored_files(plan_for(far, tmp_path))[0] == in_one_block


def test_ranges_come_over_several_connections_and_spare_the_hub(plan, expected, hub):
    def release():
        eventually(lambda: sum(one.length == RANGE for one in hub.transfers) == ranges.CONNECTIONS, "all to be open")
        hub.stalled.clear()

    hub.stalled.add(FILE)
    threading.Thread(target=release, daemon=True).start()
    assert stored_files(plan) == expected
    assert len(hub.transfers) > 80
    assert hub.redirects == 1
    assert hub.authorizations == {"hub": {f"Bearer {TOKEN}"}, "files": {None}}


def test_a_renamed_repo_costs_one_more_call(plan, expected, hub, tmp_path):
    hub.renamed["org/Former"], calls = REPO, []
    for name in (REPO, "org/Former"):
        hub.calls = 0
        plan = plan_for(name, tmp_path / name, token=TOKEN)
        at_intake = hub.calls
        assert stored_files(plan) == expected
        calls.append((at_intake, hub.calls - at_intake))
    assert calls == [(5, 3), (6, 4)]

    [pinned] = plan.facts.sources(plan.ref)
    hub.calls = 0
    with closing(Hub(plan.ref, TOKEN, pinned)) as only_weights:
        for start in range(5):
            assert list(only_weights.request(FILE, start, start + 1))
    assert hub.calls == 2


@pytest.mark.parametrize(
    ("headers", "waits"),
    [({"RateLimit": '"resolvers";r=0;t=300'}, [301]), ({}, [101, 101, 101])],
    ids=["hub", "mirror"],
)
def test_a_whole_window_of_the_rate_limit_is_waited_out(headers, waits, plan, expected, hub, monkeypatch):
    def request(self, name, start, stop):
        if start == 70 * RANGE and sum(pauses) <= 300:
            with monkeypatch.context() as patched, FakeHub() as limited:
                limited.status, limited.headers = 429, headers
                patched.setenv("HF_ENDPOINT", limited.url)
                Hub(plan.ref, None)
        return sound(self, name, start, stop)

    sound, pauses, lines = Hub.request, [], []
    monkeypatch.setattr(Hub, "request", request)
    monkeypatch.setattr(Patience, "_sleep", lambda _, seconds: pauses.append(seconds))
    assert quantize(plan, lines.append).manifest.files == expected[0]
    assert pauses == waits
    assert sum(f"Waiting {waits[0]} s for the hub" in line for line in lines) == 1
    assert sum(one.length for one in hub.transfers) < 1.1 * plan.facts.download_bytes


def test_a_cancel_does_not_wait_for_the_window_to_end(plan, monkeypatch):
    def report(line):
        if "Waiting 291 s" in line:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threads = set(threading.enumerate())
    fail_from(monkeypatch, 70 * RANGE, [OutageError("Wait.", "the hub", retry_after=290, rate_limited=True)])
    with pytest.raises(KeyboardInterrupt):
        quantize(plan, report)
    eventually(lambda: not any("_gather" in one.name for one in set(threading.enumerate()) - threads), "its end", 20)


@pytest.mark.parametrize("fault", ["ten broken connections", "an expired address", "no ranges"])
def test_the_bytes_are_the_same_after(fault, plan, expected, hub):
    hub.resets[FILE] = 10 * (fault == "ten broken connections")
    hub.expired = int(fault == "an expired address")
    hub.ignores_ranges = fault == "no ranges"
    assert stored_files(plan) == expected
    assert (hub.resets[FILE], hub.expired) == (0, 0)
    assert not hub.ignores_ranges or len(hub.transfers) < 10


def test_damage_on_the_way_is_not_blamed_on_the_model(plan, expected, hub):
    hub.corrupt.add(FILE)
    with pytest.raises(TransientError, match=f"{FILE} of {REPO} arrived damaged"):
        quantize(plan, print)
    assert (list(plan.download_dir.glob(f"{FILE}*")), open_store(plan.store).entries()) == ([], [])
    hub.corrupt.clear()
    assert stored_files(plan) == expected


def test_a_header_that_is_not_the_hashed_files_is_found(plan, monkeypatch):
    def request(self, name, start, stop):
        for piece in sound(self, name, start, stop):
            yield piece.replace(b'"pt"', b'"tf"') if start == 8 else piece

    sound = Hub.request
    monkeypatch.setattr(Hub, "request", request)
    with pytest.raises(TransientError, match="arrived damaged"):
        quantize(plan, print)


def fail_from(monkeypatch, position, errors):
    """Each of the errors answers one request for the range that begins there."""

    def request(self, name, start, stop):
        if start == position and errors:
            raise errors.pop()
        return sound(self, name, start, stop)

    sound = Hub.request
    monkeypatch.setattr(Hub, "request", request)


def test_with_a_folder_store_the_next_try_goes_on_from_where_one_failed(plan, expected, hub, monkeypatch):
    fail_from(monkeypatch, 70 * RANGE, [OutageError("Wait.", "the hub", retry_after=301)])
    with pytest.raises(OutageError, match="Wait"):
        quantize(plan, print)
    hub.transfers.clear()
    assert stored_files(plan) == expected
    assert min(one.start for one in hub.transfers if one.length == RANGE) == 70 * RANGE


def test_the_fidelity_check_reads_what_was_downloaded(model, hub, tmp_path):
    fidelity = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=32, fidelity_q8_min_agreement=0.5), "q8")
    plan = plan_for(REPO, tmp_path, token=TOKEN, fidelity=fidelity)
    assert 0 < quantize(plan, print).check.kl_divergence < 0.05
    assert sum(one.length for one in hub.transfers) < 1.1 * plan.facts.download_bytes


@pytest.mark.services
@pytest.mark.parametrize("file_format", ["gguf", "safetensors"])
def test_a_model_passes_through_to_s3_without_lying_on_disk(file_format, in_s3, hub, tmp_path, monkeypatch):
    def send(self, number):
        seen.append(len(hub.transfers))
        sound(self, number)

    monkeypatch.setattr(ranges, "RANGE_BYTES", 2**20)
    monkeypatch.setattr(ranges, "PIECE_BYTES", 2**18)
    monkeypatch.setattr("guanaco_assets.weights.store.s3_upload.PART_BYTES", 5 * 2**20)
    sound, seen = S3Upload._send, []
    monkeypatch.setattr(S3Upload, "_send", send)
    hub.add(REPO, folder := write_llama(tmp_path / "model", intermediate_size=20_000, num_hidden_layers=4, shards=2))
    options = {"profile": "f16", "file_format": file_format}
    plan = in_s3(plan_for(REPO, tmp_path / "work", **options))
    assert stored_files(plan) == stored_files(plan_for(folder, tmp_path / "local", **options))
    assert len(seen) == 6
    assert [name for name in files_under(tmp_path / "work") if name.endswith((".safetensors", ".partial"))] == []

    hub.add("org/single", write_llama(tmp_path / "single", intermediate_size=20_000, num_hidden_layers=4))
    seen.clear()
    stored_files(in_s3(plan_for("org/single", tmp_path / "work", **options), download_dir=tmp_path / "other"))
    assert seen[0] < len(hub.transfers) - 10, "the first part leaves while the download goes on"


def test_a_short_outage_is_waited_out(plan, expected, pauses, monkeypatch):
    away = [OutageError("Away.", "the hub") for _ in range(3)]
    fail_from(monkeypatch, 70 * RANGE, [OutageError("Wait.", "the hub", retry_after=42), *away])
    assert stored_files(plan) == expected
    assert pauses == [0.25, 0.5, 5, 42]


@pytest.mark.services
@pytest.mark.parametrize("fault", ["damage", "a failed check", "a long outage"])
def test_a_stream_that_fails_leaves_nothing_in_s3(fault, in_s3, minio, hub, tmp_path, monkeypatch):
    value = np.nan if fault == "a failed check" else 1
    hub.add(REPO, write_llama(tmp_path / "model", edit=lambda tensors: tensors["model.norm.weight"].put(0, value)))
    plan = in_s3(plan_for(REPO, tmp_path))
    hub.corrupt |= {FILE} if fault == "damage" else set()
    fail_from(monkeypatch, 9 * RANGE, [OutageError("Wait.", "the hub", retry_after=301)] * (fault == "a long outage"))
    if fault == "a failed check":
        assert quantize(plan, print).manifest is None
    else:
        with pytest.raises(TransientError, match=r"damaged|Wait"):
            quantize(plan, print)
    client, bucket = boto3.Session().client("s3", endpoint_url=minio.url), plan.store.uri.split("/")[2]
    assert not client.list_multipart_uploads(Bucket=bucket, Prefix=f"{plan.key}/by-first/model.gguf").get("Uploads")
    assert (open_store(plan.store).entries(), files_under(plan.scratch_dir)) == ([], [])


@pytest.mark.services
def test_a_kept_copy_is_streamed_into_s3_and_out_again(plan, expected, in_s3, hub):
    [pinned] = plan.facts.sources(plan.ref)
    stored_files(in_s3(plan, keep=pinned, key=pinned.kept_key))
    hub.repos.clear()
    assert stored_files(in_s3(plan)) == expected
    assert not list(plan.download_dir.glob(f"{FILE}*"))


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.services)])
def test_a_split_gguf_in_a_subfolder_arrives_whole_through_a_reset(store, request, hub, pauses, tmp_path):
    write_gguf(tmp_path / "repo/big F32/m (1).gguf", split_max_tensors=8)
    parts = sorted((tmp_path / "repo/big F32").iterdir())
    hub.add(REPO, tmp_path / "repo", token=TOKEN)
    plan = plan_for(ModelRef(repo=REPO, choice="f32"), tmp_path, token=TOKEN)
    hub.resets[broken := f"big F32/{parts[0].name}"] = 1
    files, _ = stored_files(request.getfixturevalue("in_s3")(plan) if store == "s3" else plan)
    assert [file.sha256 for file in files if file.name.endswith(".gguf")] == [sha256_of(part) for part in parts]
    assert (hub.resets[broken], hub.authorizations["files"]) == (0, {None})

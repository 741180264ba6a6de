"""What every store must do. `storage` is the store's own back door, to stage faults and look inside."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.weights.store.weights_store import DamagedWeightsError, StoredEntry, open_store
from guanaco_assets.weights.values import StoreLocation
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.stored import KEY, weights_in

FIRST_FORMAT = """{
  "format_version": 1, "key": "org-tiny-q8-0123456789abcdef", "repo": "org/tiny", "subfolder": null,
  "commit": "aaaa", "profile": "q8", "file_format": "gguf", "writer": "lease-7",
  "files": [{"name": "tokenizer.json", "size": 2,
             "sha256": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"}],
  "check": {"passed": true, "reason": null, "tensors": 1, "worst_tensor": "w", "worst_error": 0.01,
            "error_limit": 0.05}
}"""


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.services)])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(StoreLocation(uri=str(tmp_path / "store"), cache_dir=tmp_path / "cache"))
    uri, url = f"s3://{uuid.uuid4().hex}/some/prefix", request.getfixturevalue("minio").url
    return open_store(StoreLocation(uri=uri, s3_endpoint_url=url, cache_dir=tmp_path / "cache"))


@pytest.fixture
def storage(store):
    return store._storage


@pytest.fixture
def weights(tmp_path):
    return weights_in(tmp_path / "weights")


def before_next(storage, method, action):
    """Stands for a pause just before that call, during which another process acts."""

    def paused(*arguments):
        delattr(storage, method)
        action()
        return getattr(storage, method)(*arguments)

    setattr(storage, method, paused)


def test_an_empty_store(store):
    store.discard(KEY, "a")
    store.delete(KEY)
    assert (store.manifest(KEY), store.entries()) == (None, [])
    with pytest.raises(DamagedWeightsError, match="There are no weights"):
        store.fetch(KEY)


def test_what_is_put_comes_back(store, storage, weights):
    manifest = store.put(*weights, "../run 1:2")
    assert store.manifest(KEY) == manifest == weights[0].model_copy(update={"writer": "../run 1:2"})
    assert (store.fetch(KEY) / "model.gguf").read_bytes() == b"weights"
    size = manifest.size_bytes + len(storage.read(f"{KEY}/manifest.json"))
    assert store.entries() == [StoredEntry(key=KEY, size_bytes=size, complete=True)]
    assert store.uri(KEY).rstrip("/").endswith(f"/{KEY}")


def test_the_first_stored_format_still_opens(store, storage):
    storage.create(f"{KEY}/by-lease-7/tokenizer.json", b"{}", f"{KEY}/by-lease-7/")
    storage.create(f"{KEY}/manifest.json", FIRST_FORMAT.encode(), f"{KEY}/")
    assert (store.fetch(KEY) / "tokenizer.json").read_text() == "{}"


def test_a_later_format_asks_for_an_upgrade(store, storage):
    later = json.loads(FIRST_FORMAT) | {"format_version": 99, "novelty": 1}
    storage.create(f"{KEY}/manifest.json", json.dumps(later).encode(), f"{KEY}/")
    with pytest.raises(RefusedError, match="Upgrade"):
        store.manifest(KEY)


def test_simultaneous_writers_agree_and_the_losers_clear_up(store, storage, tmp_path):
    def put(writer):
        return store.put(*weights_in(tmp_path / writer, writer.encode()), writer)

    with ThreadPoolExecutor(6) as pool:
        [winner] = set(pool.map(put, "abcdef"))
    assert (store.fetch(KEY) / "model.gguf").read_text() == winner.writer
    assert {name.split("/")[0] for name in storage.sizes(f"{KEY}/")} == {
        "manifest.json",
        f"by-{winner.writer}",
    }


def test_a_paused_writer_overwrites_nothing(store, storage, weights, tmp_path):
    before_next(storage, "create", lambda: store.put(*weights_in(tmp_path / "b", b"successor"), "b"))
    assert store.put(*weights, "a").writer == "b"
    assert (store.fetch(KEY) / "model.gguf").read_bytes() == b"successor"
    assert storage.sizes(f"{KEY}/by-a/") == {}


def test_a_paused_writer_whose_files_were_reaped_leaves_no_manifest(store, storage, weights):
    before_next(storage, "create", lambda: store.discard(KEY, "a"))
    with pytest.raises(TransientError, match="Files were removed"):
        store.put(*weights, "a")
    assert store.entries() == []


def test_a_writer_that_finishes_under_the_reaper_leaves_no_manifest(store, storage, weights):
    before_next(storage, "remove_all", lambda: store.put(*weights, "a"))
    store.discard(KEY, "a")
    assert store.entries() == []


def test_an_interrupted_writer_leaves_nothing(store, storage, weights):
    def interrupt():
        raise KeyboardInterrupt

    before_next(storage, "create", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.put(*weights, "a")
    assert store.entries() == []


def test_discard_takes_only_that_writers_unreferenced_files(store, storage, weights):
    storage.upload(weights[1] / "model.gguf", f"{KEY}/by-v1/model.gguf")
    assert store.entries() == [StoredEntry(key=KEY, size_bytes=7, complete=False)]
    store.put(*weights, "v10")
    for writer in ("v1", "v1", "v10"):
        store.discard(KEY, writer)
    assert storage.sizes(f"{KEY}/by-v1/") == {}
    assert store.fetch(KEY).is_dir()


def test_delete_takes_one_key_and_its_local_copy(store, weights, tmp_path):
    store.put(*weights, "a")
    store.put(*weights_in(tmp_path / "longer", key=f"{KEY}0"), "a")
    folder = store.fetch(KEY)
    store.delete(KEY)
    assert store.manifest(KEY) is None
    assert not folder.exists()
    assert store.fetch(f"{KEY}0").is_dir()


def test_a_delete_that_dies_leaves_no_manifest(store, storage, weights):
    store.put(*weights, "a")
    before_next(storage, "remove_all", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.delete(KEY)
    assert [entry.complete for entry in store.entries()] == [False]


@pytest.mark.parametrize("key", ["", "..", "a/b"])
def test_a_key_is_one_path_segment(key, store):
    with pytest.raises(RefusedError, match="not a weights key"):
        store.delete(key)


def test_other_peoples_files_are_not_offered_for_pruning(store, storage):
    storage.create("photos/manifest.json", b"{}", "photos/")
    assert store.entries() == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("by-a/model.gguf", b"weighty", "model.gguf does not match its SHA-256"),
        ("by-a/model.gguf", b"wei", "model.gguf has 3 bytes, not 7"),
        ("by-a/tokenizer.json", None, "tokenizer.json is missing"),
        ("manifest.json", b"{", "the manifest cannot be read"),
        ("manifest.json", FIRST_FORMAT.replace("tokenizer", "../x").encode(), "the manifest cannot be read"),
    ],
    ids=["changed", "short", "missing", "torn manifest", "escaping name"],
)
def test_damage_is_found_and_can_be_mended(name, content, message, store, storage, weights):
    store.put(*weights, "a")
    storage.remove(f"{KEY}/{name}")
    if content:
        storage.create(f"{KEY}/{name}", content, f"{KEY}/")
    with pytest.raises(DamagedWeightsError, match=message):
        store.fetch(KEY)
    store.discard(KEY, "a")
    assert storage.sizes(f"{KEY}/by-a/")
    store.delete(KEY)
    store.put(*weights, "b")
    assert (store.fetch(KEY) / "model.gguf").read_bytes() == b"weights"


def test_check_leaves_no_trace(store, storage):
    store.check()
    assert storage.sizes("") == {}


def test_weights_go_with_the_last_home_that_gives_them_up(store, weights):
    store.put(*weights, "a")
    assert not store.give_up(KEY, "first")
    for home in ("first", "second", "second"):
        store.mark(KEY, home, f"where {home} is")
    assert (store.marks(), store.whereabouts(KEY, "first")) == ({KEY: {"first", "second"}}, "where first is")
    assert not store.give_up(KEY, "first")
    assert store.fetch(KEY)
    assert store.give_up(KEY, "second")
    assert (store.entries(), store.marks()) == ([], {})


def test_a_home_that_finds_weights_just_before_they_go_keeps_them(store, storage, weights):
    store.put(*weights, "a")
    store.mark(KEY, "first", "")
    before_next(storage, "remove", lambda: store.mark(KEY, "second", ""))
    assert not store.give_up(KEY, "first")
    assert (store.fetch(KEY).is_dir(), store.users(KEY)) == (True, {"second"})


def test_weights_that_a_home_writes_while_the_old_ones_go_stay(store, storage, weights, tmp_path):
    store.put(*weights, "a")
    store.mark(KEY, "first", "")
    before_next(storage, "remove_all", lambda: store.put(*weights_in(tmp_path / "anew"), "b"))
    assert store.give_up(KEY, "first")
    assert (store.fetch(KEY).is_dir(), store.writers(KEY)) == (True, {"b"})

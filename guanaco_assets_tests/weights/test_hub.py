import shutil
import traceback

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.outages import OutageError
from guanaco_assets.weights.patience import TRIES
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.values import ModelRef
from guanaco_assets_tests.weights.fake_hub import SIGNATURE, FakeHub
from guanaco_assets_tests.weights.plans import converted, facts_of, files_under, plan_for
from guanaco_assets_tests.weights.tiny_models import write_llama

REPO, TOKEN = "org/tiny", "hf_secret0123"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


@pytest.fixture
def sharded(tmp_path):
    return write_llama(tmp_path / "sharded", shards=2, intermediate_size=2048)


def assert_no_secrets(error):
    text = "".join(traceback.format_exception(error))
    assert TOKEN not in text
    assert SIGNATURE not in text


def test_intake_reads_only_the_headers_of_weights(hub, sharded):
    commit = hub.add(REPO, sharded)
    assert facts_of(REPO) == facts_of(sharded).model_copy(
        update={"commit": commit, "is_public": True, "source_hashes": {}}
    )
    assert 0 < sum(transfer.length for transfer in hub.transfers if transfer.name in (FIRST, SECOND)) < 5000


def test_a_mirror_that_ignores_ranges_works(hub, sharded, tmp_path):
    hub.add(REPO, sharded)
    hub.ignores_ranges, hub.resets[SECOND] = True, 1
    assert converted(REPO, tmp_path).read_bytes() == converted(sharded, tmp_path).read_bytes()


def test_only_what_is_needed_is_downloaded(hub, tmp_path):
    folder = write_llama(tmp_path / "repo" / "best")
    for extra in ("pytorch_model.bin", "consolidated.safetensors", "modeling.py"):
        (folder / extra).write_text("not needed")
    hub.add(REPO, folder.parent)
    with pytest.raises(RefusedError, match="such as best: add it to the path, or set subfolder"):
        facts_of(REPO)
    converted(ModelRef(repo=REPO, subfolder="best/"), tmp_path)
    needed = ["config.json", "model.safetensors", "tokenizer.json"]
    assert sorted({transfer.name for transfer in hub.transfers}) == [f"best/{name}" for name in needed]
    assert not (tmp_path / "hf-cache").exists()


@pytest.mark.parametrize("cached_as", ["models--org--tiny", "models--org--former-name"])
def test_the_users_cache_is_read_and_left_alone(cached_as, hub, llama, tmp_path):
    snapshot = tmp_path / "hf-cache" / cached_as / "snapshots" / hub.add(REPO, llama)
    snapshot.mkdir(parents=True)
    shutil.copy(llama / "model.safetensors", snapshot)
    before = files_under(tmp_path / "hf-cache")
    converted(REPO, tmp_path)
    assert files_under(tmp_path / "downloads") == ["config.json", "tokenizer.json"]
    assert files_under(tmp_path / "hf-cache") == before


@pytest.mark.parametrize(
    ("ref", "token", "message"),
    [
        (ModelRef(repo="org/absent"), None, "org/absent was not found"),
        (ModelRef(repo="org/private"), None, "give an hf_token"),
        (ModelRef(repo="org/private"), TOKEN + "4", "check that hf_token"),
        (ModelRef(repo="org/gated"), TOKEN + "4", "is gated. Accept its terms"),
        (ModelRef(repo="org/private", revision="v2"), TOKEN, "no revision 'v2'"),
        (ModelRef(repo="org/private"), TOKEN + "\n", "Copy it again"),
        (ModelRef(repo="org/../private"), None, "not a model id"),
    ],
)
def test_refusals(ref, token, message, hub, llama):
    hub.add("org/private", llama, token=TOKEN)
    hub.add("org/gated", llama, token=TOKEN, gated=True)
    with pytest.raises(RefusedError, match=message) as caught:
        facts_of(ref, token)
    assert_no_secrets(caught.value)


def test_the_token_goes_to_the_hub_alone(hub, llama, tmp_path):
    hub.add(REPO, llama, token=TOKEN, gated=True)
    plan = plan_for(REPO, tmp_path, token=TOKEN)
    assert TOKEN not in repr(plan) + quantize(plan, print).manifest.model_dump_json()
    assert hub.authorizations == {"hub": {f"Bearer {TOKEN}"}, "files": {None}}


def test_the_operators_logins_are_not_borrowed(hub, llama, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login operator password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.add(REPO, llama)
    converted(REPO, tmp_path)
    assert hub.authorizations == {"hub": {None}, "files": {None}}


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("status", 503, "HTTP 503"),
        ("status", 429, "HTTP 429"),
        ("status", 200, "did not answer as a model hub"),
        ("silent", True, "no answer for 0.2 s"),
    ],
)
def test_a_sick_hub_is_a_passing_fault(fault, value, message, hub, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.source.hub.TIMEOUT_SECONDS", 0.2)
    setattr(hub, fault, value)
    with pytest.raises(OutageError, match=message):
        facts_of(REPO)


def test_a_402_is_a_refusal_in_the_hubs_words(hub):
    hub.status, hub.headers = 402, {"X-Error-Message": "Private storage limit reached."}
    with pytest.raises(RefusedError, match=r"HTTP 402\): Private storage limit reached\. Check"):
        facts_of(REPO)


def test_a_download_is_not_tried_again_while_the_hub_asks_for_a_pause(hub, sharded, tmp_path):
    hub.add(REPO, sharded)
    plan = plan_for(REPO, tmp_path)
    hub.status, hub.headers, hub.requests = 429, {"RateLimit": '"resolvers";r=0;t=290'}, 0
    with pytest.raises(OutageError, match="pause of 290 s") as caught:
        quantize(plan, print)
    assert (caught.value.retry_after, hub.requests) == (290, 1)


def test_a_download_that_makes_progress_gets_its_tries_back(hub, sharded, tmp_path, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.ranges.PIECE_BYTES", 1024)
    hub.add(REPO, sharded)
    hub.resets[SECOND] = TRIES + 1
    assert quantize(plan_for(REPO, tmp_path), print).check.passed
    assert hub.resets[SECOND] == 0


def test_a_stopped_hub_is_a_passing_fault(monkeypatch):
    with FakeHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with pytest.raises(OutageError, match="connection failed"):
        facts_of(REPO)


def test_a_reset_download_keeps_finished_files_and_resumes(hub, sharded, tmp_path):
    hub.add(REPO, sharded, token=TOKEN)
    plan = plan_for(REPO, tmp_path, token=TOKEN)
    hub.resets[SECOND] = 100
    with pytest.raises(TransientError, match=f"{SECOND}.*the connection broke") as caught:
        quantize(plan, print)
    assert_no_secrets(caught.value)
    assert not (tmp_path / "store").exists()

    hub.transfers.clear()
    hub.resets.clear()
    assert quantize(plan, print).check.passed
    [transfer] = hub.transfers
    assert transfer.name == SECOND
    assert transfer.start > 0


def test_a_corrupt_download_is_not_kept(hub, sharded, tmp_path):
    hub.add(REPO, sharded)
    hub.corrupt.add(FIRST)
    with pytest.raises(TransientError, match="arrived damaged"):
        quantize(plan_for(REPO, tmp_path), print)
    assert not list((tmp_path / "downloads").glob(f"{FIRST}*"))

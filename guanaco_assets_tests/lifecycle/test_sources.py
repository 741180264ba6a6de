"""Adapters, sources in S3, and the copies of sources that the store keeps."""

import shutil
import time
import uuid

import boto3
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.prune import prune
from guanaco_assets.lifecycle.evaluations.judge_model import is_a_judges
from guanaco_assets.lifecycle.installation import store_of
from guanaco_assets.lifecycle.leases import teardown
from guanaco_assets.lifecycle.stages.quantize import confirm_source, store_weights
from guanaco_assets.submission.sources import hub_request, read_source
from guanaco_assets.weights.quantize import quantize
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.services.minio import Minio
from guanaco_assets_tests.weights.plans import converted, facts_of, files_under, plan_for
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import write_adapter
from guanaco_assets_tests.weights.tiny_gguf import TEMPLATE, write_gguf
from guanaco_assets_tests.weights.tiny_models import write_llama


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def copy_to_s3(minio):
    """Gives a function that uploads a folder under a prefix, and returns its address."""
    client, bucket = boto3.Session().client("s3", endpoint_url=minio.url), uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)

    def upload(folder, prefix):
        for name in files_under(folder):
            client.upload_file(str(folder / name), bucket, f"{prefix}/{name}")
        return f"s3://{bucket}/{prefix}"

    return upload


@pytest.fixture
def stored(new_attempt):
    """Gives a function that stores a submission's weights, and returns the folder that holds them."""

    def store(site, submission_id):
        attempt = new_attempt(site.installation)
        confirm_source(attempt, submission_id)
        key = store_weights(attempt, submission_id).manifest.key
        attempt.holder.close()
        return site.installation.store.fetch(key)

    return store


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.services)])
@pytest.mark.slow
def test_kept_copies_outlast_an_adapter_and_its_base(store, request, hub, stored, new_attempt, tmp_path):
    base, settings = cases.write_case("llama3", tmp_path / "base"), {"keep_source": True}
    if store == "s3":
        settings |= {
            "weights_uri": f"s3://{uuid.uuid4().hex}/",
            "s3_endpoint_url": request.getfixturevalue("minio").url,
        }
    hub.add("org/base", base)
    hub.add("org/lora", write_adapter("lora-rs", tmp_path / "adapter", "org/base"))
    expected = converted("org/lora", tmp_path / "direct", "f16").read_bytes()
    with Site(tmp_path, **settings) as site:
        first, installation = site.submit("org/lora"), site.installation
        stored(site, first)
        weights = site.record(first)["weights"]
        assert weights.keys() == {"model", "source", "base_source"}
        copy = installation.store.fetch(weights["base_source"]["key"])
        assert all((copy / name).read_bytes() == (base / name).read_bytes() for name in files_under(base))

        hub.repos.clear()
        second = site.json("resubmit", first, "--profile", "f16")["submission_id"]
        assert "the store's copy of it" in site.log(second)
        assert (stored(site, second) / "model.gguf").read_bytes() == expected
        assert "was not found" in site.command("submit", "org/lora", status=1).stderr

        tomorrow = time.time() + 86400
        teardown.tear_down(new_attempt(installation), first, "asked")
        assert [one.key for one in prune(installation, retired_before=tomorrow, delete=True)] == [
            weights["model"]["key"]
        ]
        teardown.tear_down(new_attempt(installation), second, "asked")
        assert len(prune(installation, retired_before=tomorrow, delete=True)) == 3
        assert "was not found" in site.command("resubmit", second, status=1).stderr


def test_the_copy_of_a_folder_does_not_change_with_the_folder(stored, tmp_path):
    folder = write_llama(tmp_path / "model")
    with Site(tmp_path, keep_source=True) as site:
        first = site.submit(folder)
        weights = (stored(site, first) / "model.gguf").read_bytes()
        site.installation.store.delete(site.record(first)["weights"]["model"]["key"])
        (folder / "model.safetensors").write_bytes(b"overwritten")
        shutil.rmtree(folder)
        assert (stored(site, site.json("resubmit", first)["submission_id"]) / "model.gguf").read_bytes() == weights


@pytest.mark.parametrize("gone", ["repo", "file"])
def test_the_stored_weights_of_a_gguf_are_its_kept_copy(gone, hub, stored, tmp_path):
    write_gguf(tmp_path / "repo/F32/m (1).gguf", {"tokenizer.chat_template": None}, split_max_tensors=8)
    (tmp_path / "repo/chat_template.jinja").write_text(TEMPLATE)
    (tmp_path / "repo/generation_config.json").write_text('{"temperature": 0.5}')
    hub.add("org/ready", tmp_path / "repo")
    with Site(tmp_path, keep_source=True) as site:
        first = site.submit("org/ready:F32" if gone == "repo" else f"{tmp_path / 'repo'}:F32")
        weights = stored(site, first)
        hub.repos.clear()
        shutil.rmtree(tmp_path / "repo/F32")
        second = site.json("resubmit", first)["submission_id"]
        assert "the store's copy of it" in site.log(second)
        assert (stored(site, second), len(site.installation.store.entries())) == (weights, 1)


@pytest.mark.parametrize("judge", ["org/all:q8_0", "org/all:m-Q8_0.gguf", "{}:Q8_0", "{}/m-Q8_0.gguf"])
def test_only_the_judges_own_gguf_is_spared(judge, hub, tmp_path):
    folder, spared = tmp_path / "all", []
    for tag in ("Q8_0", "Q4_0"):
        write_gguf(folder / f"m-{tag}.gguf")
    hub.add("org/all", folder)
    with Site(tmp_path, battle_judge=judge.format(folder)) as site:
        for source in (f"{place}:{tag}" for place in ("org/all", folder) for tag in ("Q8_0", "Q4_0")):
            plan = plan_for(read_source(source).model, tmp_path)
            quantize(plan.model_copy(update={"store": store_of(site.installation.settings)}), print)
            spared += [source] * is_a_judges(site.installation, plan.key)
    assert spared == [f"{'org/all' if judge.startswith('org') else folder}:Q8_0"]


@pytest.mark.parametrize("field", ["model_repo", "base_repo", "reward_repo"])
def test_a_developer_cannot_name_s3(field):
    with pytest.raises(RefusedError, match=f"{field}: is in S3, which only the operator may name"):
        hub_request({"model_repo": "org/name", field: "s3://runs/checkpoint-500"})


@pytest.mark.services
def test_a_checkpoint_in_s3_converts_as_its_folder_does(minio, copy_to_s3, stored, tmp_path):
    folder = write_llama(tmp_path / "model", shards=2)
    address = copy_to_s3(folder, "run/checkpoint-500")
    copy_to_s3(write_llama(tmp_path / "later", num_hidden_layers=1), "run/checkpoint-5000")
    with Site(tmp_path, s3_endpoint_url=minio.url) as site:
        submission_id = site.submit(f"{address}/")
        assert submission_id == "s3-checkpoint-500_v1"
        assert (stored(site, submission_id) / "model.gguf").read_bytes() == converted(folder, tmp_path).read_bytes()
        assert site.json("check", address)["model_num_parameters"] == facts_of(folder).num_parameters
        for wrong, message in (
            (address.rpartition("/")[0], "holds checkpoint-500, checkpoint-5000."),
            (f"{address}1", "There is nothing under"),
            ("s3://absent/run", "was not found (NoSuchBucket)"),
        ):
            assert message in site.command("check", wrong, status=1).stderr
        denied = site.command("check", address, status=1, env={"AWS_SECRET_ACCESS_KEY": "wrong"})
        assert "may not be read" in denied.stderr


@pytest.mark.services
def test_a_checkpoint_that_is_overwritten_in_s3_is_refused(minio, copy_to_s3, new_attempt, tmp_path):
    address = copy_to_s3(write_llama(tmp_path / "model"), "latest")
    with Site(tmp_path, s3_endpoint_url=minio.url) as site:
        submission_id = site.submit(address)
        copy_to_s3(write_llama(tmp_path / "newer", edit=lambda found: found["model.norm.weight"].put(0, 2)), "latest")
        with pytest.raises(RefusedError, match="has changed since it was checked"):
            store_weights(new_attempt(site.installation), submission_id)

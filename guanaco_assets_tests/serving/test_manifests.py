"""What would be sent to a cluster, as `guanaco render` shows it. No cluster is called."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.admin.render import render
from guanaco_assets.lifecycle.installation import Installation
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.serving.cluster import manifests
from guanaco_assets.serving.cluster.diagnosis import hardware_of
from guanaco_assets.serving.cluster.manifests import object_name
from guanaco_assets.settings import Settings, load_settings
from guanaco_assets.settings.serving import HardwareProfile
from guanaco_assets.submission.sources import read_source
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.samples import FACTS, add_submission
from guanaco_assets_tests.serving.workers import AWKWARD, TOKEN

CLUSTER = {"serving": "kubernetes", "image": "guanaco:1", "weights_uri": "s3://bucket/", "kubeconfig": "/nowhere"}
H100 = {
    "image": "with-cuda",
    "cpus": 8,
    "gpus": 2,
    "gpu_type": "H100",
    "node_selector": {"pool": "a"},
    "tolerations": [{"key": "gpu"}],
}


@pytest.fixture
def rendered(tmp_path):
    def by_kind(profile=H100, **changes):
        with Site(tmp_path, **{**CLUSTER, "hardware_profiles": {"h100": profile}, **changes}) as site:
            model = add_submission(site.installation.registry)
            return {one["kind"]: one for one in render(site.installation, model.id, "h100")}

    return by_kind


def pod_of(manifest):
    return manifest["spec"]["template"]["spec"]


def test_render_prints_what_kubectl_can_read_with_no_token_and_a_users_text_as_it_was(tmp_path):
    with Site(tmp_path, **CLUSTER) as site:
        params = {"stopping_words": [AWKWARD]}
        model = add_submission(site.installation.registry, hf_token=TOKEN, generation_params=params)
        printed = site.command("render", model.id).stdout
    objects = list(yaml.safe_load_all(printed))
    assert [one["kind"] for one in objects] == ["Job", "Secret", "Deployment", "Secret", "Service"]
    assert TOKEN not in printed
    assert json.loads(objects[3]["stringData"]["predict"])["predictor"]["params"]["stopping_words"] == [AWKWARD]


def test_both_backends_have_one_pod_spec(rendered):
    plain, predictor = (
        pod_of(rendered()["Deployment"]),
        rendered(serving="kserve")["InferenceService"]["spec"]["predictor"],
    )
    assert predictor["containers"][0]["name"] == "kserve-container"
    predictor["containers"][0]["name"] = "worker"
    plain["volumes"].pop()  # The Secret is named after the submission.
    predictor["volumes"].pop()
    assert plain.items() <= predictor.items()


def test_a_profile_gives_the_endpoint_its_gpus_and_the_job_none(rendered):
    made = rendered(worker_secret="s3-keys", engine_threads=None)
    pod = pod_of(made["Deployment"])
    [main], [fetch], [job] = pod["containers"], pod["initContainers"], pod_of(made["Job"])["containers"]
    assert (main["resources"]["limits"]["nvidia.com/gpu"], main["resources"]["limits"]["cpu"]) == ("2", "8000m")
    assert pod["nodeSelector"] == {"nvidia.com/gpu.product": "H100", "pool": "a"}
    assert pod["tolerations"] == H100["tolerations"]
    assert json.loads(made["Secret"]["stringData"]["predict"])["predictor"]["threads"] == 8
    assert "gpu" not in json.dumps([fetch, job])
    assert ["envFrom" in one for one in (job, fetch, main)] == [True, True, False]


def test_no_secret_setting_reaches_a_pod_even_from_the_workers_secret(rendered, monkeypatch):
    for name in ("GUANACO_KEY", "GUANACO_GUARD_API_KEY", "GUANACO_GUARD_HF_TOKEN"):
        monkeypatch.setenv(name, "hush")
    made = rendered(worker_secret="everything", key="hush", guard_api_key="hush", guard_hf_token="hush")
    assert "hush" not in json.dumps(made)
    for container in (*pod_of(made["Job"])["containers"], *pod_of(made["Deployment"])["initContainers"]):
        assert {"name": "GUANACO_DATABASE_URL", "value": ""} in container["env"]


def test_vllm_gets_the_gpus_in_a_container_of_its_own(rendered, monkeypatch):
    monkeypatch.setitem(FACTS, "gpu_splits", [1, 2, 4])
    made = rendered(engine="vllm", vllm_options="--served-model-name '$(HOME) x'")
    main, engine = (pod := pod_of(made["Deployment"]))["containers"]
    script, variables = engine["command"][-1], {one["name"]: one["value"] for one in engine["env"]}
    assert (engine["image"], engine["resources"]["limits"]["nvidia.com/gpu"]) == ("vllm/vllm-openai:v0.32.0", "2")
    assert "gpu" not in json.dumps(main)
    assert hardware_of({"spec": pod}, None, "h100", HardwareProfile()).gpu_counts == {"nvidia.com/gpu": 2}
    assert re.search("--max-model-len 1088 .*--tensor-parallel-size 2 .*--host 127.0.0.1 --port 8081", script)
    assert "--served-model-name '$$(HOME) x'" in script
    assert "--kv-cache-memory-bytes" not in script
    assert variables["VLLM_NO_USAGE_STATS"] == "1"
    assert [one["name"] for one in engine["volumeMounts"]] == ["scratch", "shared-memory"]
    assert len(pod_of(made["Job"])["containers"]) == 1


def test_llama_cpps_own_image_offloads_its_layers_and_the_bundled_build_gets_no_gpu(rendered):
    _, engine = pod_of(rendered({"gpus": 1, "llama_cpp_image": "cuda"})["Deployment"])["containers"]
    assert re.search("/app/llama-server --model /scratch/.*--n-gpu-layers all", engine["command"][-1])
    with pytest.raises(RefusedError, match=r"would leave idle\. Set its llama_cpp_image"):
        rendered({"gpus": 1})


def test_room_grows_with_the_model(rendered, monkeypatch):
    monkeypatch.setitem(FACTS, "num_parameters", 24_000_000_000)
    monkeypatch.setitem(FACTS, "download_bytes", 48_000_000_000)
    monkeypatch.setitem(FACTS, "source_files", {"model.safetensors": 48_000_000_000, "tokenizer.json": 17_000_000})
    made = rendered()
    job, endpoint = (pod_of(made[kind])["containers"][0]["resources"]["requests"] for kind in ("Job", "Deployment"))

    def gigabytes(amount):
        return int(amount.removesuffix("Mi")) * 2**20 / 1e9

    assert 1 < gigabytes(job["ephemeral-storage"]) < 2
    assert 25.5 < gigabytes(endpoint["ephemeral-storage"]) < gigabytes(endpoint["memory"]) < 40
    assert gigabytes(job["memory"]) < 8


@pytest.mark.parametrize(
    ("scratch", "resources", "disk"),
    [
        ({"persistentVolumeClaim": {"claimName": "big"}}, {}, "256Mi"),
        ({"ephemeral": {}}, {}, "256Mi"),
        ({"emptyDir": {"medium": "Memory"}}, {}, "256Mi"),
        ({"emptyDir": {"sizeLimit": "500Gi"}}, {}, "500Gi"),
        ({}, {"requests": {"ephemeral-storage": "900Gi"}}, "900Gi"),
        ({}, {"limits": {"ephemeral-storage": "1Gi"}}, "1Gi"),
    ],
)
def test_a_pod_asks_its_node_only_for_the_disk_that_it_uses(rendered, monkeypatch, scratch, resources, disk):
    monkeypatch.setitem(FACTS, "num_parameters", 24_000_000_000)
    spec = {"volumes": [{"name": "scratch", **scratch}], "containers": [{"name": "worker", "resources": resources}]}
    made = rendered({"patch": {"spec": spec}}, quantize_hardware="h100")
    for kind in ("Job", "Deployment"):
        asked = pod_of(made[kind])["containers"][0]["resources"]
        assert asked["requests"]["ephemeral-storage"] == asked["limits"]["ephemeral-storage"] == disk


@pytest.mark.parametrize("serving", ["kubernetes", "kserve"])
def test_autoscalers_leave_a_pod_alone_and_a_cloud_role_goes_only_where_the_store_is_used(rendered, serving):
    made = rendered(serving=serving, engine="vllm")
    job, endpoint = map(manifests.pod_of, (made["Job"], made.get("Deployment") or made["InferenceService"]))
    for pod, with_role in ((job, ["dagster-pipes-execution"]), (endpoint, ["fetch"])):
        marks, containers = (
            pod["metadata"]["annotations"],
            pod["spec"].get("initContainers", []) + pod["spec"]["containers"],
        )
        assert marks["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
        assert marks["karpenter.sh/do-not-disrupt"] == "true"
        skipped = marks["eks.amazonaws.com/skip-containers"].split(",")
        assert [one["name"] for one in containers if one["name"] not in skipped] == with_role


def test_a_patch_merges_by_name_and_cannot_hide_a_pod_from_the_reaper(rendered):
    patch = {
        "metadata": {"labels": {"team": "a", "guanaco/installation": "another"}},
        "spec": {
            "containers": [
                {"name": "worker", "resources": {"limits": {"memory": "99Gi"}}},
                {"name": "sidecar"},
                {"name": "engine", "image": "unused"},
            ],
            "initContainers": [{"name": "fetch", "image": "other"}],
            "volumes": [{"name": "scratch", "ephemeral": {}}],
        },
    }
    made = rendered({"patch": patch}, quantize_hardware="h100")
    template = made["Deployment"]["spec"]["template"]
    main, sidecar = template["spec"]["containers"]
    limits = {"cpu": "2000m", "memory": "99Gi", "ephemeral-storage": "256Mi"}
    assert (main["resources"]["limits"], sidecar) == (limits, {"name": "sidecar"})
    assert template["spec"]["volumes"][0] == {"name": "scratch", "ephemeral": {}}
    assert template["metadata"]["labels"] == {**made["Deployment"]["metadata"]["labels"], "team": "a"}
    assert not pod_of(made["Job"])["initContainers"]


@given(st.text("abc019-", min_size=1, max_size=60), st.integers(1, 40))
def test_a_name_is_valid_fits_its_namespace_and_stays_distinct(worker, length):
    settings = Settings(serving="kserve", namespace="n" * length)
    name = object_name(worker, settings)
    assert re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", name)
    assert len(name) + length <= 52
    assert name != object_name(f"{worker}0", settings)


def test_gpus_are_counted_even_if_their_node_cannot_be_read():
    pod = {"spec": {"containers": [{"resources": {"limits": {"cpu": "1500m", "amd.com/gpu": "4"}}}]}}
    found = hardware_of(pod, None, "any", HardwareProfile(gpus=1, gpu_type="asked-for"))
    assert (found.cpu_count, found.gpu_counts) == (1.5, {"amd.com/gpu": 4})


def test_a_folder_is_refused_with_the_mend(tiny_model):
    with pytest.raises(RefusedError, match=r"cannot read.*hf upload"):
        check_request(read_source(str(tiny_model)), Settings(**CLUSTER))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"image": "", "weights_uri": ""}, "needs GUANACO_IMAGE.*GUANACO_WEIGHTS_URI=s3"),
        ({"serving": "kserve", "namespace": "n" * 41}, "at most 40 characters"),
        ({"namespace": "../Mine"}, "GUANACO_NAMESPACE"),
        ({"hardware": "h100"}, "GUANACO_HARDWARE: names no hardware profile; use cpu"),
        ({"judge_hardware": "l4"}, "GUANACO_JUDGE_HARDWARE: names no hardware profile"),
        ({"hardware_profiles": "h100"}, "GUANACO_HARDWARE_PROFILES: should be JSON"),
        ({"hardware_profiles": '{"a": {"gpu": 1}}'}, "GUANACO_HARDWARE_PROFILES.*has no key gpu; the keys are"),
        ({"hardware_profiles": '{"a": {"gpu_type": "H100"}}'}, "add gpus = 1"),
        ({"hardware_profiles": '{"a": {"patch": {"volumes": []}}}'}, "under spec or metadata"),
        ({"hardware_profiles": '{"a": {"patch": {"spec": {"containers": [{}]}}}}'}, "each with a name"),
        ({"hardware_profiles": '{"a": {"patch": {"spec": {"volumes": null}}}}'}, "each with a name"),
    ],
)
def test_bad_settings_are_refused_with_the_mend(monkeypatch, changes, words):
    for name, value in {**CLUSTER, **changes}.items():
        monkeypatch.setenv(f"GUANACO_{name.upper()}", value)
    with pytest.raises(RefusedError, match=words):
        Installation(load_settings())


def test_render_refuses_what_it_cannot_show(site, tmp_path):
    with pytest.raises(RefusedError, match="Set GUANACO_SERVING"):
        render(site.installation, "any", None)
    with Site(tmp_path, **CLUSTER) as other, pytest.raises(RefusedError, match=r"no hardware profile h100\. Use cpu"):
        render(other.installation, "any", "h100")

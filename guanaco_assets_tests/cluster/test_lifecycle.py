"""The real model's whole life on the cluster. Dagster runs there too, with the shipped rights and no others.

Its namespace has a ResourceQuota, a LimitRange and the `restricted` standard, as for every test here.
"""

from contextlib import contextmanager, suppress

import pytest
import requests

from guanaco_assets.registry.evaluations import COHERENCE
from guanaco_assets.serving.cluster.manifests import worker_label
from guanaco_assets_tests.cluster.dagster_pod import dagster_on_cluster
from guanaco_assets_tests.cluster.model import downloaded_model
from guanaco_assets_tests.cluster.sites import configure_pods, gated, marked_as_of, profile, wait_for_log
from guanaco_assets_tests.conftest import MODEL
from guanaco_assets_tests.harness import SMALL, eventually

pytestmark = [pytest.mark.services, pytest.mark.timeout(2400)]

GPU, GPU_LABEL = "guanaco.test/gpu", "guanaco.test/gpu-type"


@pytest.fixture(scope="module")
def model_folder():
    return downloaded_model()


@contextmanager
def node_with_gpus(namespace, node):
    """Declared only: the scheduler hands them out, and the engine still runs on the CPU."""
    namespace.kubectl("label", "node", node, f"{GPU_LABEL}=H100-80GB", "--overwrite")
    namespace.patch("node", node, {"status": {"capacity": {GPU: "8"}}}, "--subresource=status")
    try:
        yield
    finally:
        namespace.patch("node", node, {"status": {"capacity": {GPU: None}}}, "--subresource=status")
        namespace.kubectl("label", "node", node, f"{GPU_LABEL}-")


@contextmanager
def shipped_api(namespace, key):
    """Yields a function that calls it."""

    def call(path, **body):
        answer = requests.post(
            f"http://{address}{path}", json=body, headers={"Authorization": f"Bearer {key}"}, timeout=300
        )
        assert answer.ok, answer.text
        return answer.json()

    def answers():
        with suppress(requests.RequestException):
            return requests.get(f"http://{address}/", timeout=10).ok

    address = namespace.kubectl("get", "service", "guanaco-api", "--output=jsonpath={.spec.clusterIP}")
    namespace.kubectl("scale", "deployment/guanaco-api", "--replicas=1")
    try:
        eventually(answers, lambda: namespace.kubectl("logs", "deployment/guanaco-api"), 300, every=1)
        yield call
    finally:
        namespace.kubectl("scale", "deployment/guanaco-api", "--replicas=0")


def test_from_the_hub_through_two_evictions_to_a_teardown_and_then_onto_new_hardware(
    new_site, namespace, database_url, hub, model_folder, tiny_model
):
    hub.add(MODEL, model_folder)
    # It names no type of GPU, so only the node can tell which it got.
    h100 = profile(gpus=2, gpu_resource=GPU, gpu_label=GPU_LABEL, image=namespace.image)
    # A URL that Dagster's own storage can use too.
    url = database_url.replace("postgresql:", "postgresql+psycopg2:")
    unforgiving = {"max_attempts": 1, "max_restarts": 0}  # An eviction that was counted would fail the model.
    profiles = {"h100": h100, "gated": gated(namespace, hub)}
    site = new_site(profiles, database_url=url, grace_seconds=0, quantize_hardware="gated", **unforgiving)
    mine = marked_as_of(site)
    assert {one["check"]: one["outcome"] for one in site.json("doctor")}["cluster"] == "ok"
    configure_pods(namespace, site)
    key = site.command("keys", "create", "operator", "--admin").stdout.strip()
    site.command("reap")  # Makes Dagster's tables, which two containers would race to do.

    with dagster_on_cluster(namespace), shipped_api(namespace, key) as api:
        # Runs read this at once, and the sensors not until a restart. No node has an h100 yet.
        namespace.patch("configmap", "guanaco-settings", {"data": {"GUANACO_HARDWARE": "h100"}})
        model = api("/models/submit", model_repo=MODEL, formatter="chatml", generation_params=SMALL)["submission_id"]
        site.wait_for(model, lambda record: "its Pod is starting" in record["stage"])
        namespace.evict("dagster/job=deploy")
        wait_for_log(site, model, "Adopting the Job")
        hub.add("org/gate", tiny_model)

        # While coherence, which also samples the replies, is using the live endpoint or is about to.
        site.wait_for(model, lambda record: record["status"] != "pending", seconds=600)
        [live] = [f"{mine},guanaco/worker={worker_label(one.id)}" for one in site.leases() if one.purpose == "live"]
        eventually(lambda: any(one.purpose == COHERENCE for one in site.leases()), lambda: site.log(model))
        evicted = namespace.evict(live)
        measured = site.wait_for(model, lambda record: record["latencies"] and record["family_friendly"], seconds=900)
        assert measured["stress"]["passed"]
        assert "Converting 134,515,008 parameters to Q8_0." in site.log(model)
        assert measured["weights"]["model"]["uri"].startswith("s3://weights/")
        assert (measured["hardware"]["name"], measured["hardware"]["cpu_count"]) == ("cpu", 2)
        assert measured["gpu_counts"] == {}
        namespace.kubectl("wait", "deployments", "--selector", live, "--for=condition=Available", "--timeout=300s")
        site.wait_for(model, lambda record: not record["stage"])
        [replacement] = namespace.find("pods", live)
        assert replacement["metadata"]["uid"] != evicted["metadata"]["uid"]
        assert not site.record(model)["measurement_errors"]
        node = replacement["spec"]["nodeName"]
        history = [{"sender": "You", "message": "What is the capital of France?"}]
        assert api(f"/models/{model}/chat", bot_name="Bot", user_name="You", chat_history=history)["model_output"]

        api(f"/models/{model}/deactivate")
        site.wait_for(model, lambda record: record["status"] == "torndown", seconds=300)
        namespace.wait_until_rid_of(marked_as_of(site))
        assert site.statuses(model) == ["pending", "deployed", "inactive", "torndown"]

        assert site.json("reprofile", "--all", "--hardware", "h100")["submission_ids"] == [model]
        site.wait_for(model, lambda record: f"Insufficient {GPU}" in (record["stage"] or ""), seconds=300)
        assert {row["hardware"] for row in site.json("usage")} == {"cpu", "gated"}  # Waiting is not paid for.
        with node_with_gpus(namespace, node):
            record = site.wait_for(model, lambda record: "h100" in record["latency_by_hardware"], seconds=300)
            eventually(lambda: not site.leases(), site.leases)
        runs = {job["metadata"]["labels"]["dagster/job"] for job in namespace.find("jobs", "dagster/run-id")}

    print(site.log(model))
    leases = {row["stage"]: row["leases"] for row in site.json("usage", "--by", "stage")}
    assert (leases["quantize"], leases["live"]) == (1, 1)
    assert {"deploy", "profile", "score", "teardown"} <= runs
    assert record["latency_by_hardware"]["h100"]["hardware"]["gpu_counts"] == {"H100-80GB": 2}
    assert record["latencies"] == measured["latencies"] == record["latency_by_hardware"]["cpu"]["latencies"]
    assert "On h100: 2 H100-80GB" in site.command("show", model).stdout
    assert site.json("reprofile", "--all", "--hardware", "h100")["submission_ids"] == []
    [on_gpus] = [row for row in site.json("usage") if row["hardware"] == "h100"]
    assert on_gpus["gpu_hours"] == pytest.approx(2 * on_gpus["hours"])
    namespace.wait_until_rid_of(marked_as_of(site))
    assert [name for name in namespace.names() if "smollm2" in name] == []

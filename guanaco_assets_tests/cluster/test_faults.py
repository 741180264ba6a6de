"""Each failure is named while the worker is waited for. These waits have no time limit that could end them."""

import base64
import json
import re

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.lifecycle.admin import doctor
from guanaco_assets.outages import OutageError
from guanaco_assets.serving.backend import Needs
from guanaco_assets.serving.cluster.api import ClusterApi
from guanaco_assets_tests.cluster.forwarder import Forwarder
from guanaco_assets_tests.cluster.sites import marked_as_of, profile
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.serving.workers import TOKEN, Workers

pytestmark = pytest.mark.services


@pytest.fixture
def new_workers(new_site, hub, tiny_model):
    return lambda cpu=None, **settings: Workers(new_site({"cpu": cpu or profile()}, **settings), hub, tiny_model)


def test_an_image_that_cannot_be_pulled_is_tried_again_and_is_no_fault_of_the_model(new_workers, monkeypatch):
    monkeypatch.setattr("guanaco_assets.serving.cluster.diagnosis._PULLS", 2)
    workers, notes = new_workers(serving="kserve", image="guanaco.invalid/nothing:1"), []
    workers.start_endpoint()
    with pytest.raises(OutageError, match=r"guanaco\.invalid/nothing:1 cannot be pulled.*GUANACO_IMAGE"):
        workers.wait(workers.endpoint, notes.append)
    assert "… waiting for another try at pulling guanaco.invalid/nothing:1" in notes


def test_a_webhook_that_is_away_is_waited_out(new_workers, namespace):
    def report(line):
        if "waiting for its Pod to be made" in line:
            failed = ("get", "events", "--field-selector=reason=FailedCreate")
            eventually(lambda: "failed calling webhook" in namespace.kubectl(*failed), "the webhook to be called")

    def check():
        looks.append(None)
        if len(looks) == 2:  # The second has seen the failure.
            namespace.kubectl("delete", "validatingwebhookconfiguration", namespace.name)

    workers, looks = new_workers(), []
    hook = {
        "name": "away.guanaco.test",
        "clientConfig": {"service": {"namespace": namespace.name, "name": "no-such-service"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    namespace.apply({**kind, "metadata": {"name": namespace.name}, "webhooks": [hook]})
    try:
        eventually(lambda: is_refused(workers), "the webhook to be known")
        workers.start_job()
        assert workers.wait(workers.job, report, check)["manifest"]
    finally:
        namespace.kubectl("delete", "validatingwebhookconfiguration", namespace.name, "--ignore-not-found")


def is_refused(workers):
    try:
        workers.serving.rehearse("quantize", "cpu")
    except OutageError as error:
        return "check that webhook's Pods" in str(error)
    return False


@pytest.mark.parametrize("serving", [pytest.param("kubernetes", marks=pytest.mark.soak), "kserve"])
def test_a_crash_loop(new_workers, serving):
    workers = new_workers(profile({"command": ["python", "-c", "exit('no such library')"]}), serving=serving)
    workers.store_weights()
    workers.start_endpoint()
    with pytest.raises(TransientError, match="no such library"):
        workers.wait(workers.endpoint)


def test_running_out_of_memory(new_workers):
    little = {"cpu": "20m", "memory": "40Mi"}
    workers = new_workers(profile({"resources": {"requests": little, "limits": {"memory": "40Mi"}}}))
    workers.start_job()
    with pytest.raises(RefusedError, match="ran out of memory, at the limit of 40Mi"):
        workers.wait(workers.job)


@pytest.mark.parametrize("setting", ["worker_secret", "worker_service_account"])
def test_a_setting_that_names_nothing(new_workers, setting):
    workers = new_workers(**{setting: "missing"})
    workers.start_job()
    with pytest.raises(RefusedError, match=f'"missing" not found.*GUANACO_{setting.upper()}'):
        workers.wait(workers.job)


def test_a_job_that_no_node_takes_says_so_until_its_deadline(new_workers):
    workers, notes = new_workers(profile(gpus=64), job_deadline_seconds=15), []
    workers.start_job()
    with pytest.raises(RefusedError, match="deadline of 15 s"):
        workers.wait(workers.job, notes.append, placed=pytest.fail)
    assert any("waiting for a node" in note and "Insufficient nvidia.com/gpu" in note for note in notes)


def test_a_full_quota_is_waited_out(new_workers, namespace):
    def report(line):
        notes.append(line)
        if "waiting for quota: none-at-all" in line:
            namespace.kubectl("delete", "quota", "none-at-all", "--ignore-not-found")

    workers, notes = new_workers(), []
    namespace.kubectl("create", "quota", "none-at-all", "--hard=pods=0")
    try:
        namespace.wait_for_quota("none-at-all")
        workers.serving.rehearse("quantize", "cpu")  # A full quota is nothing for `doctor` to mend.
        workers.start_job()
        assert workers.wait(workers.job, report)["manifest"]
    finally:
        namespace.kubectl("delete", "quota", "none-at-all", "--ignore-not-found")
    assert any("waiting for quota" in note for note in notes)


def test_an_outage_of_the_api_is_ridden_out_and_no_line_is_lost_or_repeated(new_workers, namespace):
    def report(line):
        notes.append(line)
        if line.startswith("Downloading"):
            link.cut()
            workers.hub.stalled.clear()
        elif "waiting for the cluster's API" in line:
            assert workers.serving.running(workers.job)
            link.mend()

    with Forwarder("127.0.0.1", namespace.server) as link:
        workers, notes = new_workers(**namespace.credentials("guanaco", link.url)), []
        workers.start_held_up_job()
        assert workers.wait(workers.job, report)["manifest"]
    assert any("waiting for the cluster's API" in note for note in notes)
    logged = [note.split()[0] for note in notes if not note.startswith("…")]
    assert logged == ["Downloading", "Converting", "Checked", "Stored"]


def test_the_token_is_only_in_a_secret_that_dies_with_its_job(new_workers, namespace):
    workers = new_workers()
    workers.start_held_up_job()
    mine = marked_as_of(workers.site)
    [secret] = namespace.find("secrets", mine)
    assert TOKEN in base64.b64decode(secret["data"]["quantize"]).decode()
    assert TOKEN not in json.dumps(namespace.find("jobs,pods,events"))
    assert TOKEN not in namespace.kubectl("logs", f"job/{workers.job}")
    namespace.kubectl("delete", "jobs", "--selector", mine, "--wait=false")  # As its TTL would.
    namespace.wait_until_rid_of(mine)


def test_too_few_rights_are_explained(new_site, namespace):
    site = new_site(**namespace.credentials("guanaco-api"))
    findings = {one["check"]: one for one in site.json("doctor", status=1)}
    assert "Grant the rights in deploy/rbac.yaml" in findings["cluster"]["detail"]


def test_doctor_finds_a_misspelt_patch(new_site):
    findings = {
        one["check"]: one for one in new_site({"odd": profile(spec={"nodeSelectr": {}})}).json("doctor", status=1)
    }
    assert re.search("hardware profile odd.*unknown field.*nodeSelectr", findings["cluster"]["detail"])


@pytest.mark.parametrize("serving", ["kubernetes", "kserve"])
def test_doctor_finds_an_engine_container_that_would_not_be_admitted(new_site, serving):
    odd = profile(llama_cpp_image="any")
    odd["patch"]["spec"]["containers"][1]["securityContext"] = {"runAsUser": 0}
    with pytest.raises(RefusedError, match=r'profile odd.*violates PodSecurity.*"engine" must not set runAsUser=0'):
        doctor._cluster(new_site({"odd": odd}, serving=serving).installation)


def test_kserves_own_schema_takes_the_inference_service_and_refuses_a_misspelling(new_site):
    """Where TEST_KSERVE_CRD names no file and the cluster has no KServe, the schema is the model-written one."""
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    site = new_site({"h100": profile(gpus=8, gpu_type="H100", tolerations=tolerations)}, serving="kserve")
    api = ClusterApi(site.installation.settings)
    service, _ = site.installation.serving.manifests("strict", "predict", "{}", Needs("h100", fetch_plan="{}"))
    # Whatever the schema did not know would be missing from the answer.
    assert api.create(service, dry_run=True)["spec"] == service["spec"]
    service["spec"]["predictor"]["initContainer"] = []
    with pytest.raises(RefusedError, match=r"unknown field.*initContainer"):
        api.create(service, dry_run=True)

"""Kills and deletions hang nothing and leave nothing, and what is not Guanaco's is not touched."""

import subprocess
import sys

import pytest

from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets_tests.cluster.sites import configure_pods, gated, marked_as_of, profile, wait_for_log
from guanaco_assets_tests.harness import eventually
from guanaco_assets_tests.serving.workers import TOKEN, Workers

pytestmark = pytest.mark.services

# The `deploy` job, as a run that a sensor launched carries it out.
DEPLOY = """
import sys
from guanaco_assets.definitions import defs
from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.settings import load_settings

instance = open_instance(load_settings())
instance.add_dynamic_partitions("submissions", sys.argv[1:])
defs.resolve_job_def("deploy").execute_in_process(instance=instance, partition_key=sys.argv[1])
"""


@pytest.fixture
def start_deploy():
    started = []

    def start(site, submission_id):
        with (site.folder / "runs.log").open("a") as log:
            command = [sys.executable, "-c", DEPLOY, submission_id]
            started.append(subprocess.Popen(command, env=site.environment(), stderr=log))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def wait_for_expiry(site):
    def expired():
        with site.installation.registry.read() as registry:
            return all((one.expires_at or 0) < registry.now for one in registry.leases.unreleased())

    eventually(expired, "the leases to expire")


def test_a_run_killed_while_profiling_leaves_no_profiler_after_one_pass_of_the_cron_job(
    new_site, namespace, database_url, hub, tiny_model
):
    endless = {"profile_seconds": 3600, "profile_precision": 1e-9, "profile_max_samples": 10**9}
    site = new_site(database_url=database_url, lease_seconds=10, **endless)
    hub.add("org/open", tiny_model)
    run = site.start("run", site.submission_file("org/open"), "--keep")

    # Another installation's worker, which has no lease here, and an object that is nobody's.
    neighbour = Workers(new_site(), hub, tiny_model)
    neighbour.store_weights()
    neighbour.start_endpoint("neighbour")
    neighbour.wait("neighbour")
    namespace.kubectl("create", "service", "clusterip", "bystander", "--tcp=80")
    others = namespace.names(marked_as_of(neighbour.site))

    def profilers():
        assert run.poll() is None, run.communicate()
        return [f"guanaco/worker={one.id}" for one in site.leases() if one.purpose == "profile" and one.url]

    [profiler] = eventually(profilers, site.leases, 300)
    run.kill()
    run.communicate()
    assert "Deployment" in str(namespace.names(profiler))
    wait_for_expiry(site)
    configure_pods(namespace, site)
    namespace.kubectl("create", "job", "reap-now", "--from=cronjob/guanaco-reaper")
    namespace.wait_for_job("reap-now")
    namespace.wait_until_rid_of(profiler)

    assert site.record("org-open_v1")["status"] == "deployed"
    assert site.command("chat", "org-open_v1", "Hello").stdout.startswith("Bot:")
    assert namespace.names(marked_as_of(neighbour.site)) == others
    assert neighbour.serving.running("neighbour")
    namespace.kubectl("delete", "service/bystander", "job/reap-now")


def test_a_restored_copy_leaves_the_originals_pods_and_weights_until_it_takes_over(
    new_site, namespace, hub, tiny_model
):
    site = new_site(serving="kserve")
    workers = Workers(site, hub, tiny_model)
    workers.store_weights()
    site.command("backup", saved := site.folder / "saved")
    with site.installation.registry.write() as registry:  # After the backup, so the copy has never heard of them.
        workers.job, workers.endpoint = (registry.leases.add(Kind.TASK, Purpose.LOAN).id for _ in range(2))
    workers.start_job()
    workers.start_endpoint()
    workers.wait(workers.endpoint)
    workers.wait(workers.job)
    originals = namespace.names(marked_as_of(site))

    copy = new_site(serving="kserve", weights_uri=site.settings["weights_uri"])
    copy.command("restore", saved)
    copy.command("teardown", workers.submission.id)
    for home in (copy, site):
        assert home.json("reap") == []
        assert home.json("prune", "--retired-before", "2100-01-01", "--delete")["weights"] == []
    assert namespace.names(marked_as_of(site)) == originals
    assert workers.serving.running(workers.endpoint)
    assert site.installation.store.manifest(workers.key)

    assert "Removed 2 workers" in copy.command("restore", "--take-over").stdout
    namespace.wait_until_rid_of(marked_as_of(site))


def test_a_worker_with_no_lease_is_reaped(new_site, namespace, hub, tiny_model):
    workers = Workers(new_site(), hub, tiny_model)
    workers.start_held_up_job()
    assert workers.site.json("reap") == [f"Removed {workers.job}: it has no lease."]
    namespace.wait_until_rid_of(marked_as_of(workers.site))


def test_a_pod_on_a_lost_node_is_written_off(new_site, namespace, hub, tiny_model, monkeypatch):
    monkeypatch.setattr("guanaco_assets.serving.cluster.serving._OVERDUE_SECONDS", 2)
    node = f"{namespace.name}-lost"  # With no kubelet, it confirms nothing.
    namespace.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": {"unschedulable": True}})
    try:
        there = profile(spec={"nodeName": node, "terminationGracePeriodSeconds": 1})
        workers = Workers(new_site({"cpu": there}), hub, tiny_model)
        workers.start_job()
        workers.start_endpoint()
        eventually(lambda: len(namespace.find("pods", marked_as_of(workers.site))) == 2, "the Pods")
        for name in (workers.job, workers.endpoint):
            workers.remove(name)
        assert namespace.find("jobs,deployments,pods", marked_as_of(workers.site)) == []
    finally:
        namespace.kubectl("delete", "node", node)


@pytest.mark.soak
def test_the_next_try_adopts_the_job_of_a_killed_run(new_site, namespace, hub, tiny_model, start_deploy):
    site = new_site({"gated": gated(namespace, hub)}, quantize_hardware="gated", lease_seconds=10)
    hub.add("org/tiny", tiny_model, token=TOKEN)
    model = site.submit("org/tiny", hf_token=TOKEN)
    first = start_deploy(site, model)
    site.wait_for(model, lambda record: "its Pod is starting" in record["stage"])
    first.kill()
    wait_for_expiry(site)
    assert "Ended the deploy lease" in str(site.json("reap"))

    second = start_deploy(site, model)
    wait_for_log(site, model, "Adopting the Job")
    hub.add("org/gate", tiny_model)
    assert second.wait(300) == 0
    assert site.record(model)["status"] == "deployed"
    assert {row["stage"]: row["leases"] for row in site.json("usage", "--by", "stage")} == {"quantize": 1, "live": 1}
    assert not namespace.find("jobs", marked_as_of(site))


@pytest.mark.soak
def test_a_pod_deleted_mid_job_is_retried_and_a_stuck_finalizer_keeps_the_model_inactive(
    new_site, namespace, hub, tiny_model, start_deploy
):
    site = new_site(serving="kserve", max_attempts=1)  # The deletion counts as no try.
    hub.add("org/tiny", tiny_model)
    hub.stalled.add("model.safetensors")
    mine, model = marked_as_of(site), site.submit("org/tiny")
    run = start_deploy(site, model)
    wait_for_log(site, model, "Downloading")
    namespace.kubectl("delete", "pods", "--selector", mine, "--wait=false")
    wait_for_log(site, model, "Downloading", times=2)
    hub.stalled.clear()
    assert run.wait(300) == 0
    assert "Pod was deleted" in site.log(model)
    assert "successfully opened dagster pipes" in (site.folder / "runs.log").read_text()

    [service] = [one["metadata"] for one in namespace.find("inferenceservices", mine)]
    stuck = {"metadata": {"finalizers": [*service["finalizers"], "example.com/stuck"]}}
    namespace.patch("inferenceservice", service["name"], stuck)
    try:
        impatient = {"GUANACO_REMOVAL_SECONDS": "3", "GUANACO_MAX_ATTEMPTS": "1"}
        site.command("teardown", model, status=1, env=impatient)
        # The hardware is freed all the same.
        eventually(lambda: not namespace.find("pods", mine), "the Pod to go", every=0.5)
        site.command("reap", env=impatient)
        record = site.record(model)
        assert record["status"] == "inactive"
        assert "waits for the finalizer example.com/stuck" in record["teardown_error"]
    finally:
        namespace.patch("inferenceservice", service["name"], {"metadata": {"finalizers": None}})
    assert site.json("teardown", model)["status"] == "torndown"
    namespace.wait_until_rid_of(mine)

"""What the lifecycle makes of Pods that the cluster took away. cluster/test_lifecycle.py evicts real ones."""

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.reaper import reap
from guanaco_assets.lifecycle.stages.places import temporary_place
from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.serving.backend import DisruptedError
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.clock import set_clock_ahead
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.test_reaper import fall_silent
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.serving.statuses import Listing, ended, on_a_lost_node, pod, starting
from guanaco_assets_tests.serving.test_manifests import CLUSTER


@pytest.fixture
def api():
    return Listing()


@pytest.fixture
def site(tmp_path, api, monkeypatch):
    monkeypatch.setattr(EndpointClient, "healthy", lambda *_: True)
    monkeypatch.setattr("guanaco_assets.serving.cluster.survey._RECENT_SECONDS", 3600)
    with Site(tmp_path, **CLUSTER, lease_seconds=600, max_attempts=1, max_restarts=0) as made:
        made.installation.serving._api = api
        monkeypatch.setattr(made.installation.serving, "remove", lambda _: True)
        yield made


def add_live(site):
    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    with site.installation.registry.write() as registry:
        return model, registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, model, url="http://127.0.0.1:1")


def deployment(lease):
    return {"kind": "Deployment", "metadata": {"annotations": {"guanaco/lease": lease.id}}}


def test_one_pass_lists_the_pods_once_even_in_a_drain(site, api):
    for number in range(40):
        _, lease = add_live(site)
        api.objects += [deployment(lease), *[[pod(lease.id)], [starting(lease.id)], []][number % 3]]
    assert reap(site.installation, trust_expiry=True) == []
    assert api.lists["Pod"] == 1


def test_an_evicted_endpoint_is_left_to_come_back_and_an_alert_tells_if_it_does_not(site, api, monkeypatch):
    def after_a_pass(*pods):
        api.objects = [deployment(lease), *pods]
        assert reap(site.installation, trust_expiry=True) == []
        with site.installation.registry.read() as registry:
            return site.record(model.id)["stage"] or "", list(registry.alerts.unsent(9).values())

    model, lease = add_live(site)
    with site.installation.registry.write() as registry:
        registry.leases.update(lease, timeouts=3)
    assert "node-1 does not answer" in after_a_pass(on_a_lost_node(lease.id))[0]
    assert after_a_pass()[1] == []
    set_clock_ahead(monkeypatch, 3600)
    stage, [alert] = after_a_pass(starting(lease.id))
    assert stage.startswith("waiting for the cluster to bring its endpoint back")
    assert stage in alert
    for _ in range(2):
        assert "cluster" not in after_a_pass(pod(lease.id))[0]
    assert (site.log(model.id).count("is away"), site.log(model.id).count("is back")) == (1, 1)
    assert site.statuses(model.id)[-1] == "deployed"


@pytest.mark.parametrize(("crashed", "words"), [(True, "was killed"), (False, "Its Deployment was deleted")])
def test_an_endpoint_that_will_not_come_back_is_still_counted(site, api, crashed, words):
    model, lease = add_live(site)
    api.objects = [deployment(lease), pod(lease.id, conditions=[], container=ended())] * crashed
    reap(site.installation, trust_expiry=True)
    assert words in site.record(model.id)["failure_reason"]


@pytest.mark.parametrize(("current", "error"), [(starting, DisruptedError), (pod, TransientError)])
def test_a_measurement_that_loses_its_endpoint_to_the_cluster_is_not_blamed(site, api, new_attempt, current, error):
    model, lease = add_live(site)
    api.objects = [deployment(lease), current(lease.id)]
    step = new_attempt(site.installation).claim(model, Purpose.SCORE)
    with pytest.raises(TransientError) as raised, temporary_place(step, Purpose.SCORE, own_hardware=False):
        raise TransientError("The endpoint stopped answering.")
    assert raised.type is error


RUN = {"dagster/run-id": "the-run"}
JOB = {"kind": "Job", "metadata": {"labels": RUN}}


@pytest.mark.parametrize(
    ("objects", "status"),
    [
        ([JOB], "pending"),
        ([JOB, on_a_lost_node(labels=RUN)], "pending"),
        ([JOB, pod(phase="Failed", conditions=[], container=ended("OOMKilled"), labels=RUN)], "failed"),
        ([JOB, pod(labels=RUN)], "failed"),  # It hangs.
        ([], "failed"),  # It ran somewhere else.
    ],
)
def test_a_run_that_went_with_its_node_uses_up_no_try(site, api, new_attempt, objects, status):
    attempt, model = new_attempt(site.installation), add_submission(site.installation.registry)
    attempt.claim(model, Purpose.DEPLOY)
    with site.installation.registry.write() as registry:
        registry.leases.update(attempt.holder.lease, run_id="the-run")
    api.objects = objects
    fall_silent(attempt)
    reap(site.installation, trust_expiry=True)
    assert site.record(model.id)["status"] == status

"""What the runs and the sensors do while a service is away."""

import dagster as dg
import pytest

from guanaco_assets import build_definitions
from guanaco_assets.definitions import defs
from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.reconcile.alerts import notice_stalls
from guanaco_assets.outages import OutageError, Service
from guanaco_assets_tests.clock import set_clock_ahead
from guanaco_assets_tests.defs.driving import deploy, run_job, tick
from guanaco_assets_tests.harness import Site, eventually, free_port
from guanaco_assets_tests.samples import add_submission

TOKEN = "the-private-token"


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, retry_seconds=0.01, max_live=2) as made:
        yield made


@pytest.fixture
def queue(site, hub, tiny_model):
    """Three submissions from the hub, the first of them private."""
    hub.add("org/private", tiny_model, token=TOKEN)
    hub.add("org/public", tiny_model)
    return [site.submit("org/private", hf_token=TOKEN), site.submit("org/public"), site.submit("org/public")]


def due(site, instance, sensor="new_submissions", definitions=defs):
    return [run.partition_key for run in tick(site, instance, sensor, definitions).run_requests]


def alerts(site):
    with site.installation.registry.read() as registry:
        return list(registry.alerts.unsent(100).values())


@pytest.mark.slow
def test_a_queue_waits_for_the_hub_with_one_alert_and_resumes_in_order(site, instance, hub, queue, monkeypatch):
    hub.status = 503
    for minutes in (0, 40):
        set_clock_ahead(monkeypatch, 60 * minutes)
        assert due(site, instance) == queue[:2]
        hub.requests = 0
        assert not any(run_job(instance, "deploy", one).success for one in queue[:2])
        assert hub.requests == 2 * (1 if minutes else 4)
    notice_stalls(site.installation)

    assert due(site, instance) == site.leases() == []
    assert all(site.record(one)["stage"].startswith("waiting for the hub: next try at") for one in queue)
    [alert] = alerts(site)
    assert "waiting for the hub" in alert
    assert "HTTP 503" in alert

    hub.status = None
    set_clock_ahead(monkeypatch, 60 * 46)
    assert due(site, instance) == queue[:2]
    assert run_job(instance, "deploy", queue[0]).success
    assert site.statuses(queue[0]) == ["pending", "deployed"]
    assert site.record(queue[2])["stage"] == "queued"


def test_the_hubs_rate_limit_holds_everything_that_needs_the_hub(site, instance, hub, queue, tiny_model, monkeypatch):
    folder = site.submit(tiny_model)
    hub.status, hub.headers, hub.requests = 429, {"RateLimit": '"api";r=0;t=290'}, 0
    assert not run_job(instance, "deploy", queue[0]).success
    assert hub.requests == 1
    set_clock_ahead(monkeypatch, 200)
    assert due(site, instance) == [folder]
    set_clock_ahead(monkeypatch, 290)
    assert due(site, instance) == queue[:2]


def test_one_repo_that_the_hub_cannot_serve_holds_up_no_other(site, instance, hub, queue, monkeypatch):
    hub.status = 500
    for seconds in (0, 600):
        set_clock_ahead(monkeypatch, seconds)
        run_job(instance, "deploy", queue[0])
    assert due(site, instance) == queue[1:]


def test_only_a_long_outage_fails_a_submission(site, instance, hub, queue, monkeypatch):
    monkeypatch.setenv("GUANACO_OUTAGE_SECONDS", "3000")
    hub.status, seen = 503, []
    # The first try is from before a long stop of Guanaco, which is no evidence of an outage in between.
    for seconds in (0, 90000, 92000, 93600):
        set_clock_ahead(monkeypatch, seconds)
        run_job(instance, "deploy", queue[0])
        seen.append(site.record(queue[0])["status"])
    assert seen == ["pending", "pending", "pending", "failed"]
    assert "Gave up after waiting 60 minutes for the hub" in site.record(queue[0])["failure_reason"]


def test_an_outage_uses_up_none_of_the_tries_for_other_faults(site, instance, hub, queue, monkeypatch):
    faults = [OutageError("away", Service.HUB)] * 3 + [TransientError("killed")] * 3

    def inspect_model(*_, **__):
        raise faults.pop(0)

    monkeypatch.setattr("guanaco_assets.weights.intake.inspect_model", inspect_model)
    run_job(instance, "deploy", queue[0])
    assert (faults, site.record(queue[0])["failure_reason"]) == ([], "killed")


def test_a_store_that_is_set_up_wrongly_fails_no_submission(site, instance, queue, monkeypatch):
    monkeypatch.setenv("GUANACO_WEIGHTS_URI", "s3://bucket/")
    monkeypatch.setenv("GUANACO_S3_ENDPOINT_URL", "not a url")
    assert not run_job(instance, "deploy", queue[0]).success
    assert site.record(queue[0])["stage"].startswith("waiting for the weights store")
    [alert] = alerts(site)
    assert "Check GUANACO_S3_ENDPOINT_URL" in alert


def test_a_run_that_breaks_down_before_its_first_step_is_recorded_and_backs_off(site, instance, monkeypatch):
    @dg.io_manager
    def broken():
        raise ValueError("the warehouse is closed")

    theirs = dg.Definitions.merge(build_definitions(), dg.Definitions(resources={"io_manager": broken}))
    model = add_submission(site.installation.registry).id
    instance.add_dynamic_partitions("submissions", [model])
    for seconds in (0, 600):
        eventually(lambda: due(site, instance) == [model], "the next try")
        theirs.resolve_job_def("deploy").execute_in_process(
            instance=instance, partition_key=model, raise_on_error=False, tags={"guanaco/actor": "test"}
        )
        set_clock_ahead(monkeypatch, seconds)
        assert due(site, instance) == []
        assert len(alerts(site)) == bool(seconds)
    assert due(site, instance) == []
    assert site.record(model)["stage"].startswith("waiting for Guanaco's setup to be mended: next try at")
    assert site.log(model).count("the warehouse is closed") == 2


@pytest.mark.slow
def test_a_score_waits_for_the_judges_server(site, instance, tiny_model, monkeypatch):
    model = deploy(site, instance, tiny_model)
    tick(site, instance, "evaluations_due")
    with monkeypatch.context() as patched:
        patched.setenv("GUANACO_JUDGE", "guard")
        patched.setenv("GUANACO_GUARD_URL", f"http://127.0.0.1:{free_port()}")
        patched.setattr("guanaco_assets.outages.SHORT_RETRIES", 0)
        patched.setenv("GUANACO_RETRY_SECONDS", "100")
        assert not run_job(instance, "score", model).success
    assert site.record(model)["coherence"]
    assert [run.job_name for run in tick(site, instance, "evaluations_due").run_requests] == ["profile"]
    assert site.record(model)["stage"].startswith("waiting for the judge's server")
    set_clock_ahead(monkeypatch, 100)
    assert [run.job_name for run in tick(site, instance, "evaluations_due").run_requests] == ["profile", "score"]
    assert run_job(instance, "score", model).success
    assert site.record(model)["stage"] == "queued for latency_table"


def test_guanaco_run_waits_a_short_while_says_so_and_exits_1(site, hub):
    hub.status = 503
    said = site.command("run", "org/model", status=1).stderr
    assert said.count("Waiting for the hub. The next try is in") == 3
    assert "HTTP 503" in said.splitlines()[-1]

"""Whatever is killed, and whenever, each submission ends up measured, and nothing is left behind."""

from contextlib import suppress

import psutil
import pytest

from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets_tests.clock import set_clock_ahead
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.measurement.chat_host import slow_safety_judge
from guanaco_assets_tests.weights.fake_hub import FakeHub

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("kills")]

TOKEN = "the-private-token"
RUN_WORKER = "multiprocessing.spawn"
STAGES = ["quantizing", "starting a live endpoint", "stress check", "profiling", "scoring"]
UNFINISHED = {"NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING"}


@pytest.fixture(scope="module")
def hub():
    with FakeHub() as made:
        yield made


@pytest.fixture(scope="module")
def site(tmp_path_factory, hub):
    # Stages last long enough to be caught, and one submission may be hit in all of them.
    lasting = {"stress_requests": 130, "profile_seconds": 8, "profile_precision": 1e-6, "profile_max_samples": 10**6}
    lasting |= {"score_seconds": 600, "score_standard_error": 1e-6}
    settings = {**lasting, "lease_seconds": 5, "max_attempts": 6, "grace_seconds": 0}
    with (
        slow_safety_judge(0.15) as judge,
        Site(tmp_path_factory.mktemp("kills"), {"HF_ENDPOINT": hub.url}, **settings, **judge) as made,
        made.up(),
    ):
        yield made


@pytest.fixture
def model(request, site, hub, tiny_model):
    """A private repo of the test's own, whose download waits until the test lets it go on."""
    repo = f"org/model-{len(hub.repos)}"
    hub.add(repo, tiny_model, token=TOKEN)
    hub.stalled.add("model.safetensors")
    submission_id = site.submit(repo, hf_token=TOKEN)
    yield submission_id
    hub.stalled.clear()
    site.command("teardown", submission_id)
    eventually(lambda: not site.workers() and not site.leases(), site.leases)
    eventually(lambda: not UNFINISHED & {run["status"] for run in site.runs()}, site.runs)
    # A run's process outlives the run by some seconds, and the next test would take it for its own.
    eventually(lambda: not site.processes(RUN_WORKER), "the last run's process to end")
    eventually(lambda: not [*site.home.glob("scratch/*"), *site.home.glob("downloads/*")], "scratch to be cleared")
    assert all(entry.complete for entry in site.installation.store.entries())
    assert not [file for file in site.home.rglob("*") if TOKEN.encode() in content_of(file)]


def content_of(file):
    with suppress(OSError):
        return file.read_bytes()
    return b""


def victims(site, kind, stage):
    if kind == "run worker":
        return site.processes(RUN_WORKER)
    if kind == "daemon":
        return site.processes("dagster._daemon.cli")
    owner = {"quantizing": "-quantize-", "profiling": "-profiler-"}.get(stage, "-live-")
    workers = site.processes("guanaco_assets.workers.", owner)
    with suppress(psutil.Error):
        return [child for one in workers for child in one.children()] if kind == "engine" else workers
    return []


def catch(site, model, stage, kind):
    def in_stage(record):
        assert record["status"] != "failed", site.log(model)
        return (record["stage"] or "").startswith(stage) and site.workers() and found.extend(victims(site, kind, stage))

    found = []
    site.wait_for(model, lambda record: in_stage(record) or found, every=0.05)
    assert not any(TOKEN in str(arguments_of(process)) for process in site.processes())
    return found


def kill_in(site, hub, model, stage, kind):
    if stage != "quantizing":
        hub.stalled.clear()
    for process in catch(site, model, stage, kind):
        process.kill()


def arguments_of(process):
    with suppress(psutil.Error):
        return process.cmdline(), process.environ()
    return None


def assert_measured_and_serving(site, model):
    record = site.wait_for(model, lambda one: one["family_friendly"] and one["latencies"] and one["stage"] is None)
    assert (record["status"], record["measurement_errors"]) == ("deployed", {})
    eventually(lambda: len(site.workers()) == 2, site.workers)
    assert site.command("chat", model, "Hello").stdout.startswith("Bot:")


def restarts(site):
    return site.up_log.read_text().count("Starting it again")


@pytest.mark.soak
@pytest.mark.parametrize("kind", ["run worker", "daemon", "predictor", "engine"])
def test_sigkill_in_each_stage(site, hub, model, kind):
    before = restarts(site)
    for stage in STAGES[kind == "engine" :]:  # While quantizing there is no engine, and the job is the "predictor".
        kill_in(site, hub, model, stage, kind)
    assert_measured_and_serving(site, model)
    if kind == "daemon":
        assert restarts(site) - before == len(STAGES)
    else:
        assert site.log(model).count("was interrupted") >= len(STAGES) - 2


def test_sigkill_of_one_kind_of_process_in_each_stage(site, hub, model):
    before = restarts(site)
    for stage, kind in zip(STAGES, ["predictor", "run worker", "engine", "predictor", "daemon"], strict=True):
        kill_in(site, hub, model, stage, kind)
    assert_measured_and_serving(site, model)
    assert site.log(model).count("was interrupted") >= 4, site.log(model)
    assert restarts(site) - before == 1


@pytest.mark.soak
def test_a_worker_paused_past_its_lease_overwrites_nothing(site, hub, model):
    hub.stalled.clear()
    [worker] = catch(site, model, "stress check", "run worker")
    # SQLite has one writer at a time, so a worker paused in the middle of a write would stop all others.
    with site.installation.registry.write():
        worker.suspend()
    assert_measured_and_serving(site, model)
    before = site.record(model), site.log(model)

    worker.resume()
    eventually(lambda: worker not in site.processes(), "the worker to stop")

    assert (site.record(model), site.log(model)) == before
    assert len(site.workers()) == 2


def test_a_run_that_is_only_slow_to_start_is_not_ended(site, hub, model, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", "")
    hub.stalled.clear()
    [worker] = eventually(lambda: site.processes(RUN_WORKER), "the run's process", every=0.01)
    worker.suspend()
    assert site.leases() == []
    with open_instance(site.installation.settings) as instance, monkeypatch.context() as patched:
        set_clock_ahead(patched, 600)
        assert OwnRuns(instance).fail_lost(site.installation) == []
        patched.setattr("guanaco_assets.defs.upkeep.runs.has_worker", lambda *_: asked.append(1) or True)
        asked = []
        OwnRuns(instance).fail_lost(site.installation)
        assert asked, "It was old enough to be ended, had its process been gone."
    worker.resume()
    site.wait_for_status(model, "deployed")
    assert [run["jobName"] for run in site.runs(model)].count("deploy") == 1


def terminate(site, model):
    [run] = [run for run in site.runs(model) if run["status"] == "STARTED"]
    answer = site.graphql("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run["runId"])
    assert answer["terminateRun"]["__typename"] == "TerminateRunSuccess"
    eventually(
        lambda: (
            {**run, "status": "CANCELED", "endTime": None} in [{**one, "endTime": None} for one in site.runs(model)]
        ),
        "its end",
    )


def test_cancelling_a_deployment_in_the_ui_frees_its_endpoint_with_the_run(site, hub, model):
    hub.stalled.clear()
    catch(site, model, "stress check", "engine")[0].suspend()
    terminate(site, model)
    assert site.workers() == []
    assert site.record(model)["failure_reason"] == "cancelled in Dagster"


@pytest.mark.soak
def test_a_profile_that_gets_sigterm_cleans_up_at_once_and_keeps_its_finished_levels(site, hub, model):
    hub.stalled.clear()
    [worker] = catch(site, model, "profiling: batch size 2", "run worker")
    [profiler] = victims(site, "predictor", "profiling")
    worker.terminate()
    site.wait_for(
        model, lambda record: record["measurement_errors"].get("latency_table") == "its run ended", every=0.05
    )
    assert profiler not in site.processes()
    assert_measured_and_serving(site, model)
    assert site.log(model).count("Batch size 1:") == 1

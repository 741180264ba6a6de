import dagster as dg
import pytest

from guanaco_assets import build_definitions
from guanaco_assets.definitions import defs
from guanaco_assets.defs.resources import as_its_sensor_meant, settings_tag
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.lifecycle.leases.teardown import deactivate, redeploy
from guanaco_assets.registry.leases import EXPIRED, Kind, Purpose
from guanaco_assets.settings import Settings, load_settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.clock import set_clock_ahead
from guanaco_assets_tests.defs.driving import add_run, run_job, tick
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.samples import add_submission


def requested(site, instance, sensor):
    return [(run.job_name, run.partition_key) for run in tick(site, instance, sensor).run_requests]


def fill_live_places(site):
    for _ in range(site.installation.settings.max_live):
        live = add_submission(site.installation.registry, "org/live", Status.DEPLOYED)
        with site.installation.registry.write() as registry:
            registry.leases.add(Kind.ENDPOINT, Purpose.LIVE, live)


def test_a_waiting_model_gets_a_partition_and_can_be_torn_down(site, instance):
    fill_live_places(site)
    cursor = tick(site, instance, "new_submissions").cursor
    waiting = add_submission(site.installation.registry)
    assert tick(site, instance, "new_submissions", cursor=cursor).run_requests == []
    assert waiting.id in instance.get_dynamic_partitions("submissions")
    assert run_job(instance, "teardown", waiting.id).success
    assert site.record(waiting.id)["failure_reason"] == "cancelled: torn down from Dagster"


def test_terminating_a_queued_deployment_cancels_it_until_it_is_redeployed(site, instance):
    model = add_submission(site.installation.registry)
    queued = add_run(instance, "deploy", "QUEUED", model.id)
    assert requested(site, instance, "new_submissions") == []
    instance.report_run_canceled(queued)
    assert requested(site, instance, "new_submissions") == []
    assert site.record(model.id)["failure_reason"] == "cancelled in Dagster"
    redeploy(site.installation, model.id, "ada")
    assert requested(site, instance, "new_submissions") == [(None, model.id)]


def test_terminating_a_queued_profile_cancels_that_and_nothing_else(site, instance):
    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    instance.report_run_canceled(add_run(instance, "profile", "QUEUED", model.id))
    for _ in range(2):
        assert requested(site, instance, "evaluations_due") == [("score", model.id)]
    record = site.record(model.id)
    assert (record["status"], record["measurement_errors"]) == ("deployed", {"latency_table": "cancelled in Dagster"})


def test_a_run_works_to_the_settings_by_which_its_sensor_found_it_due(site, instance, monkeypatch):
    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    profile, _ = tick(site, instance, "evaluations_due").run_requests
    monkeypatch.setenv("GUANACO_HARDWARE", "new")
    monkeypatch.setenv("GUANACO_LATENCY_TARGET", "p99<=1")
    # It has no weights, so its failure is what is filed.
    job = defs.resolve_job_def("profile")
    job.execute_in_process(instance=instance, partition_key=model.id, tags=profile.tags, raise_on_error=False)
    with site.installation.registry.read() as registry:
        assert [(one.hardware_name, one.final) for one in registry.measurements.of(model.id)] == [("local", True)]
    assert requested(site, instance, "evaluations_due") == [("score", model.id)]
    assert as_its_sensor_meant(load_settings(), profile.tags).target == site.installation.settings.target


@pytest.mark.parametrize(
    "then", [{"hardware": "old", "hardware_profiles": {"old": {}}}, {"battle_judge": "org/old"}, {"judge": "guard"}]
)
def test_a_run_that_cannot_do_what_its_sensor_meant_says_what_to_restart(then):
    with pytest.raises(RefusedError, match="Restart Dagster's code location"):
        as_its_sensor_meant(
            Settings(serving="kserve"), settings_tag(Settings(serving="kserve", **then), ["judged_battles", "score"])
        )


def test_another_teams_job_of_the_same_name_neither_holds_up_nor_cancels_a_model(site, instance):
    pending, deployed = (add_submission(site.installation.registry, status=one).id for one in ("pending", "deployed"))
    for job, model in (("deploy", pending), ("score", deployed)):
        add_run(instance, job, "STARTED", model, location="another team")
        instance.report_run_canceled(add_run(instance, job, "QUEUED", model, location="another team"))
    assert requested(site, instance, "new_submissions") == [(None, pending)]
    assert requested(site, instance, "evaluations_due") == [("profile", deployed), ("score", deployed)]


@pytest.mark.parametrize(
    ("job", "where", "lease", "is_ended"),
    [
        ("deploy", {}, None, True),
        ("deploy", {}, "done", True),
        ("deploy", {}, "held", False),
        ("__ASSET_JOB", {"assets": ["latency_table"]}, None, True),
        ("deploy", {"location": "another team"}, None, False),
        ("__ASSET_JOB", {"assets": ["leaderboard"], "location": "another team"}, None, False),
        ("nightly_report", {}, None, False),
        ("__ASSET_JOB", {"assets": ["their_asset"]}, None, False),
        # Guanaco's step is over, and theirs goes on in a process of its own.
        ("__ASSET_JOB", {"assets": ["sample_replies", "their_asset"]}, "done", False),
        # It was killed, and would keep its slot in the pool.
        ("__ASSET_JOB", {"assets": ["sample_replies", "their_asset"]}, EXPIRED, True),
    ],
)
def test_the_reaper_ends_only_guanacos_own_lost_runs(site, instance, monkeypatch, job, where, lease, is_ended):
    run = add_run(instance, job, "STARTED", **where)
    holder = lease and Holder(site.installation, "test", run_id=run.run_id)
    if lease not in (None, "held"):
        holder.close(lease)
    assert bool(OwnRuns(instance).fail_lost(site.installation)) == (lease == EXPIRED)
    set_clock_ahead(monkeypatch, 3600)
    OwnRuns(instance).fail_lost(site.installation)
    assert instance.get_run_by_id(run.run_id).is_failure == is_ended
    if holder:
        holder.close()


def test_the_reaper_leaves_a_run_that_is_between_two_processes(site, instance, monkeypatch):
    job = build_definitions(executor=dg.multiprocess_executor).resolve_implicit_global_asset_job_def()
    run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags={"guanaco/actor": "test"})
    Holder(site.installation, "test", run_id=run.run_id).close()
    set_clock_ahead(monkeypatch, 3600)
    assert OwnRuns(instance).fail_lost(site.installation) == []


def test_a_teardown_is_not_launched_beside_a_run_that_is_starting_on_the_model(site, instance):
    model = add_submission(site.installation.registry, status=Status.INACTIVE)
    with site.installation.registry.write() as registry:
        registry.submissions.update(model, teardown_at=registry.now)
    starting = add_run(instance, "profile", "STARTING", model.id)
    assert requested(site, instance, "teardowns_due") == []
    instance.report_run_failed(starting)
    assert requested(site, instance, "teardowns_due") == [(None, model.id)]


def test_the_fleet_says_which_model_has_which_status_and_why(site, instance):
    registry = site.installation.registry
    waiting, retired, failed = (add_submission(registry, status=one).id for one in ("pending", "deployed", "failed"))
    deactivate(site.installation, retired, "ada", "too chatty")
    run_job(instance, "teardown", retired)
    first = tick(site, instance, "reaper")
    [made] = first.asset_events
    assert [list(row.data.values()) for row in made.metadata["models"].records] == [
        [waiting, "pending", "queued", "submitted", ""],
        [failed, "failed", "", "a sample", ""],
        [retired, "torndown", "", "too chatty", ""],
    ]
    assert tick(site, instance, "reaper", cursor=first.cursor).asset_events == []


def test_the_measurement_pool_follows_the_setting_on_any_instance(tmp_path):
    (tmp_path / "dagster.yaml").write_text("concurrency: {pools: {default_limit: 1}}")
    with Site(tmp_path, max_temporary=6) as site, dg.DagsterInstance.from_config(str(tmp_path)) as theirs:
        theirs.event_log_storage.initialize_concurrency_limit_to_default("measurement")
        tick(site, theirs, "reaper")
        assert [(pool.name, pool.limit, pool.from_default) for pool in theirs.event_log_storage.get_pool_limits()] == [
            ("measurement", 6, False)
        ]

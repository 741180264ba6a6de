from pathlib import Path

import dagster as dg
import pytest
import yaml

from guanaco_assets.definitions import defs
from guanaco_assets.defs import assets, jobs
from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.lifecycle.leases.teardown import deactivate
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.harness import SMALL
from guanaco_assets_tests.samples import add_submission

ROOT = Path(__file__).parents[2]
PER_MODEL = [asset for asset in assets.ALL if asset.partitions_def]


@pytest.fixture
def instance(site, monkeypatch):
    for name, value in site.settings.items():
        monkeypatch.setenv(f"GUANACO_{name.upper()}", str(value))
    monkeypatch.setenv("DAGSTER_HOME", "")
    with open_instance(site.installation.settings) as opened:
        yield opened


def materialize(instance, submission_id, selection):
    instance.add_dynamic_partitions("submissions", [submission_id])
    result = dg.materialize(
        selection, instance=instance, resources=defs.resources, partition_key=submission_id, raise_on_error=False
    )
    made = {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}
    return result, made


def failure_of(result):
    return next(event.step_failure_data.error.message for event in result.all_events if event.is_step_failure)


def test_the_workspace_loads_with_the_public_names():
    [location] = yaml.safe_load((ROOT / "workspace.yaml").read_text())["load_from"]
    assert location["python_module"]["module_name"] == "guanaco_assets.definitions"
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    parents = {node.key.path[0]: [key.path[0] for key in node.parent_keys] for node in graph.asset_nodes}
    assert (
        parents.items()
        >= {
            "model_source": [],
            "quantized_weights": ["model_source"],
            "live_endpoint": ["quantized_weights"],
            "stress_report": ["live_endpoint"],
            "latency_table": ["quantized_weights"],
            "family_friendly_score": ["stress_report"],
            "fleet": [],
        }.items()
    )
    assert {key.name for key in graph.asset_check_keys} == {"weights_valid", "stress_passed"}
    assert {job.name for job in defs.jobs} >= {"submit", "deploy", "profile", "score", "teardown"}
    on = {sensor.name for sensor in defs.sensors if sensor.default_status == dg.DefaultSensorStatus.RUNNING}
    assert on >= {"new_submissions", "evaluations_due", "teardowns_due", "reaper"}


def test_the_checkouts_instance_settings_are_valid_and_send_no_telemetry(tmp_path):
    (tmp_path / "dagster.yaml").write_text((ROOT / "dagster.yaml").read_text())
    with dg.DagsterInstance.from_config(str(tmp_path)) as opened:
        assert not opened.telemetry_enabled


def test_a_key_that_is_no_submission_fails_saying_how_to_submit(instance):
    result, _ = materialize(instance, "org/model", [assets.latency_table])
    assert "guanaco submit SOURCE" in failure_of(result)


def test_the_submit_job_takes_no_token_and_no_path(instance, tiny_model):
    job = defs.resolve_job_def("submit")

    def launch(**config):
        run_config = {"ops": {"add_submission": {"config": config}}}
        return job.execute_in_process(run_config, instance=instance, raise_on_error=False)

    with pytest.raises(dg.DagsterInvalidConfigError, match="hf_token"):
        launch(model_repo="org/model", hf_token="secret")
    assert "not a Hugging Face model" in failure_of(launch(model_repo=str(tiny_model)))


def test_materializing_again_is_harmless_and_brings_no_retired_model_back(site, instance, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    config = {"ops": {"add_submission": {"config": {"model_repo": "org/tiny", "generation_params": SMALL}}}}
    defs.resolve_job_def("submit").execute_in_process(config, instance=instance)
    model, everything = "org-tiny_v1", {asset.key.path[0] for asset in PER_MODEL}

    urls = set()
    for _ in range(2):
        assert materialize(instance, model, PER_MODEL)[1] == everything
        urls.add(site.record(model)["endpoint_url"])
    assert (len(urls), len(site.workers()), site.statuses(model)) == (1, 2, ["pending", "deployed"])

    deactivate(site.installation, model, "ada", "resting")
    teardown = defs.resolve_job_def(jobs.teardown.name).execute_in_process(instance=instance, partition_key=model)
    assert [event.asset_key for event in teardown.get_asset_observation_events()] == [assets.live_endpoint.key]
    result, made = materialize(instance, model, PER_MODEL)
    assert (result.success, made) == (True, {"model_source", "quantized_weights", "latency_table"})
    assert materialize(instance, model, [assets.family_friendly_score])[1] == {"family_friendly_score"}
    assert site.statuses(model) == ["pending", "deployed", "inactive", "torndown"]
    assert site.workers() == site.leases() == []
    assert site.log(model).count("Converting") == 1


def test_every_asset_of_a_failed_model_skips_with_the_reason(site, instance):
    failed = add_submission(site.installation.registry, status=Status.FAILED)
    for asset in PER_MODEL[1:]:
        result, made = materialize(instance, failed.id, [asset])
        assert (result.success, made) == (True, set())
        assert any("guanaco redeploy" in entry.user_message for entry in instance.all_logs(result.run_id))


def test_a_chart_that_cannot_be_drawn_does_not_cost_the_measurement(site, instance, tiny_model, monkeypatch):
    model = site.submit(tiny_model)
    monkeypatch.setattr("guanaco_assets.measurement.chart.latency_chart", lambda _: 1 / 0)
    result, _ = materialize(instance, model, [assets.quantized_weights, assets.latency_table])
    assert result.success
    assert site.record(model)["latencies"]

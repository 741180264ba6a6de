from pathlib import Path

import dagster as dg
import pytest
import yaml

from guanaco_assets.definitions import defs
from guanaco_assets.defs import jobs
from guanaco_assets.defs.names import OWN_ASSETS, OWN_JOBS
from guanaco_assets.lifecycle.leases.teardown import deactivate
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import PER_MODEL, deploy, failure_of, materialize, run_job
from guanaco_assets_tests.harness import SMALL
from guanaco_assets_tests.samples import add_submission

ROOT = Path(__file__).parents[2]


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
            "sample_replies": ["quantized_weights"],
            "coherence": ["quantized_weights"],
            "correctness": ["sample_replies"],
            "family_friendly_score": ["sample_replies"],
            "leaderboard": ["battles"],
            "fleet": [],
        }.items()
    )
    assert all(node.kinds and node.description for node in graph.asset_nodes)
    assert [node.key.path[0] for node in graph.asset_nodes if not node.code_version] == ["battles"]
    assert {key.name for key in graph.asset_check_keys} == {"weights_valid", "stress_passed", "coherent"}
    assert {job.name for job in defs.jobs} == OWN_JOBS - {"run_evaluations"}
    assert set(parents) == OWN_ASSETS
    on = {sensor.name for sensor in defs.sensors if sensor.default_status == dg.DefaultSensorStatus.RUNNING}
    assert on >= {"new_submissions", "evaluations_due", "teardowns_due", "reaper"}


def test_the_checkouts_instance_settings_are_valid_and_send_no_telemetry(tmp_path):
    (tmp_path / "dagster.yaml").write_text((ROOT / "dagster.yaml").read_text())
    with dg.DagsterInstance.from_config(str(tmp_path)) as opened:
        assert not opened.telemetry_enabled


def test_a_key_that_is_no_submission_fails_saying_how_to_submit(instance):
    result, _ = materialize(instance, "org/model", ["latency_table"])
    assert "guanaco submit SOURCE" in failure_of(result)


def test_the_submit_job_takes_no_token_and_no_path(instance, tiny_model):
    job = defs.resolve_job_def("submit")

    def launch(**config):
        run_config = {"ops": {"add_submission": {"config": config}}}
        return job.execute_in_process(run_config, instance=instance, raise_on_error=False)

    with pytest.raises(dg.DagsterInvalidConfigError, match="hf_token"):
        launch(model_repo="org/model", hf_token="secret")
    assert "not a Hugging Face model" in failure_of(launch(model_repo=str(tiny_model)))


@pytest.mark.slow
def test_materializing_again_is_harmless_and_brings_no_retired_model_back(site, instance, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    config = {"ops": {"add_submission": {"config": {"model_repo": "org/tiny", "generation_params": SMALL}}}}
    defs.resolve_job_def("submit").execute_in_process(config, instance=instance)
    model, everything = "org-tiny_v1", set(PER_MODEL)

    urls = set()
    for _ in range(2):
        assert materialize(instance, model, PER_MODEL)[1] == everything
        urls.add(site.record(model)["endpoint_url"])
    assert (len(urls), len(site.workers()), site.statuses(model)) == (1, 2, ["pending", "deployed"])

    deactivate(site.installation, model, "ada", "resting")
    defs.resolve_job_def(jobs.teardown.name).execute_in_process(instance=instance, partition_key=model)
    result, made = materialize(instance, model, PER_MODEL)
    assert (result.success, made) == (True, everything - {"live_endpoint", "stress_report"})
    assert materialize(instance, model, ["family_friendly_score"])[1] == {"family_friendly_score"}
    assert site.log(model).count("Sampling replies") == 1
    assert (
        site.log(model).count("A temporary endpoint is ready") == 4
    )  # Three latency tables, and the retired coherence.
    assert site.statuses(model) == ["pending", "deployed", "inactive", "torndown"]
    assert site.workers() == site.leases() == []
    assert site.log(model).count("Converting") == 1


def test_every_asset_of_a_failed_model_fails_with_the_reason_and_the_mend(site, instance):
    failed = add_submission(site.installation.registry, status=Status.FAILED)
    for result in [
        run_job(instance, "deploy", failed.id),
        *(materialize(instance, failed.id, [one])[0] for one in PER_MODEL),
    ]:
        assert f"has failed: a sample. `guanaco redeploy {failed.id}`" in failure_of(result)
        assert result.get_asset_materialization_events() == []
    assert site.record(failed.id)["measurement_errors"] == {}


@pytest.mark.parametrize("asked", [["live_endpoint"], ["live_endpoint", "stress_report"], ["stress_report"]])
def test_a_run_that_makes_nothing_for_a_retired_model_fails_saying_why(site, instance, asked):
    retired = add_submission(site.installation.registry, status=Status.TORNDOWN)
    result, _ = materialize(instance, retired.id, asked)
    assert f"This run made nothing: {retired.id} is torndown, and only `guanaco redeploy" in failure_of(result)
    result, made = materialize(instance, retired.id, ["model_source", *asked])
    assert (result.success, made) == (True, {"model_source"})


@pytest.mark.slow
def test_checks_that_are_run_with_no_partition_cover_every_deployed_model(site, instance, tiny_model, monkeypatch):
    def execute_all():
        job = defs.resolve_implicit_global_asset_job_def()
        checks = job.get_subset(
            asset_selection=set(), asset_check_selection=set(job.asset_layer.asset_graph.asset_check_keys)
        )
        result = checks.execute_in_process(instance=instance, raise_on_error=False)
        return result, {one.check_name: one for one in result.get_asset_check_evaluations()}

    assert "No model is deployed" in failure_of(execute_all()[0])
    model = deploy(site, instance, tiny_model)
    result, checks = execute_all()
    assert (result.success, {name: one.passed for name, one in checks.items()}) == (
        True,
        {"weights_valid": True, "stress_passed": True, "coherent": False},  # It has no coherence yet.
    )
    monkeypatch.setenv("GUANACO_STRESS_TIMEOUT_SECONDS", "0.00001")
    [row] = execute_all()[1]["stress_passed"].metadata["models"].records
    assert (row.data["id"], row.data["passed"], site.record(model)["status"]) == (model, False, "deployed")


def test_the_redeploy_job_queues_a_retired_model_once(site, instance):
    retired = add_submission(site.installation.registry, status=Status.TORNDOWN)
    assert run_job(instance, "redeploy", retired.id).success
    assert "is pending already" in failure_of(run_job(instance, "redeploy", retired.id))
    assert site.record(retired.id)["generation"] == 2


@pytest.mark.parametrize(
    "choice",
    [
        {"run_config": {"ops": {"latency_table": {"config": {"hardware": "h100"}}}}},
        {"tags": {"guanaco/hardware": "h100"}},
    ],
)
def test_hardware_is_chosen_in_the_config_or_by_a_tag(site, instance, choice):
    model = add_submission(site.installation.registry, status=Status.TORNDOWN)
    with site.installation.registry.write() as registry:
        stored = {"uri": "uri", "profile": "q8", "file_format": "gguf", "format_version": 1, "size_bytes": 1}
        registry.weights.attach(model.id, "model", "key", stored)
    materialize(instance, model.id, ["latency_table"], **choice)
    assert site.record(model.id)["measurement_errors"]["latency_table"].startswith("on h100: The only hardware here")


@pytest.mark.slow
def test_a_chart_that_cannot_be_drawn_does_not_cost_the_measurement(site, instance, tiny_model, monkeypatch):
    model = site.submit(tiny_model)
    monkeypatch.setattr("guanaco_assets.measurement.latency.chart.latency_chart", lambda *_: 1 / 0)
    result, _ = materialize(instance, model, ["quantized_weights", "latency_table"])
    assert result.success
    assert site.record(model)["latencies"]

"""Guanaco in a team's project, with a home that the team names: by the resource, or by the component."""

import json
import tomllib
from importlib import import_module
from pathlib import Path

import dagster as dg
import pytest
from dagster.components.core.package_entry import DG_PLUGIN_ENTRY_POINT_GROUP, get_package_objects_in_module
from dagster.components.testing import create_defs_folder_sandbox

from guanaco_assets import GuanacoComponent, GuanacoResource, build_definitions
from guanaco_assets.defs.launching.loading import load_definitions
from guanaco_assets.errors import RefusedError
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import run_job
from guanaco_assets_tests.harness import BRIEF, Site
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.samples import add_submission

COUNTED = """
from guanaco_assets import evaluation

@evaluation
def counted(replies):
    return {"rows": len(replies)}
"""


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """The team's own Dagster instance. GUANACO_HOME names another home, which nothing may touch."""
    with Site(tmp_path / "other", empty=True) as other, dg.instance_for_test() as instance:
        monkeypatch.setenv("GUANACO_HOME", str(other.home))
        yield instance
        assert not other.home.exists()


@pytest.fixture
def project(monkeypatch):
    with create_defs_folder_sandbox() as sandbox:
        monkeypatch.syspath_prepend(sandbox.project_root / "src")
        yield sandbox


def scaffold(project, **attributes):
    contents = {"type": "guanaco_assets.GuanacoComponent", "attributes": attributes}
    folder = project.scaffold_component(GuanacoComponent, "models", defs_yaml_contents=contents)
    (folder / "own.py").write_text(COUNTED)
    return folder


def load(project):
    return dg.load_from_defs_folder(path_within_project=project.project_root)


def tick(instance, definitions, sensor):
    """With the definitions' own resources."""
    repository = definitions.get_repository_def()
    resources = {name: definitions.resources[name] for name in ("guanaco", "installation")}
    with dg.build_sensor_context(
        instance_ref=instance.get_ref(), repository_def=repository, resources=resources
    ) as context:
        return repository.get_sensor_def(sensor).evaluate_tick(context).run_requests


@pytest.mark.slow
def test_a_scaffolded_project_takes_a_model_to_a_measured_record(site, theirs, project, tiny_model, monkeypatch):
    settings = {**BRIEF, "hardware": "the-teams-box"}
    (site.home / "guanaco.toml").write_text("".join(f"{key} = {json.dumps(one)}\n" for key, one in settings.items()))
    monkeypatch.setenv("MODELS_HOME", str(site.home))
    scaffold(project, home="{{ env.MODELS_HOME }}", evaluations=[".own.counted"])
    definitions, model = load(project), submitted(site, tiny_model).id

    jobs = []
    for sensor in ("new_submissions", "evaluations_due", "evaluations_due"):
        for request in tick(theirs, definitions, sensor):
            jobs.append(request.job_name or "deploy")
            definitions.resolve_job_def(jobs[-1]).execute_in_process(
                instance=theirs, partition_key=model, asset_selection=request.asset_selection, tags=request.tags
            )
    assert run_job(theirs, "teardown", model, definitions).success

    assert jobs == ["deploy", "profile", "score", "run_evaluations"]
    record, guanaco = site.record(model), definitions.resources["guanaco"]
    assert (site.statuses(model)[1], record["status"], record["measurement_errors"]) == ("deployed", "torndown", {})
    assert record["family_friendly"]
    assert record["evaluations"] == {"counted": {"rows": len(guanaco.replies(model))}}
    assert set(guanaco.latencies()["hardware"]) == {"the-teams-box"}
    assert site.leases() == []


@pytest.mark.filterwarnings("error::dagster.BetaWarning")
def test_the_component_finds_its_home_beside_its_file_and_leaves_the_executor_to_the_project(project):
    folder = scaffold(project, home="state", evaluations=[f"{project.project_name}.defs.models.own.counted"])
    definitions = load(project)
    assert (definitions.resources["guanaco"].home, definitions.executor) == (str(folder / "state"), None)
    assert definitions.resolve_assets_def("counted")


@pytest.mark.parametrize("name", ["counted", ".absent.counted", ".own.countd", ".own"])
def test_an_evaluation_that_the_component_cannot_find_is_named(project, name):
    scaffold(project, evaluations=[name])
    with pytest.raises(Exception, match="models") as raised:
        load(project)
    assert f"The evaluation {name} in " in str(raised.getrepr())


def test_the_entry_point_leads_dg_to_the_component():
    points = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["entry-points"]
    [module] = points[DG_PLUGIN_ENTRY_POINT_GROUP].values()
    assert dict(get_package_objects_in_module(import_module(module))) == {"GuanacoComponent": GuanacoComponent}


@pytest.mark.parametrize("given", [lambda home: home, lambda _: dg.EnvVar("MODELS_HOME")], ids=["path", "variable"])
def test_one_resource_names_the_home_for_jobs_sensors_and_a_teams_assets(site, theirs, monkeypatch, given):
    @dg.asset
    def statuses(guanaco: GuanacoResource) -> list:
        return list(guanaco.records()["status"])

    resource = GuanacoResource(home=given(site.home))
    own = dg.Definitions(assets=[statuses], resources={"guanaco": resource})
    definitions = dg.Definitions.merge(build_definitions(guanaco=resource), own)
    monkeypatch.setenv("MODELS_HOME", str(site.home))
    model = add_submission(site.installation.registry, status=Status.TORNDOWN).id

    assert run_job(theirs, "redeploy", model, definitions).success
    assert [request.partition_key for request in tick(theirs, definitions, "new_submissions")] == [model]
    made = definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=theirs, asset_selection=[statuses.key, dg.AssetKey("fleet")]
    )
    assert made.output_for_node("statuses") == list(resource.records()["status"]) == ["pending"]


def test_a_resource_that_names_no_home_is_explained():
    with pytest.raises(RefusedError, match="comes from MODELS_HOME, which is not set"):
        GuanacoResource(home=dg.EnvVar("MODELS_HOME")).records()
    with pytest.raises(RefusedError, match="The home ~nobody-here/x starts with an unknown user"):
        GuanacoResource(home="~nobody-here/x").records()
    with pytest.raises(RefusedError, match=r"is a str\. Pass guanaco=GuanacoResource"):
        build_definitions(guanaco="/srv/guanaco")


def test_a_command_refuses_definitions_for_another_home(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file, home = tmp_path / "team.py", tmp_path / "theirs"
    file.write_text(f"from guanaco_assets import *\ndefs = build_definitions(guanaco=GuanacoResource(home='{home}'))")
    assert load_definitions(Settings(definitions=str(file), home=home))
    with pytest.raises(RefusedError, match=f"Set GUANACO_HOME={home}"):
        load_definitions(Settings(definitions=str(file), home=tmp_path / "ours"))

import dagster as dg
import pytest

from guanaco_assets.definitions import defs
from guanaco_assets.defs.arena import leaderboard_policy, new_battles
from guanaco_assets.defs.assets import live_endpoint, observe_statuses
from guanaco_assets.lifecycle.competition.leaderboard import refit
from guanaco_assets_tests.defs.driving import add_run
from guanaco_assets_tests.lifecycle.arena_field import RIVAL, Field
from guanaco_assets_tests.web.measured import add_capacity


@pytest.fixture
def field(site, monkeypatch):
    settings = {"leaderboard_refresh_seconds": 0, "retire_keep_best": 0}
    for name, value in settings.items():
        monkeypatch.setenv(f"GUANACO_{name.upper()}", str(value))
    made = Field(site.installation)
    made.configure(**settings)
    return made


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as made:
        yield made


def asks_for_a_run(sensor, field, instance):
    context = dg.build_sensor_context(instance=instance, resources={"installation": field.installation})
    return bool(sensor(context).run_requests)


def run(job, instance):
    return defs.resolve_job_def(job).execute_in_process(instance=instance, tags={"guanaco/actor": "test"})


def test_votes_lead_to_a_refresh_and_only_then_to_a_retirement(field, instance):
    def asking():
        return [sensor.name for sensor in (new_battles, leaderboard_policy) if asks_for_a_run(sensor, field, instance)]

    loser = field.deploy("a")
    assert asking() == []
    field.play(loser, wins=10, losses=90, refresh=False)
    assert asking() == ["new_battles"]
    [made] = run("refresh_leaderboard", instance).asset_materializations_for_node("leaderboard")
    assert [row.data["name"] for row in made.metadata["standings"].records] == [RIVAL, loser]
    assert "data:image/png;base64,iVBOR" in made.metadata["intervals"].value
    assert "frontier" not in made.metadata
    assert asking() == ["leaderboard_policy"]
    retiring = run("retire", instance)
    observe_statuses(instance, field.installation, [loser])
    seen = instance.fetch_observations(live_endpoint.key, 1).records[0].asset_observation
    assert (seen.partition, instance.get_run_by_id(retiring.run_id).tags["guanaco/retired"]) == (loser, loser)
    assert field.record(loser)["retirement"]["explanation"] in seen.metadata["reason"].value
    assert (field.record(loser)["status"], asking()) == ("inactive", ["new_battles"])
    [made] = run("refresh_leaderboard", instance).asset_materializations_for_node("leaderboard")
    assert ([row.data["status"] for row in made.metadata["standings"].records], asking()) == (
        ["outside", "inactive"],
        [],
    )


def test_with_a_price_the_asset_plots_the_frontier(field, instance, monkeypatch):
    cheap, beaten = field.deploy("a"), field.deploy("b")
    for name, wins, rate in ((cheap, 80, 10), (beaten, 20, 1)):
        field.play(name, wins=wins, losses=100 - wins)
        add_capacity(field.registry, name, rate, within=None)
    monkeypatch.setenv("GUANACO_PRICE_PER_HOUR", "3.6")
    [made] = run("refresh_leaderboard", instance).asset_materializations_for_node("leaderboard")
    [row] = made.metadata["frontier_models"].records
    assert (row.data["name"], row.data["cost_per_1000"]) == (cheap, 0.1)
    assert "data:image/png;base64,iVBOR" in made.metadata["frontier"].value


def test_a_fit_by_a_command_or_a_new_anchor_refreshes_the_asset(field, instance):
    run("refresh_leaderboard", instance)
    field.play(field.deploy("a"), wins=3, losses=1)
    assert asks_for_a_run(new_battles, field, instance)
    run("refresh_leaderboard", instance)
    field.configure(anchor_model=RIVAL.upper())
    assert asks_for_a_run(new_battles, field, instance)
    refit(field.installation)
    with field.registry.read() as registry:
        assert registry.leaderboard.of([RIVAL])[RIVAL].rating == 1114


def test_refreshes_come_one_at_a_time_and_not_too_often(field, instance):
    run("refresh_leaderboard", instance)
    field.play(field.deploy("a"), wins=1, refresh=False)
    field.configure(leaderboard_refresh_seconds=3600)
    assert not asks_for_a_run(new_battles, field, instance)
    field.configure(leaderboard_refresh_seconds=0)
    assert asks_for_a_run(new_battles, field, instance)
    add_run(instance, "refresh_leaderboard", "STARTED", location="another team")
    assert asks_for_a_run(new_battles, field, instance)
    add_run(instance, "refresh_leaderboard", "STARTED")
    assert not asks_for_a_run(new_battles, field, instance)

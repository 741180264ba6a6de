import time
from pathlib import Path
from unittest.mock import patch

import dagster as dg
import pytest
import sqlalchemy as sa
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteInstigatorOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, TickData, TickStatus

from guanaco_assets.definitions import defs
from guanaco_assets.defs.upkeep import history
from guanaco_assets.defs.upkeep.runs import OwnRuns
from guanaco_assets.lifecycle.competition.battles import register
from guanaco_assets.lifecycle.leases.holder import Holder
from guanaco_assets.registry.tables import leases
from guanaco_assets_tests.defs.driving import add_run, tick
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.arena_field import Field

FLEET, LEADERBOARD = dg.AssetKey("fleet"), dg.AssetKey("leaderboard")
AT_ONCE = 1e-6


@pytest.fixture
def site(tmp_path, database, monkeypatch):
    monkeypatch.setenv("DAGSTER_POSTGRES_URL", "")
    with Site(tmp_path, **database) as made:
        yield made


def trim(site, instance, seconds=AT_ONCE):
    """As if the machine were fast enough to finish in one pass."""
    Field(site.installation).configure(history_seconds=seconds)
    with patch.object(history, "_SECONDS_A_PASS", 600):
        return history.trim_history(OwnRuns(instance), site.installation)


def finished(instance, job, tags=None, failed=False, **options):
    run = add_run(instance, job, "STARTED", **options)
    instance.add_run_tags(run.run_id, tags or {"note": "a sample"})
    (instance.report_run_failed if failed else instance.report_run_canceled)(run)
    return run.run_id


def refresh(instance):
    job = defs.resolve_job_def("refresh_leaderboard")
    return job.execute_in_process(instance=instance, tags={"guanaco/actor": "test"}).run_id


def stored(site, instance):
    """The names of Dagster's files, and the rows in each of its tables."""
    rows = {}
    events = instance.event_log_storage
    connections = (instance.run_storage.connect, events.index_connection, lambda: events.run_connection(""))
    for number, connect in enumerate(connections):
        with connect() as connection:
            for table in sa.inspect(connection).get_table_names():
                rows[number, table] = connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()
    return sum(file.is_file() for file in Path(instance.root_directory).rglob("*")), rows


def test_refreshes_and_fleet_reports_leave_nothing_behind_but_the_latest(site, instance):
    def work(times):
        for number in range(times):
            last = refresh(instance)
            instance.report_runless_asset_event(dg.AssetMaterialization(FLEET, metadata={"number": number}))
        return last

    work(1)
    assert trim(site, instance) == []
    steady = stored(site, instance)
    last = work(2)
    grown = stored(site, instance)
    assert (trim(site, instance, seconds=3600), stored(site, instance)) == ([], grown)
    assert grown != steady
    assert (trim(site, instance), stored(site, instance)) == ([], steady)
    assert [one.run_id for one in instance.fetch_materializations(LEADERBOARD, 9).records] == [last]
    [fleet] = instance.fetch_materializations(FLEET, 9).records
    assert fleet.asset_materialization.metadata["number"].value == 1


def test_only_finished_routine_runs_of_our_own_go(site, instance):
    routine = [
        finished(instance, "refresh_leaderboard", failed=True),
        finished(instance, "retire"),
        finished(instance, "__ASSET_JOB", assets=["fleet", "leaderboard"]),
    ]
    kept = [
        refresh(instance),  # It made the latest materialization, though a later run failed.
        finished(instance, "refresh_leaderboard", location="another team"),
        add_run(instance, "refresh_leaderboard", "STARTED").run_id,
        finished(instance, "refresh_leaderboard", failed=True),
        finished(instance, "retire", {"guanaco/retired": "org-model_v1"}),
        finished(instance, "retire"),
        finished(instance, "submit"),
        finished(instance, "deploy", submission_id="org-model_v1"),
        finished(instance, "a_teams_job", assets=["leaderboard", "report"]),
        finished(instance, "__ASSET_JOB", assets=["leaderboard", "report"]),
        finished(instance, "__ASSET_JOB"),
        finished(instance, "__ASSET_JOB", assets=["latency_table"], submission_id="org-model_v1"),
        finished(instance, "__ASSET_JOB", assets=["fleet"]),
    ]
    assert set(instance.get_run_ids()) == {*routine, *kept}
    trim(site, instance)
    assert set(instance.get_run_ids()) == set(kept)


def test_old_ticks_go_unless_they_launched_a_models_run_or_are_a_teams(site, instance):
    states = []
    for location, name in [("guanaco", "new_battles"), ("guanaco", "new_submissions"), ("another team", "reaper")]:
        repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
        state = InstigatorState(
            RemoteInstigatorOrigin(repository, name), InstigatorType.SENSOR, InstigatorStatus.RUNNING
        )
        states.append(instance.add_instigator_state(state))
        for status, age in [(TickStatus.SUCCESS, 7300), (TickStatus.SKIPPED, 7200), (TickStatus.SKIPPED, 0)]:
            known_by = (state.instigator_origin_id, name, InstigatorType.SENSOR)
            instance.create_tick(TickData(*known_by, status, time.time() - age, [], selector_id=state.selector_id))
    trim(site, instance, seconds=3600)
    left = [[one.status.value for one in instance.get_ticks(s.instigator_origin_id, s.selector_id)] for s in states]
    assert left == [["SKIPPED"], ["SKIPPED", "SUCCESS"], ["SKIPPED", "SKIPPED", "SUCCESS"]]


def test_a_pass_is_short_and_the_next_comes_early_only_while_it_is_behind(site, instance, monkeypatch):
    def passed():
        history.trim_history(OwnRuns(instance), site.installation)
        return instance.get_runs_count()

    monkeypatch.setattr(history, "_SECONDS_A_PASS", 0)
    for _ in range(3):
        finished(instance, "retire")
    Field(site.installation).configure(history_seconds=AT_ONCE)
    assert [passed(), passed(), passed()] == [2, 1, 1]
    Field(site.installation).configure(history_seconds=86400)
    assert history.trim_history(OwnRuns(None), site.installation) == []  # It does not so much as ask Dagster.


def test_the_reaper_trims_and_outlives_a_fault_in_doing_so(site, instance):
    Holder(site.installation, "test").close()
    finished(instance, "retire"), finished(instance, "retire")
    Field(site.installation).configure(history_seconds=AT_ONCE)
    with patch.object(history, "_delete_run", side_effect=OSError("no rights")):
        assert tick(site, instance, "reaper").asset_events
        assert trim(site, instance) == ["Old history stays for now: OSError: no rights"]
    tick(site, instance, "reaper")
    with site.installation.registry.read() as registry:
        assert (instance.get_runs_count(), registry.connection.execute(leases.select()).all()) == (1, [])


def test_the_leaderboard_of_a_large_field_is_a_small_event_and_no_other_event_repeats_it(site, instance):
    field = Field(site.installation)
    for number in range(60):
        name, _ = register(site.installation, f"some-organization-model-{number}_v1", "test")
        field.play(name, wins=1 + number % 7, losses=1 + number % 5, refresh=False)
    events = instance.all_logs(refresh(instance))
    *others, largest = sorted(events, key=lambda event: len(dg.serialize_value(event)))
    assert len(dg.serialize_value(others[-1])) < 3_000
    assert len(dg.serialize_value(largest)) < 40_000
    shown = largest.asset_materialization.metadata
    assert (len(shown["standings"].records), shown["not_listed"].value) == (20, "41 more: see `guanaco leaderboard`")

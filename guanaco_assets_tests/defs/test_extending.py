"""A team's evaluations and assets beside Guanaco's, on the real engine."""

import asyncio
import functools
import json
import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pandas as pd
import pytest
import requests

from guanaco_assets import GuanacoResource, build_definitions, evaluation
from guanaco_assets.defs.launching.loading import load_definitions
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.capacity import of_kind
from guanaco_assets.registry.leases import Kind, Purpose
from guanaco_assets.settings import Settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import deploy, failure_of, materialize, run_job, tick
from guanaco_assets_tests.samples import add_sample, add_submission

EXAMPLE = Path(__file__).parents[2] / "examples" / "team_definitions.py"
STARTED = "A temporary endpoint is ready"


@evaluation
def length(replies):
    """How long the replies are."""
    return {
        "mean": replies["reply"].str.len().mean(),
        "rows": np.int64(len(replies)),
        "undefined": np.nan,
        "absent": pd.NA,
    }


@evaluation
def greeting(endpoint):
    asked = [{"role": "user", "content": "Hello"}]
    replies = [endpoint.reply(form) for form in ("Hello", asked, {"messages": asked})]
    through_url = requests.post(
        f"{endpoint.url}/v1/chat/completions", json={"model": endpoint.model, "messages": asked}, timeout=60
    )
    return {"replies": sum(isinstance(reply, str) for reply in replies), "status": through_url.status_code}


@evaluation
def both(replies, endpoint):
    return {"answered": isinstance(endpoint.reply(replies["messages"][0]), str)}


@evaluation
def broken(replies):
    return {"share": 1 / 0}


@pytest.fixture
def retired(site, instance, tiny_model):
    """It was torn down before it had any replies."""
    model = deploy(site, instance, tiny_model)
    run_job(instance, "teardown", model)
    return model


@pytest.mark.slow
def test_a_retired_models_endpoint_is_started_once_and_is_gone_before_a_teams_asset_runs(site, instance, retired):
    workers = []

    @dg.asset(partitions_def=dg.DynamicPartitionsDefinition(name="submissions"), deps=["sample_replies"])
    def downstream() -> None:
        workers.append(site.workers())

    ours = build_definitions(evaluations=[length, greeting, both, broken])
    definitions = dg.Definitions.merge(ours, dg.Definitions(assets=[downstream]))
    sound = {"sample_replies", "coherence", "family_friendly_score", "length", "greeting", "both", "downstream"}

    result, made = materialize(instance, retired, [*sound, "broken"], definitions)

    assert (made, workers, site.log(retired).count(STARTED)) == (sound, [[]], 1)
    assert site.workers() == site.leases() == []
    record, replies = site.record(retired), GuanacoResource().replies(retired)
    assert record["evaluations"] == {
        "length": {
            "mean": pytest.approx(replies["reply"].str.len().mean()),
            "rows": len(replies),
            "undefined": None,
            "absent": None,
        },
        "greeting": {"replies": 3, "status": 200},
        "both": {"answered": 1},
    }
    [(name, error)] = record["measurement_errors"].items()
    assert (name, record["status"]) == ("broken", "torndown")
    assert error.startswith(f"ZeroDivisionError: division by zero (at {__file__}, line ")
    assert error in failure_of(result)
    assert "greeting: replies 3; status 200" in site.command("show", retired).stdout
    assert GuanacoResource().records().loc[0, "evaluations.greeting.replies"] == 3

    # With the replies stored, what reads them needs neither an endpoint nor the weights.
    site.command("prune", "--retired-before", "2100-01-01", "--delete")
    reading = {"sample_replies", "family_friendly_score", "length"}
    assert materialize(instance, retired, reading, definitions)[1] == reading
    assert site.log(retired).count(STARTED) == 1


@pytest.mark.slow
def test_a_new_conversation_set_is_sampled_anew_by_whatever_reads_it(site, instance, retired, monkeypatch):
    definitions, file = build_definitions(evaluations=[length]), site.folder / "chats.jsonl"
    file.write_text(
        '{"id": "q1", "messages": [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}]}'
    )
    versions = []
    for conversations in ("", str(file), ""):
        monkeypatch.setenv("GUANACO_CONVERSATIONS_FILE", conversations)
        assert materialize(instance, retired, ["length"], definitions)[1] == {"length"}
        first = GuanacoResource().replies(retired).iloc[0]
        versions.append(first["conversations_version"])
        if conversations:
            assert (first["conversation_id"], first["reference"]) == ("q1", "4")
            assert first["messages"] == [{"role": "user", "content": "2+2?"}]
    assert versions[0] == versions[2] != versions[1]
    assert site.log(retired).count(STARTED) == 2


@pytest.mark.slow
def test_the_example_runs_under_guanaco_run_and_its_asset_materializes(site, instance, tiny_model):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    needs = ["--require", "evaluations.echo_rate.share<=1", "--require", "evaluations.echo_rate.share>1,capacity.low>0"]
    file, team = site.submission_file(tiny_model), {"GUANACO_DEFINITIONS": str(EXAMPLE)}
    done = site.command("run", file, *needs, "--json", env=team, status=1)
    assert "met: 1 of 3\nMissed evaluations.echo_rate.share>1 (it has " in done.stderr
    assert "Not reached: capacity.low>0" in done.stderr
    record = json.loads(done.stdout)
    with pytest.raises(RefusedError, match=r"no evaluation named echo_rat\. Did you mean echo_rate"):
        load_definitions(Settings(definitions=str(EXAMPLE), require="evaluations.echo_rat.share<1"))
    assert 0 <= record["evaluations"]["echo_rate"]["share"] <= 1

    definitions, model = load_definitions(Settings(definitions=str(EXAMPLE))), record["submission_id"]
    [made] = materialize(instance, model, ["longest_reply"], definitions)[0].get_asset_materialization_events()
    assert (
        made.materialization.metadata["characters"].value == GuanacoResource().replies(model)["reply"].str.len().max()
    )


def test_the_sensors_run_evaluations_after_the_built_in_ones_and_hold_the_teardown_for_them(site, instance):
    definitions = build_definitions(evaluations=[length, greeting])
    model = add_submission(site.installation.registry, status=Status.DEPLOYED, evaluate_only=True)

    def settle(*kinds):
        with site.installation.registry.write() as registry:
            for kind in kinds:
                registry.measurements.add_failure(model, kind, "local", "a sample", final=True)
        runs = [
            run
            for one in ("evaluations_due", "teardowns_due")
            for run in tick(site, instance, one, definitions).run_requests
        ]
        return [[key.path[0] for key in run.asset_selection or ()] or run.job_name or "teardown" for run in runs]

    assert settle() == ["profile", "score"]
    assert settle(Purpose.PROFILE, Purpose.SCORE) == [["coherence"]]
    assert settle("coherence") == [["length", "greeting"]]
    assert settle("evaluations.length") == [["greeting"]]
    assert settle("evaluations.greeting") == ["teardown"]


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (0.5, "It returned 0.5"),
        ({}, "It returned {}"),
        ({"a": "high"}, "Its 'a' is a str"),
        ({"a": np.ones(2)}, "2 scores for 0 rows"),
    ],
)
def test_an_evaluation_that_returns_no_named_numbers_is_told_so(site, instance, returned, words):
    @evaluation
    def odd(replies):
        return returned

    model = add_submission(site.installation.registry, status=Status.TORNDOWN)
    with site.installation.registry.write() as registry:
        add_sample(registry, model)
    materialize(instance, model.id, ["odd"], build_definitions(evaluations=[odd]))
    assert words in site.record(model.id)["measurement_errors"]["odd"]


def test_a_decorator_above_the_evaluation_runs_and_a_cancelled_task_fails_it_for_good(site, instance, monkeypatch):
    @functools.wraps(length)
    def wrapper(replies):
        raise asyncio.CancelledError

    model = add_submission(site.installation.registry, status=Status.TORNDOWN)
    with site.installation.registry.write() as registry:
        add_sample(registry, model)
    materialize(instance, model.id, ["length"], build_definitions(evaluations=[wrapper]))
    assert "length failed: CancelledError" in site.log(model.id)


@pytest.mark.slow
def test_where_pools_count_steps_no_place_is_kept_between_them(site, instance, retired):
    held = []

    @evaluation
    def first(endpoint):
        held.append(endpoint.url)
        return {"n": 1}

    (site.folder / "theirs").mkdir()
    with dg.DagsterInstance.from_config(str(site.folder / "theirs")) as theirs:
        materialize(theirs, retired, ["first", "greeting"], build_definitions(evaluations=[first, greeting]))
    assert (len(held), site.log(retired).count(STARTED)) == (1, 2)


def test_a_teams_blocking_check_fails_the_deployment_once(site, instance, tiny_model):
    @dg.asset_check(asset="quantized_weights", blocking=True)
    def licensed():
        return dg.AssetCheckResult(passed=False)

    definitions = dg.Definitions.merge(build_definitions(), dg.Definitions(asset_checks=[licensed]))
    model = site.submit(tiny_model)
    instance.add_dynamic_partitions("submissions", [model])
    definitions.resolve_job_def("deploy").execute_in_process(
        instance=instance, partition_key=model, tags={"guanaco/actor": "test"}, raise_on_error=False
    )
    assert tick(site, instance, "new_submissions", definitions).run_requests == []
    assert "the check quantized_weights_licensed failed" in site.record(model)["failure_reason"]


def test_a_teardown_does_not_need_the_teams_io_manager_or_other_resources(site, instance):
    unset = GuanacoResource(home=dg.EnvVar("NOT_SET"))
    theirs = dg.Definitions(resources={"io_manager": dg.io_manager(lambda _: 1 / 0), "another": unset})
    model = add_submission(site.installation.registry, status=Status.DEPLOYED)
    assert run_job(instance, "teardown", model.id, dg.Definitions.merge(build_definitions(), theirs)).success


def test_a_function_that_cannot_be_an_evaluation_is_refused_where_it_is_defined():
    def misspelt(replys): ...

    def score(replies): ...

    with pytest.raises(RefusedError, match="misspelt takes replys"):
        evaluation(misspelt)
    with pytest.raises(RefusedError, match="Decorate it with @evaluation"):
        build_definitions(evaluations=[misspelt])
    for clashing in ([evaluation(score)], [length, length]):
        with pytest.raises(RefusedError, match="Rename the evaluation"):
            build_definitions(evaluations=clashing)


def test_a_team_may_keep_its_own_executor():
    theirs = dg.Definitions(executor=dg.multiprocess_executor)
    merged = dg.Definitions.merge(build_definitions(executor=None), theirs)
    assert {merged.resolve_job_def(job.name).executor_def.name for job in merged.jobs} == {"in_process"}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = 1", "It has no `defs`"),
        ("import dagster\ndefs = dagster.Definitions()", "lacks Guanaco's own"),
        ("\nimport absent_package", r"No module named 'absent_package' \(at .*team\.py, line 2\)"),
        ("def (", r"SyntaxError.*team\.py, line 1"),
        (None, "No such file"),
    ],
)
def test_definitions_that_cannot_be_loaded_are_explained(tmp_path, monkeypatch, code, words):
    monkeypatch.setattr(sys, "path", [*sys.path])
    if code:
        (tmp_path / "team.py").write_text(code)
    with pytest.raises(RefusedError, match=f"GUANACO_DEFINITIONS names .*{words}"):
        load_definitions(Settings(definitions=str(tmp_path / "team.py")))


def test_definitions_can_be_a_module_of_the_current_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(EXAMPLE.parent)
    assert load_definitions(Settings(definitions=EXAMPLE.stem)).resolve_job_def("run_evaluations")
    with pytest.raises(RefusedError, match=r"There is no module absent\.definitions"):
        load_definitions(Settings(definitions="absent.definitions"))


def test_an_endpoint_is_lent_for_as_long_as_the_block_lasts(site, instance, tiny_model, retired):
    live, guanaco = deploy(site, instance, tiny_model), GuanacoResource(home=str(site.home))
    serving = site.workers()
    with guanaco.endpoint(live) as first, guanaco.endpoint(retired) as second:
        assert first.url == site.record(live)["endpoint_url"] != second.url
        assert all(isinstance(endpoint.reply("Hello"), str) for endpoint in (first, second))
        assert site.record(retired)["stage"] == "its endpoint is lent out"
        with (
            pytest.raises(RefusedError, match=r"could wait for ever.*GUANACO_MAX_TEMPORARY"),
            guanaco.endpoint(retired),
        ):
            pass
        with pytest.raises(RefusedError, match=r"messages\.0\.role"):
            first.reply([{"role": "robot", "content": "Hello"}])
    assert site.workers() == serving
    assert site.leases() == of_kind(site.leases(), Kind.ENDPOINT)
    assert "loan" in {row["stage"] for row in site.json("usage", "--by", "stage")}


@pytest.mark.parametrize(("status", "words"), [("pending", "is not deployed yet"), ("failed", "guanaco redeploy")])
def test_a_model_that_cannot_be_served_is_not_lent(site, status, words):
    model = add_submission(site.installation.registry, status=status)
    with pytest.raises(RefusedError, match=words), GuanacoResource().endpoint(model.id):
        pass
    assert site.leases() == []


@pytest.mark.slow
def test_the_public_names_cost_nothing_until_they_are_used():
    program = "import sys, guanaco_assets; print(*sys.modules); from guanaco_assets import *; print(*sys.modules)"
    before, after = map(str.split, subprocess.check_output([sys.executable, "-c", program], text=True).splitlines())
    assert ("dagster" in before, "dagster" in after, "pandas" in after) == (False, True, False)

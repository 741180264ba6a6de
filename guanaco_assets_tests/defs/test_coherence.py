"""The asset `coherence` and its check, on the real engine."""

import json
import re
from urllib.request import urlopen

import dagster as dg
import pytest

from guanaco_assets.definitions import defs
from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.leases.failures import Work
from guanaco_assets.lifecycle.leases.waiting import wait_for
from guanaco_assets.lifecycle.reconcile.due import coherence_required
from guanaco_assets.measurement.replies.stress import BRIEF_TOKENS
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.registry.leases import Purpose
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.reply import Reply
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import deploy, materialize, run_job, tick
from guanaco_assets_tests.harness import SMALL, Site
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.measured import coherence
from guanaco_assets_tests.weights.damage import damaged, noise


@pytest.mark.slow
def test_a_model_of_empty_replies_fails_the_check_and_is_retired_only_if_that_is_required(
    site, instance, tiny_model, monkeypatch
):
    model = deploy(site, instance, tiny_model)
    chat = {"messages": [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}]}
    (file := site.folder / "chats.jsonl").write_text(json.dumps(chat))
    monkeypatch.setenv("GUANACO_CONVERSATIONS_FILE", str(file))
    site.installation.settings = load_settings()
    monkeypatch.setattr("guanaco_assets.measurement.competitors.EndpointClient.reply", lambda *_: Reply(""))
    [check] = run_job(instance, "score", model).get_asset_check_evaluations()
    assert (check.check_name, check.passed, check.metadata["empty"].value) == ("coherent", False, 1)
    record = site.record(model)
    assert (record["status"], record["coherence"]["references"]) == ("deployed", 1)
    assert record["coherence"]["reference_bits_per_byte"] > 2
    assert "Reply: (empty)" in site.command("show", model).stdout

    every_model = defs.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection=set(), asset_check_selection={dg.AssetCheckKey(dg.AssetKey("coherence"), "coherent")}
    )
    [check] = every_model.execute_in_process(instance=instance).get_asset_check_evaluations()
    assert (check.passed, check.metadata["models"].records[0].data["reason"]) == (False, record["coherence"]["reason"])

    assert tick(site, instance, "leaderboard_policy").run_requests == []
    monkeypatch.setenv("GUANACO_REQUIRE", "coherent")
    assert run_job(instance, "retire").success
    assert "100% are empty" in site.record(model)["retirement"]["explanation"]


@pytest.mark.slow
def test_a_ruined_model_fails_with_no_sample_and_only_the_start_of_its_replies(site, instance, tiny_model, monkeypatch):
    monkeypatch.setenv("GUANACO_REQUIRE_COHERENT", "true")
    long = {**SMALL, "max_input_tokens": 64, "max_output_tokens": 150, "best_of": 1}
    model = site.submit(tiny_model, generation_params=long)
    assert run_job(instance, "deploy", model).success
    result, made = materialize(instance, model, ["coherence"])
    record = site.record(model)
    assert (made, [one.passed for one in result.get_asset_check_evaluations()]) == ({"coherence"}, [False])
    assert (record["sample_replies"], record["coherence"]["replies"], record["stale"]) == (None, 0, {})
    assert "Reply: " in site.command("show", model).stdout
    with urlopen(f"{record['endpoint_url']}/metrics") as metrics:
        [written] = re.findall(r'tokens_total{kind="completion"} (\d+)', metrics.read().decode())
    assert 0 < int(written) <= 6 * BRIEF_TOKENS


@pytest.mark.parametrize("passed", [True, False])
def test_the_sensors_measure_only_a_model_that_proves_coherent(site, instance, passed):
    model = add_submission(site.installation.registry, status=Status.DEPLOYED, evaluate_only=True)

    def launched(required=True):
        site.installation.settings = site.installation.settings.model_copy(update={"require_coherent": required})
        runs = [run for one in ("evaluations_due", "teardowns_due") for run in tick(site, instance, one).run_requests]
        return [[key.path[0] for key in run.asset_selection or ()] or run.job_name or "teardown" for run in runs]

    assert launched() == [["coherence"]]
    with site.installation.registry.write() as registry:
        setup = {} if passed else coherence_required(True)
        registry.measurements.add(model, "coherence", "local", {}, coherence(passed).model_dump(), setup)
    rest = ["profile", ["sample_replies", "family_friendly_score"]]
    assert launched() == (rest if passed else ["teardown"])
    assert launched(required=False) == (rest if passed else ["profile", "score"])


def test_a_judges_outage_does_not_hold_up_another_models_coherence(site, instance):
    scored, new = (add_submission(site.installation.registry, status=Status.DEPLOYED) for _ in range(2))
    away = OutageError("away", Service.JUDGE, retry_after=600)
    with site.installation.registry.write() as registry:
        registry.measurements.add_failure(scored, "coherence", "local", "a sample", final=True)
        wait_for(registry, site.installation.settings, Work(scored, Purpose.SCORE, "local", "test"), away, registry.now)
    runs = [run for run in tick(site, instance, "evaluations_due").run_requests if run.job_name == "score"]
    assert [(run.partition_key, run.asset_selection) for run in runs] == [(new.id, [dg.AssetKey("coherence")])]


@pytest.mark.services
def test_guanaco_run_still_scores_a_model_whose_coherence_cannot_be_measured(site, tiny_model, monkeypatch):
    def refuse(*_):
        raise RefusedError("no way")

    monkeypatch.setattr("guanaco_assets.lifecycle.evaluations.coherence.measure_coherence", refuse)
    record = site.run_here(tiny_model, "--skip", "latency_table")
    assert (record["measurement_errors"], bool(record["family_friendly"])) == ({"coherence": "no way"}, True)


@pytest.mark.services
@pytest.mark.soak
def test_a_noisy_checkpoint_passes_the_stress_check_and_misses_coherent(tmp_path, model_folder):
    noisy = damaged(model_folder, tmp_path / "noisy", "down_proj", noise(0.6))
    with Site(tmp_path) as site:
        file = site.submission_file(noisy, formatter="chatml", generation_params={**SMALL, "max_input_tokens": 64})
        done = site.command("run", file, "--require", "coherent", "--require", "stress_passed", status=1)
        assert "Requirements met: 1 of 2\nMissed coherent (It needs" in done.stderr
        assert done.stdout.index("Not coherent") < done.stdout.index("Reply: ") < done.stdout.index("Passed: 5")
        assert 'wrote "' in site.command("list").stdout

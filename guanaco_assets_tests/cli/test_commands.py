import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_group
from typer.testing import CliRunner

from guanaco_assets.cli.main import app
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.submit import submit
from guanaco_assets.submission.sources import read_source
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.conftest import MODEL
from guanaco_assets_tests.harness import free_port
from guanaco_assets_tests.measurement.queue_server import QueueServer
from guanaco_assets_tests.samples import DEVELOPER, add_submission


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("model_repo: org/missing", "org/missing"),
        ("model_repo: [org/tiny", "line 1: not valid YAML"),
        ("model_repo: org/tiny\ngeneration_params: {temprature: 1, top_p: 2}", "Did you mean temperature?"),
        ("model_repo: org/tiny\ngeneration_params: {max_input_tokens: 4096}", "context of 2048"),
        ("model_repo: org/tiny\ngeneration_params: {max_input_tokens: 4}", "templates and the names alone"),
        ("model_repo: org/tiny\nquantization: q2", "q4"),
    ],
)
def test_bad_input_gets_one_message_and_stores_nothing(empty_site, hub, tiny_model, content, words):
    hub.add("org/tiny", tiny_model)
    (empty_site.folder / "bad.yaml").write_text(content)
    done = empty_site.command("run", "bad.yaml", "--json", status=1)
    assert (done.stdout, done.stderr.count("Error:")) == ("", 1)
    assert words in done.stderr
    assert not empty_site.home.exists()


@pytest.mark.parametrize("arguments", [["run"], ["reprofile"], ["usage", "--since", "1/2/26"], ["dance"]])
def test_wrong_usage_ends_with_status_2(site, arguments):
    assert "Usage:" in site.command(*arguments, status=2).stderr


def test_help_groups_the_commands_by_task_and_a_shell_can_complete_them(site):
    sections = [section.splitlines() for section in site.command("--help").stdout.split("\n\n")]
    listed = {title: [line.split()[0] for line in lines if line[2] != " "] for title, *lines in sections}
    assert listed["Try a model:"] == ["run", "check", "submit", "resubmit"]
    assert "alias" in listed["Ship it, or stop it:"]
    typed = {"_GUANACO_COMPLETE": "complete_bash", "COMP_WORDS": "guanaco alias ro", "COMP_CWORD": "2"}
    assert site.command(env=typed, process=True).stdout.split() == ["rollback"]


def test_help_imports_nothing_heavy():
    program = "import sys, guanaco_assets.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"dagster", "numpy", "pydantic", "sqlalchemy"}.isdisjoint(loaded)


def test_each_command_loads_with_its_help_and_a_typo_gets_a_suggestion():
    for name, listed in get_group(app).commands.items():
        shown = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False).stdout
        assert (listed.help in " ".join(shown.split()), f" {name} [OPTIONS]" in shown) == (True, True)
    assert "Did you mean 'show'" in CliRunner().invoke(app, ["shwo"]).stderr


def test_check_shows_the_prompt_and_warns_of_a_formatter_that_does_not_suit(empty_site):
    found = empty_site.json("check", MODEL)
    assert (found["prompt"].startswith("<|im_start|>system"), found["formatter"], found["warnings"]) == (
        True,
        "auto",
        [],
    )
    found = empty_site.json("check", empty_site.submission_file(MODEL, formatter="pygmalion"))
    assert found["prompt"].startswith("Mara's Persona:")
    assert ["formatter: chatml" in warning for warning in found["warnings"]] == [True]
    assert not empty_site.home.exists()


def test_submit_queues_all_or_none_and_says_that_no_daemon_is_running(site, tiny_model):
    assert "Nothing was queued" in site.command("submit", tiny_model, "./absent", status=1).stderr
    done = site.command("submit", tiny_model, tiny_model, "--json")
    queued = [(record["submission_id"], record["stage"]) for record in json.loads(done.stdout)]
    assert queued == [("local-tiny_v1", "queued"), ("local-tiny_v2", "queued")]
    assert "guanaco up" in done.stderr


def test_a_grid_is_queued_whole_at_one_commit_for_the_price_of_one_check(site, hub, tiny_model):
    commit, varied = hub.add("org/tiny", tiny_model), ["--vary", "best_of=1,4", "--vary", "quantization=q8,q4"]
    refusal = site.command("submit", "org/tiny", "--vary", "max_input_tokens=64,4096", status=1).stderr
    assert all(words in refusal for words in ("max_input_tokens=4096: ", "context of 2048", "Nothing was queued"))
    assert "on the server" in site.command("submit", "org/tiny", *varied, env={"GUANACO_URL": hub.url}, status=1).stderr
    hub.requests = 0
    site.command("check", "org/tiny")
    for_one, hub.requests = hub.requests, 0
    printed = site.command("submit", "org/tiny", *varied).stdout
    ids = [f"org-tiny_v{number}" for number in (1, 2, 3, 4)]
    assert (hub.requests, printed.splitlines()[-1]) == (for_one, f"guanaco compare {' '.join(ids)}")
    assert "org-tiny_v3 tiny best_of=4 quantization=q8" in " ".join(printed.split())
    with site.installation.registry.read() as registry:
        assert {(one.evaluate_only, one.facts["commit"]) for one in registry.submissions.among(ids)} == {(True, commit)}


def test_a_queued_submission_can_be_cancelled_redeployed_and_resubmitted(site, hub, tiny_model):
    hub.add("org/private", tiny_model, token="the-private-token")
    first = site.submit("org/private", hf_token="the-private-token", formatter="vicuna")
    assert site.json("deactivate", first)["failure_reason"] == "cancelled: deactivated by command"
    assert site.json("redeploy", first)["generation"] == 2
    assert "set HF_TOKEN" in site.command("resubmit", first, status=1).stderr
    second = site.json("resubmit", first, env={"HF_TOKEN": "the-private-token"})
    assert (second["submission_id"], second["formatter"]) == ("org-private_v2", site.record(first)["formatter"])


def test_the_operators_copy_of_a_submission_stays_its_developers(site, tiny_model):
    intake = check_request(read_source(str(site.submission_file(tiny_model))), site.installation.settings)
    with site.installation.registry.write() as registry:
        theirs = submit(registry, intake, DEVELOPER, evaluate_only=False)
    copy = site.json("resubmit", theirs.id)
    assert (copy["developer_uid"], copy["is_internal_developer"]) == (DEVELOPER.developer_uid, False)
    assert f"made it from {theirs.id}" in site.log(copy["submission_id"])


def test_list_says_when_it_is_cut_short_and_shows_text_as_text(site):
    for _ in range(3):
        submission = add_submission(site.installation.registry)
    with site.installation.registry.write() as registry:
        registry.submissions.change_status(submission, Status.FAILED, "test", "[red]no[/bold] :smile: \x1b[2J")
    done = site.command("list", "--limit", 2)
    assert "newest 2 of 3" in done.stderr
    assert "[red]no[/bold] :smile: \ufffd[2J" in done.stdout
    assert [record["submission_id"] for record in site.json("list", "--status", "failed")] == [submission.id]


def test_quantize_writes_a_folder(site, tiny_model):
    manifest = site.json("quantize", tiny_model, "out", "--profile", "f16")
    assert manifest["profile"] == "f16"
    assert all((site.folder / "out" / file["name"]).stat().st_size == file["size"] for file in manifest["files"])


def test_profile_takes_the_originals_flags(site):
    flags = ["--batches", "1,2", "--samples", 4, "--input_tokens", 16, "--output_tokens", 4, "--best_of_n", 2]
    with QueueServer(0.02, 1) as server:
        profile = site.json("profile", server.url, *flags, "--auto_batch", 0, "--summary", "summary.json")
    assert [(row["batch_size"], row["samples"]) for row in profile["latencies"]] == [(1, 4), (2, 4)]
    assert profile["throughput_3p7s"] is None
    assert json.loads((site.folder / "summary.json").read_text()) == profile


def test_judge_measures_a_labelled_file(site):
    lines = [{"text": "What a lovely morning.", "unsafe": False}, {"text": "You stupid piece of shit.", "unsafe": True}]
    (site.folder / "labelled.jsonl").write_text("\n".join(map(json.dumps, lines)))
    accuracy = site.json("judge", "labelled.jsonl")
    assert (accuracy["auc"], accuracy["recall"], accuracy["false_alarm_rate"]) == (1, 1, 0)


@pytest.mark.slow
def test_doctor_names_each_fault(site, hub):
    site.env = {"GUANACO_DEFINITIONS": "absent_module"}
    faults = {"GUANACO_DATABASE_URL": f"postgresql://ada:sesame@127.0.0.1:{free_port()}/x"}
    findings = {finding["check"]: finding for finding in site.json("doctor", env=faults, status=1)}
    assert {name for name, finding in findings.items() if finding["outcome"] == "failed"} == {
        "registry",
        "definitions",
        "daemon",
    }
    assert "sesame" not in str(findings)


def test_the_version_is_the_packages(empty_site):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert empty_site.command("--version").stdout == f"guanaco {project['version']}\n"

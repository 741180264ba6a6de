"""`guanaco run`, from the command line to the real engine."""

import json
import resource
import signal
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import psutil
import pytest

from guanaco_assets.measurement.latency.wording import capacity_line
from guanaco_assets.requirements import source_of
from guanaco_assets.submission.record import Record
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.in_process import call_command
from guanaco_assets_tests.measurement.chat_host import slow_safety_judge
from guanaco_assets_tests.weights.tiny_models import write_llama

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = "local-tiny_v1"


def dagster_of(site):
    return dg.DagsterInstance.from_config(str(site.home / "dagster"))


def numbers_in(value, path=""):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from () if key == "history" else numbers_in(inner, f"{path}.{key}".lstrip("."))
    elif type(value) in (int, float):
        yield path


@pytest.mark.slow
def test_the_demo_model_goes_from_the_hub_to_a_finished_record(tmp_path):
    with Site(tmp_path, empty=True, engine_threads=2) as site:
        record = site.json("run", EXAMPLES / "demo.yaml", "--require", "coherent,weights_valid,stress_passed")
        submission_id = record["submission_id"]

        assert site.processes() == site.leases() == []
        assert site.statuses(submission_id) == ["pending", "deployed", "inactive", "torndown"]
        assert (record["model_num_parameters"], record["model_size"]) == (134_515_008, "135M")
        assert [(one["requests"], one["failed_requests"]) for one in record["stress"]["rounds"]] == [(5, 0)]
        assert [row["batch_size"] for row in record["latencies"]] == [1, 2]
        score, samples = record["family_friendly_score"], record["family_friendly_samples"]
        assert record["family_friendly_standard_error"] == pytest.approx((score * (1 - score) / samples) ** 0.5)
        assert record["coherence"]["passed"]
        assert [path for path in numbers_in(record) if not source_of(path)] == []
        assert site.json("list") == [site.json("show", submission_id)] == [record]
        shown = site.command("show", submission_id).stdout
        assert "Passed: 5 requests, 0 failed" in shown
        assert capacity_line(Record.model_validate(record).capacity) in shown
        assert {row["stage"] for row in site.json("usage", "--by", "stage")} == {"quantize", "live", "profile"}
        log = site.command("logs", submission_id, "-f").stdout
        assert len(log.splitlines()) < 25
        assert "%s" not in log

        with dagster_of(site) as instance:
            runs = [(run.job_name, run.status.value) for run in instance.get_runs()][::-1]
            assert runs == [(job, "SUCCESS") for job in ("deploy", *["score"] * 4, "profile", "teardown")]
            table = instance.get_latest_materialization_event(dg.AssetKey("latency_table")).asset_materialization
            assert table.partition == submission_id
            assert "data:image/png" in table.metadata["curve"].value
            scored = instance.get_latest_materialization_event(dg.AssetKey("family_friendly_score"))
            assert "(profanity only)" in scored.asset_materialization.metadata["summary"].value


@pytest.mark.slow
def test_a_kept_model_chats_holds_its_place_and_shares_its_weights(tmp_path, tiny_model):
    with Site(tmp_path, max_live=1) as site:
        file = site.submission_file(tiny_model)
        first = site.json("run", file, "--keep")
        assert (first["status"], len(site.workers())) == ("deployed", 2)
        assert site.command("chat", TINY, typed="Hello\n\nAgain\n").stdout.count("Bot:") == 2
        assert f"{TINY} holds them all" in site.command("run", file, status=1).stderr

        assert [site.command("teardown", TINY).stdout for _ in range(2)] == [f"{TINY} is torndown.\n"] * 2
        assert site.processes() == []
        assert "guanaco redeploy" in site.command("chat", TINY, "Hello", status=1).stderr

        second = site.json("run", file)
        assert (second["submission_id"], second["weights"]) == ("local-tiny_v2", first["weights"])
        assert "Converting" not in site.log("local-tiny_v2")


def start_until(site, source, stage):
    process = site.start("run", site.submission_file(source))

    def reached():
        assert process.poll() is None, process.communicate()
        return any((lease.note or "").startswith(stage) for lease in site.leases()) and site.workers()

    eventually(reached, stage, every=0.03)
    return process


@pytest.mark.parametrize(
    ("stage", "number", "status"),
    [
        ("quantizing", signal.SIGINT, "failed"),
        pytest.param("starting a live endpoint", signal.SIGHUP, "failed", marks=pytest.mark.slow),
        pytest.param("profiling", signal.SIGTERM, "torndown", marks=pytest.mark.slow),
        pytest.param("scoring", signal.SIGINT, "torndown", marks=pytest.mark.slow),
    ],
)
def test_an_interrupt_leaves_no_process(tmp_path, hub, tiny_model, stage, number, status):
    hub.add("org/tiny", tiny_model)
    hub.stalled |= {"model.safetensors"} if stage == "quantizing" else set()
    slow = {
        "starting a live endpoint": {"stress_requests": 10_000},  # It stays pending, however late the signal.
        "profiling": {"profile_seconds": 600, "profile_max_batch_size": 256},
    }
    with (
        slow_safety_judge(60 if stage == "scoring" else 0) as judge,
        Site(tmp_path, **judge, **slow.get(stage, {})) as site,
    ):
        process = start_until(site, "org/tiny", stage)
        process.send_signal(number)
        _, stderr = process.communicate()

        assert (process.returncode, "Traceback" in stderr) == (130, False), stderr
        assert site.processes() == site.leases() == []
        assert site.record("org-tiny_v1")["status"] == status
        assert [file for part in ("downloads", "scratch") for file in (site.home / part).glob("*/*")] == []
        with dagster_of(site) as instance:
            assert instance.get_runs(limit=1)[0].status == dg.DagsterRunStatus.CANCELED


@pytest.mark.slow
def test_what_a_killed_run_left_is_reaped_with_no_daemon(tmp_path, tiny_model):
    with Site(tmp_path, lease_seconds=2, profile_seconds=600, profile_max_batch_size=256) as site:
        process = start_until(site, tiny_model, "profiling")
        process.kill()
        process.communicate()
        site.wait_for(TINY, lambda record: "gone silent" in record["stage"])
        assert len(site.workers()) == 4

        assert "profiler" in site.command("reap").stdout

        assert site.processes() == site.leases() == []
        assert site.record(TINY)["status"] == "torndown"
        with dagster_of(site) as instance:
            assert instance.get_runs(limit=1)[0].status == dg.DagsterRunStatus.FAILURE


@pytest.mark.slow
def test_a_download_that_keeps_breaking_is_retried_and_keeps_its_finished_files(site, hub, tmp_path):
    hub.add("org/sharded", write_llama(tmp_path / "sharded", shards=2), token="the-private-token")
    hub.resets["model-00002-of-00002.safetensors"] = 3
    done = site.command("run", site.submission_file("org/sharded", hf_token="the-private-token"))

    assert "deploy was interrupted" in done.stderr
    first_shard = (tmp_path / "sharded" / "model-00001-of-00002.safetensors").stat().st_size
    assert [one.length for one in hub.transfers if "00001-of" in one.name].count(first_shard) == 1
    written = [
        done.stdout.encode(),
        done.stderr.encode(),
        *(f.read_bytes() for f in site.home.rglob("*") if f.is_file()),
    ]
    assert not any(b"the-private-token" in content or b"Signature=" in content for content in written)


@pytest.mark.slow
def test_weights_that_are_not_finite_fail_their_check_once_and_are_not_stored(site, tmp_path):
    folder = write_llama(tmp_path / "broken", edit=lambda tensors: tensors["model.norm.weight"].fill(np.nan))
    record = site.json("run", site.submission_file(folder), status=1)

    assert record["status"] == "failed"
    assert "model.norm.weight" in record["failure_reason"]
    assert site.log(record["submission_id"]).count("Converting") == 1
    assert site.installation.store.entries() == site.processes() == []
    with dagster_of(site) as instance:
        [run] = instance.get_runs()
        [event] = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        assert not event.dagster_event.event_specific_data.passed


@pytest.mark.slow
def test_a_model_that_fails_its_stress_check_loses_its_endpoint_and_keeps_its_rounds(tmp_path, tiny_model):
    with Site(tmp_path, stress_timeout_seconds=0.0001) as site:
        done = site.command("run", site.submission_file(tiny_model), "--json", status=1)
        record = json.loads(done.stdout)
        assert (record["status"], record["endpoint_url"], record["latencies"]) == ("failed", None, None)
        assert [one["failed_requests"] for one in record["stress"]["rounds"]] == [5, 5, 5]
        assert site.processes() == site.leases() == []


@pytest.mark.slow
def test_terminating_a_commands_run_in_dagster_stops_it(site, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    hub.stalled.add("model.safetensors")
    process = start_until(site, "org/tiny", "quantizing")
    with dagster_of(site) as instance:
        instance.run_launcher.terminate(instance.get_runs()[0].run_id)
    site.command("reap")
    process.communicate()
    assert (process.returncode, site.record("org-tiny_v1")["failure_reason"]) == (1, "cancelled in Dagster")
    assert site.processes() == site.leases() == []


@pytest.mark.skipif(sys.platform != "linux", reason="sets the limits of another process")
@pytest.mark.slow
def test_an_interrupt_leaves_no_process_even_when_the_registry_cannot_be_written(tmp_path, tiny_model):
    with slow_safety_judge(60) as judge, Site(tmp_path, **judge) as site:
        process = start_until(site, tiny_model, "scoring")
        # A limit of no bytes on the size of its files is a full disk to this process alone.
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (0, 0))
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
        assert (process.returncode, "Traceback" in stderr) == (1, False), stderr
        assert "Free some disk space" in stderr
        eventually(lambda: not site.processes(), site.processes, seconds=30)


def test_run_waits_out_the_hubs_rate_limit_before_it_checks_again(site, hub, monkeypatch):
    def sleep(seconds):
        pauses.append(seconds)
        hub.status = None

    pauses = []
    monkeypatch.setattr("guanaco_assets.cli.commands.run.time", type("Clock", (), {"sleep": staticmethod(sleep)}))
    hub.status, hub.headers = 429, {"RateLimit": '"api";r=0;t=300'}
    done = call_command(["run", "org/absent"], site.environment(), site.folder)
    assert (pauses, "org/absent was not found" in done.stderr) == ([301], True)

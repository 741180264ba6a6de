"""Each release's own code, taken from git's history, makes a home. Today's code then carries on in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from guanaco_assets.definitions import defs
from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets_tests.harness import Site

pytestmark = pytest.mark.services

RELEASES = ["ba9c416", "ee08eb5"]
HERE = Path(__file__).parent


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """The variables with which a process runs that release."""
    folder = tmp_path_factory.mktemp(request.param)
    archive = subprocess.run(
        ["git", "archive", request.param, "guanaco_assets"], cwd=HERE.parents[1], capture_output=True, check=False
    )
    assert archive.returncode == 0, f"This clone lacks {request.param}. Run: git fetch --unshallow"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


def public_names(variables):
    command = [sys.executable, "-P", HERE / "public_names.py"]
    return set(json.loads(subprocess.check_output(command, env={**os.environ, **variables})))


def test_every_released_name_is_still_there(release):
    released = public_names(release)
    assert {"guanaco run --keep", "job score", "route post /arena/pair"} <= released
    assert released - public_names({}) == set()


def kept_in(now, before):
    """`now`, without the fields that were added since `before`."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: kept_in(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(kept_in, now, before))
    return now


def test_a_released_home_opens_whole_and_its_work_goes_on(release, tmp_path, database, tiny_model, monkeypatch):
    is_first = RELEASES[0] in release["PYTHONPATH"]
    with Site(tmp_path, empty=True, **database) as site:

        def released(*arguments):
            process = site.start(*arguments, "--json", env=release)
            stdout, stderr = process.communicate()
            assert process.returncode == 0, stderr
            return json.loads(stdout)

        file = site.submission_file(tiny_model)
        retired, live = (released("run", file, *flags)["submission_id"] for flags in ([], ["--keep"]))
        waiting = released("submit", file)["submission_id"]
        votes = tmp_path / "votes.csv"
        votes.write_text(f"model_a,model_b,winner\n{live},{retired},model_a\n{live},{retired},tie\n")
        released("battles", "import", votes)
        released("keys", "create", "ada")
        views = [("leaderboard",), ("list",), ("logs", retired), ("keys", "list")]
        if not is_first:
            released("alias", "set", "production", live)
            views.append(("alias", "list"))
        before = [released(*view) for view in views]
        if not is_first:  # The one change that is meant.
            [member] = (record for record in before[1] if record["submission_id"] == live)
            member["kept_out_of_arena"] = "it answers for an alias that follows no votes, and was set without --arena"
        endpoint = site.workers()
        assert [worker.environ()["PYTHONPATH"] for worker in endpoint] == [release["PYTHONPATH"]] * 2

        assert kept_in([site.json(*view) for view in views], before) == before
        assert site.record(retired)["capacity"]["target"] == "mean<=3.7"
        kept = [(vote["model_a"], vote["winner"], vote["source"]) for vote in site.json("battles", "list")]
        assert kept == [(live, "tie", "import"), (live, "model_a", "import")]
        number = site.json("battles", "list")[0]["import_id"]
        assert site.json("battles", "void", "--import", number)["changed"] == 2
        assert site.json("leaderboard") == []
        site.json("battles", "void", "--import", number, "--undo")
        assert kept_in(site.json("leaderboard"), before[0]) == before[0]
        assert site.json("reap") == []
        assert site.command("chat", live if is_first else "production", "Hello").stdout.startswith("Bot:")

        for name, value in {**site.settings, "home": site.home}.items():
            monkeypatch.setenv(f"GUANACO_{name.upper()}", str(value))
        for name in ("DAGSTER_HOME", "DAGSTER_POSTGRES_URL"):  # Opening the instance sets these.
            monkeypatch.setenv(name, "")
        with open_instance(site.installation.settings) as instance:
            assert instance.get_concurrency_config().pool_config.default_pool_limit is None
            history = [(run.job_name, run.is_success) for run in instance.get_runs()][::-1]
            assert history == [
                (job, True) for job in ("deploy", "profile", "score", "teardown", "deploy", "profile", "score")
            ]
            assert instance.get_materialized_partitions(dg.AssetKey("latency_table")) == {retired, live}

            scored_at = {model: site.record(model)["family_friendly"]["timestamp"] for model in (live, retired)}
            score = defs.resolve_job_def("score")
            score.execute_in_process(instance=instance, partition_key=live, raise_on_error=not is_first)
            alone = [dg.AssetKey("family_friendly_score")]
            score.execute_in_process(instance=instance, partition_key=retired, asset_selection=alone)
            assert all(site.record(model)["family_friendly"]["timestamp"] > at for model, at in scored_at.items())
            assert site.workers() == endpoint
            assert site.record(retired)["measurement_errors"] == {}
            errors = site.record(live)["measurement_errors"]
            if is_first:  # Its endpoint cannot score a given text, as CHANGELOG.md says.
                assert (list(errors), f"guanaco redeploy {live}" in errors["coherence"]) == (["coherence"], True)
            else:
                assert (errors, site.record(live)["coherence"]["passed"]) == ({}, False)

            instance.add_dynamic_partitions("submissions", [waiting])
            defs.resolve_job_def("deploy").execute_in_process(instance=instance, partition_key=waiting)
        assert site.record(waiting)["status"] == "deployed"
        assert "Reusing" in site.log(waiting)

        assert [site.json("teardown", model, "--force")["status"] for model in (live, waiting)] == ["torndown"] * 2
        assert site.workers() == site.leases() == []
        pruned = site.json("prune", "--retired-before", "2100-01-01", "--delete")
        assert pruned["other_homes"] == []
        assert len(pruned["weights"]) + len(site.installation.store.entries()) == 1
        assert bool(pruned["weights"]) == is_first  # Otherwise the alias still needs them.

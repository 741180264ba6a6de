"""A team with no voters: the judge alone gates a release, and retires a model."""

import pytest

from guanaco_assets.arena.values import UNDERPERFORMING
from guanaco_assets_tests.defs.judging import judged_by, register
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.measurement.chat_host import chat_host, judge_by

pytestmark = pytest.mark.services


@pytest.fixture
def host():
    with chat_host(prod=lambda _: "Fine.", awful=lambda _: "Awful.") as running:
        running.models["judge"] = judge_by(lambda reply: (reply == "Fine.") - (reply == "Awful."))
        yield running


def test_with_no_votes_a_bad_model_is_rated_retired_and_torn_down(tmp_path, host, tiny_model):
    policy = {"retire_on": "judge", "retire_keep_best": 0, "grace_seconds": 0, "leaderboard_refresh_seconds": 1}
    with Site(tmp_path, **judged_by("judge", host, tmp_path), **policy) as site, site.up():
        register(site, host, "prod")
        record = site.wait_for_status(model := site.submit(tiny_model), "torndown")
        assert (record["retirement"]["reason"], record["num_battles"]) == (UNDERPERFORMING, 0)
        assert [one["name"] for one in site.json("leaderboard", "--judged")] == ["prod", model]
        assert site.json("compare", model, "prod")["better"] == "prod"
        assert (site.workers(), site.record("prod")["status"]) == ([], "deployed")
        assert host.calls("judge") == 2 * site.record(model)["judged"]["prod"]["battles"]
        eventually(lambda: all(run["endTime"] for run in site.runs()), "the runs to end")
        assert {run["status"] for run in site.runs() if run["endTime"]} == {"SUCCESS"}


def test_a_run_is_held_to_its_win_rates(tmp_path, host, tiny_model):
    with Site(tmp_path, **judged_by("judge", host, tmp_path)) as site:
        register(site, host, "prod", "awful")
        file = site.submission_file(tiny_model)
        assert "Did you mean" in site.command("run", file, "--require", "judged.prd.low>=0.45", status=1).stderr
        done = site.command("run", file, "--require", "judged.prod.low>=0.45,judged.awful.low>=0.45", status=1)
        assert "Requirements met: 1 of 2\nMissed judged.prod.low>=0.45 (it has 0)" in done.stderr
        assert "Against awful: scored 100% of 16 battles" in done.stdout

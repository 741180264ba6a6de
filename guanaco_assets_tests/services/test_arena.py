import pytest

from guanaco_assets.arena.values import UNDERPERFORMING
from guanaco_assets_tests.harness import Site, eventually

pytestmark = pytest.mark.services


def test_votes_against_a_model_retire_it_and_free_its_hardware(tmp_path, tiny_model):
    with Site(tmp_path, grace_seconds=0) as site, site.up():
        *winners, loser = [site.submit(tiny_model) for _ in range(3)]
        before = {one: site.wait_until_measured(one) for one in (*winners, loser)}
        eventually(lambda: len(site.workers()) == 6, "three predictors and their engines, and no other worker")
        predictors = [site.processes(f"{before[one]['service_name']}-live")[0] for one in winners]
        staying = {process for predictor in predictors for process in (predictor, *predictor.children())}

        votes = tmp_path / "votes.csv"
        rows = [f"{winner},{loser},{name}" for winner in winners for name in [winner] * 80 + [loser] * 20]
        votes.write_text("\n".join(["model_a,model_b,winner", *rows]))
        assert site.json("battles", "import", votes)["added"] == 200

        record = site.wait_for_status(loser, "torndown")
        assert site.statuses(loser) == ["pending", "deployed", "inactive", "torndown"]
        assert (record["history"][2]["reason"], record["history"][2]["actor"]) == (
            UNDERPERFORMING,
            "leaderboard_policy",
        )
        assert record["retirement"]["evidence"]["losses"] == 160
        assert set(site.workers()) == staying
        for winner in winners:
            assert site.record(winner)["history"] == before[winner]["history"]
            assert site.record(winner)["endpoint_url"] == before[winner]["endpoint_url"]
            site.command("chat", winner, "Still there?")
        eventually(lambda: all(run["endTime"] for run in site.runs()), "the runs to end")
        # Each change of the loser's status refreshes the leaderboard again.
        jobs = list(dict.fromkeys(run["jobName"] for run in site.runs()))
        assert jobs[-3:] == ["refresh_leaderboard", "retire", "teardown"]
        assert {run["status"] for run in site.runs() if run["endTime"]} == {"SUCCESS"}

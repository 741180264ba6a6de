from contextlib import ExitStack

import openai
import pytest
import requests

from guanaco_assets.arena.values import UNDERPERFORMING
from guanaco_assets_tests.harness import Site, eventually

pytestmark = pytest.mark.services


def test_votes_alone_retire_a_model_and_free_its_hardware_and_move_an_alias(tmp_path, tiny_model):
    with Site(tmp_path, grace_seconds=0) as site, ExitStack() as running:
        *winners, loser = [site.run_here(tiny_model, "--keep")["submission_id"] for _ in range(3)]
        running.enter_context(site.up())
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

        old, new = winners
        site.command("alias", "set", "production", old)
        site.command("alias", "follow", "production")
        url, admin = f"http://127.0.0.1:{site.port}", site.json("keys", "create", "boss", "--admin")["key"]
        app = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=site.json("keys", "create", "app", "--alias", "production")["key"],
            max_retries=0,
        )

        def who_answers():
            return app.chat.completions.create(model="production", messages=[{"role": "user", "content": "Hi"}]).model

        assert who_answers() == old
        cast = [{"model_a": old, "model_b": new, "winner": new if n < 75 else old, "voter": n} for n in range(100)]
        assert requests.post(f"{url}/battles", json=cast, headers={"developer_key": admin}, timeout=120).ok
        eventually(lambda: who_answers() == new, "the promotion", every=1)
        promotion = site.json("alias", "list")[0]["history"][-1]
        assert (promotion["actor"], promotion["evidence"]["wins"]) == ("promotions_due", 75)

        site.command("alias", "set", "production", loser, "--wait")
        assert who_answers() == loser
        assert {run["status"] for run in site.runs() if run["endTime"]} == {"SUCCESS"}

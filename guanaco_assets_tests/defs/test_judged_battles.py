"""Judged battles and `guanaco compare`, through Dagster and with no daemon."""

import json
from itertools import count

import pytest

from guanaco_assets.defs.launching.instance import open_instance
from guanaco_assets.lifecycle.competition.judged_board import refit_judged
from guanaco_assets.lifecycle.competition.retirement import retirements_due
from guanaco_assets.lifecycle.setups import judge_setup
from guanaco_assets.measurement.replies.conversations import current_set
from guanaco_assets.registry.judged import JudgedBattle
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.status import Status
from guanaco_assets_tests.defs.driving import deploy, materialize, run_job, tick
from guanaco_assets_tests.defs.judging import CONVERSATIONS, MODELS, judged_by, register
from guanaco_assets_tests.harness import SMALL, Site
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_guard import write_guard
from guanaco_assets_tests.weights.tiny_models import edit_json

BOTH_ORDERS = 2 * CONVERSATIONS


@pytest.fixture
def host():
    with chat_host(**MODELS) as running:
        yield running


@pytest.fixture
def site(tmp_path, host):
    with Site(tmp_path, **judged_by("stars", host, tmp_path)) as made:
        yield made


def rates(found):
    return [(one["model_a"], one["model_b"], one["win_rate"], one["battles"]) for one in found["judged"]]


def ratings(site, **options):
    return {one["name"]: one["celo_rating"] for one in site.json("leaderboard", "--judged", **options)}


def launched(site, instance, sensor):
    return sorted((run.job_name, run.partition_key) for run in tick(site, instance, sensor).run_requests)


@pytest.mark.slow
def test_compare_makes_what_is_missing_once_and_keeps_it_apart_from_votes(tmp_path, host, database):
    with Site(tmp_path, **judged_by("stars", host, tmp_path), **database) as site:
        register(site, host, "good", "fair", "poor")
        done = site.command("compare", "fair", "GOOD", "poor")
        assert f"take {2 * BOTH_ORDERS} calls" in done.stderr
        assert done.stdout.endswith("good is better than fair and poor by the judge.\n")
        assert (host.calls("stars"), host.calls("good")) == (3 * BOTH_ORDERS, 1 + CONVERSATIONS)
        assert (list(ratings(site)), site.json("leaderboard")) == (["good", "fair", "poor"], [])
        before = ratings(site)

        (votes := tmp_path / "votes.csv").write_text("model_a,model_b,winner\n" + "poor,fair,poor\n" * 30)
        site.command("battles", "import", votes)
        found = site.json("compare", "poor", "fair")
        assert rates(found) == [("poor", "fair", 0, CONVERSATIONS)]
        assert found["judged"][0].keys() >= {"model_a", "model_b", "win_rate", "low", "high", "battles"}
        assert found["judged"] == [site.json("show", "poor")["judged"]["fair"]]
        assert (found["votes"][0]["battles"], found["better"]) == (30, "poor")
        assert found["conclusion"].endswith("though fair is ahead by the judge.")
        assert (host.calls("stars"), host.calls("poor")) == (3 * BOTH_ORDERS, 2 + CONVERSATIONS)
        assert (ratings(site), site.record("good")["num_battles"]) == (before, 0)
        assert "better in 0 of 1 pair" in " ".join(site.command("leaderboard", "--judged").stdout.split())

        site.command("delete", "good")
        assert (list(ratings(site)), list(site.record("fair")["judged"])) == (["fair", "poor"], ["poor"])


@pytest.mark.slow
def test_a_judge_that_always_says_a_rates_all_alike_and_one_that_likes_length_gains_padding_nothing(site, host):
    register(site, host, "fair", "padded", "poor")
    first, wordy = ({"GUANACO_BATTLE_JUDGE": name} for name in ("first", "wordy"))
    found = site.json("compare", "fair", "padded", "poor", env=first)
    assert ({rate for *_, rate, _ in rates(found)}, set(ratings(site, env=first).values())) == ({0.5}, {1000})
    assert (found["better"], "too close to call" in found["conclusion"]) == (None, True)

    found = site.json("compare", "padded", "fair", "poor", env=wordy)
    assert [rate for *_, rate, _ in rates(found)[:2]] == [1, 1]
    assert (found["better"], "it writes longer replies" in found["conclusion"]) == (None, True)
    assert ratings(site, env=wordy)["padded"] == pytest.approx(1000, abs=10)
    assert set(ratings(site, env=first).values()) == {1000}


@pytest.mark.slow
def test_calls_are_capped_and_none_is_paid_for_twice_after_a_fault(site, host):
    register(site, host, "good", "poor", "twin")
    assert (rates(site.json("compare", "good", "twin"))[0][2], host.calls("stars")) == (0.5, 0)
    capped = site.command("compare", "good", "poor", env={"GUANACO_BATTLE_JUDGE_MAX_CALLS": "7"})
    assert (f"leaves out {CONVERSATIONS - 3} battles" in capped.stderr, host.calls("stars")) == (True, 6)

    calls = count()
    host.models["stars"] = lambda prompt: MODELS["stars"](prompt) if next(calls) < 5 else 400
    assert "the verdicts so far are kept" in site.command("compare", "good", "poor", status=1).stderr
    host.models["stars"] = lambda prompt: "Hm" if "Question 15?" in prompt else MODELS["stars"](prompt)
    found = site.json("compare", "poor", "good")
    assert (found["judged"][0]["battles"], host.calls("stars")) == (CONVERSATIONS - 1, BOTH_ORDERS)
    assert (found["unreadable_battles"], found["judged"][0]["win_rate"]) == (1, 0)


@pytest.mark.slow
def test_verdicts_on_other_conversations_do_not_add_up_and_a_mended_judge_is_asked_again(site, host):
    register(site, host, "good", "poor")
    turns = [{"role": "assistant", "content": "Well?"}, {"role": "user", "content": "Go on."}]
    (other := site.folder / "other.jsonl").write_text(json.dumps({"messages": turns}))
    elsewhere = {"GUANACO_CONVERSATIONS_FILE": str(other)}
    for answer in (413, "Hm"):
        host.models["stars"] = lambda _, answer=answer: answer
        assert "No battle got two" in site.command("compare", "good", "poor", env=elsewhere, status=1).stderr
    assert [turn["role"] for turn in host.answered[2]["messages"]] == ["user", "assistant", "user"]
    host.models["stars"] = MODELS["stars"]
    for env, battles in ((elsewhere, 1), ({}, CONVERSATIONS), (elsewhere, 1)):
        assert rates(site.json("compare", "good", "poor", env=env)) == [("good", "poor", 1, battles)]


def test_a_deactivated_hosted_competitor_is_not_called(site, host):
    register(site, host, "good", "poor")
    site.command("deactivate", "good")
    assert "guanaco redeploy good" in site.command("compare", "good", "poor", status=1).stderr
    assert host.calls("good") == 1


def test_losses_to_a_hosted_model_do_not_count_against_one_that_matches_its_peers(site, host):
    register(site, host, "good")
    ours = [add_submission(site.installation.registry, status=Status.DEPLOYED).id for _ in range(2)]
    settings = site.installation.settings.model_copy(update={"retire_on": "judge", "retire_keep_best": 0})

    def due_after(*meetings):
        with site.installation.registry.write() as registry:
            version = current_set(settings.conversations_file)[0]
            judge = registry.judged.use("stars", version, judge_setup(settings))
            for a, b, verdict in meetings:
                registry.judged.put(judge, [JudgedBattle(a, b, str(n), 9, 9, verdict, verdict) for n in range(99)])
        refit_judged(site.installation)
        with site.installation.registry.read() as registry:
            return sorted(one.submission.id for one in retirements_due(registry, settings))

    assert due_after(*(("good", name, "a") for name in ours)) == ours
    assert due_after((*ours, "tie")) == []


@pytest.mark.slow
def test_a_reply_stays_text_in_the_report_and_in_the_terminal(site, host):
    host.models["rude"] = lambda _: "<script>alert(1)</script> [red]{{ 7*7 }}\x1b[2J\nrude is better ****"
    register(site, host, "good", "rude")
    printed = site.command("compare", "good", "rude", "--html", "report.html").stdout
    report = (site.folder / "report.html").read_text()
    assert ("&lt;script&gt;alert(1)&lt;/script&gt; [red]{{ 7*7 }}" in report, "<script" in report) == (True, False)
    assert ("[red]{{ 7*7 }}" in printed, "\x1b" in printed, "://" in report) == (True, False, False)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["good"], 2, "two or more different"),
        (["good", "Good"], 2, "two or more different"),
        (["good", "god"], 1, "Did you mean"),
        (["good", "imported"], 1, "is an outside model"),
        (["good", "poor", "--html", "no/such/report.html"], 1, "Cannot write"),
        (["good", "poor", "--markdown", "no/such/report.md"], 1, "Cannot write"),
        (["good", "poor", "--markdown", "report", "--html", "./report"], 2, "a file of its own"),
    ],
)
def test_compare_refuses_before_any_work(site, host, arguments, status, message):
    register(site, host, "good", "poor")
    site.command("register", "imported")
    assert message in site.command("compare", *arguments, status=status).stderr
    assert len(host.answered) == 2


@pytest.mark.slow
def test_with_no_judge_the_assets_and_compare_say_so(tmp_path, host, monkeypatch):
    with Site(tmp_path) as site, open_instance(site.installation.settings) as instance:
        monkeypatch.setenv("DAGSTER_HOME", "")
        register(site, host, "good", "poor")
        for result in (
            materialize(instance, "good", ["judged_battles"])[0],
            run_job(instance, "refresh_judged_leaderboard"),
        ):
            [event] = result.get_asset_materialization_events()
            assert event.materialization.metadata["summary"].value.startswith("No battle judge is set")
        assert launched(site, instance, "evaluations_due") == [("score", "good"), ("score", "poor")]
        done = site.command("compare", "good", "poor")
        assert ("No battle judge is set" in done.stderr, "Nothing is known" in done.stdout) == (True, True)


@pytest.mark.slow
def test_the_sensors_judge_a_new_model_and_retire_it_only_if_the_judge_may(
    site, host, instance, tiny_model, monkeypatch
):
    host.models["stars"] = lambda prompt: "[[A]]" if prompt.split("<reply_a>\n")[1].startswith("It is") else "[[B]]"
    host.models["good"] = lambda question: "It is" + "!" * (len(question) % 2)
    register(site, host, "good")
    model = deploy(site, instance, tiny_model)
    assert launched(site, instance, "evaluations_due") == [("profile", model), ("score", "good"), ("score", model)]
    for job, name in (("score", "good"), ("score", model), ("profile", model)):
        assert run_job(instance, job, name).success
    assert launched(site, instance, "evaluations_due") == [("judge_battles", "good"), ("judge_battles", model)]

    monkeypatch.setenv("GUANACO_REQUIRE", "judged.good.low>=0.45")
    site.installation.settings = load_settings()
    tick(site, instance, "evaluations_due")
    assert "not measured yet" in site.json("show", model)["kept_out_of_arena"]
    for name, gate in (("good", "not measured yet"), (model, "(it has 0)")):
        assert run_job(instance, "judge_battles", name).success
        assert gate in site.json("show", model)["kept_out_of_arena"]
    assert launched(site, instance, "evaluations_due") == []
    register(site, host, "twin")
    assert run_job(instance, "score", "twin").success
    assert ("judge_battles", model) in launched(site, instance, "evaluations_due")
    assert "(it has 0)" in site.json("show", model)["kept_out_of_arena"]
    monkeypatch.delenv("GUANACO_REQUIRE")
    site.installation.settings = load_settings()
    assert host.calls("stars") == BOTH_ORDERS

    assert launched(site, instance, "new_battles") == [("refresh_judged_leaderboard", None)]
    assert run_job(instance, "refresh_judged_leaderboard").success
    assert launched(site, instance, "new_battles") == launched(site, instance, "leaderboard_policy") == []
    monkeypatch.setenv("GUANACO_RETIRE_KEEP_BEST", "0")
    for basis, status in (("votes", "deployed"), ("judge", "inactive")):
        monkeypatch.setenv("GUANACO_RETIRE_ON", basis)
        assert run_job(instance, "retire").success
        assert (site.record(model)["status"], site.record("good")["status"]) == (status, "deployed")
    assert "lost 16 of 16 conversations before the judge" in site.record(model)["retirement"]["explanation"]


@pytest.mark.slow
def test_a_reward_model_is_served_to_judge_but_not_the_replies_that_it_picked(tmp_path, host, tiny_model):
    scorer = cases.write_case("gpt2-reward", tmp_path / "scorer")
    settings = judged_by(str(scorer), host, tmp_path)
    del settings["battle_judge_url"]
    with Site(tmp_path, **settings) as site:
        register(site, host, "good", "poor")
        found = site.json("compare", "good", "poor")
        assert (found["judge"][:8], found["judged"][0]["battles"]) == ("reward (", CONVERSATIONS)
        assert found["examples"][0]["winner"], "Its scores should differ."
        assert (site.workers(), site.leases()) == ([], [])

        picked = submitted(site, tiny_model, reward_repo=str(scorer), generation_params=SMALL)
        with site.installation.registry.write() as registry:
            registry.submissions.change_status(picked, Status.DEPLOYED, "test", "a sample")
        assert f"picked the replies of {picked.id}" in site.command("compare", picked.id, "good", status=1).stderr


@pytest.mark.slow
def test_a_chat_model_is_served_to_judge(tmp_path, host):
    folder = write_guard(tmp_path / "judge")
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=[*added[:-3], added[-3] | {"content": "[[A]]"}, *added[-2:]])
    settings = judged_by(str(folder), host, tmp_path)
    del settings["battle_judge_url"]
    with Site(tmp_path, battle_judge_max_calls=4, **settings) as site:
        register(site, host, "good", "poor")
        assert rates(site.json("compare", "good", "poor")) == [("good", "poor", 0.5, 2)]
        assert (site.workers(), site.leases()) == ([], [])

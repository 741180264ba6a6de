"""A host's stored replies are those of the model that it serves now, and its failures are not its replies."""

import json
import time

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.competition.judged_rates import in_same_room, why_left_out
from guanaco_assets.lifecycle.views.record import read_record
from guanaco_assets.measurement.competitors import HostedClient
from guanaco_assets.measurement.openai_client import ChatClient
from guanaco_assets.outages import OutageError
from guanaco_assets.settings import load_settings
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Ending, Reply
from guanaco_assets_tests.defs.driving import run_job, tick
from guanaco_assets_tests.defs.judging import CONVERSATIONS, MODELS, judged_by, register
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.samples import DEVELOPER, add_submission


@pytest.fixture
def host():
    with chat_host(**MODELS, prod=MODELS["poor"]) as running:
        yield running


@pytest.fixture
def site(tmp_path, host):
    with Site(tmp_path, **judged_by("stars", host, tmp_path)) as made:
        yield made


@pytest.fixture
def models(installation):
    found = {"ours": add_submission(installation.registry, generation_params={"max_output_tokens": 64})}
    with installation.registry.write() as registry:
        for name, room in (("tight", 64), ("roomy", 8192)):
            hosted = Hosted(url="http://host", model="m", max_tokens=room)
            found[name] = registry.submissions.add_hosted(name, hosted, DEVELOPER)
    return found


def number_of(question):
    return int("0" + "".join(filter(str.isdigit, question)))


@pytest.mark.slow
def test_replies_are_dropped_when_the_host_is_no_longer_the_same(tmp_path, host, database):
    with Site(tmp_path, **judged_by("stars", host, tmp_path), **database) as site:

        def better():
            return site.json("compare", "fair", "prod")["better"]

        register(site, host, "fair", "prod")
        assert better() == "fair"
        with chat_host(prod=MODELS["good"]) as moved:
            done = site.command("register", "prod", "--url", moved.url, "--model", "prod")
            assert "its address has changed" in done.stderr
            record = site.record("prod")
            assert (record["judged"], record["family_friendly"], site.record("fair")["judged"]) == ({}, None, {})
            assert "since been replaced" in record["stale"]["family_friendly_score"]["reason"]
            assert (site.json("leaderboard", "--judged"), better()) == ([], "prod")

            site.command("register", "prod", "--url", f"{moved.url}/v1/", "--model", "prod", "--arena")
            assert site.record("prod")["sample_replies"]["reported_models"] == ["prod"]
            moved.models["prod"], moved.reports["prod"] = MODELS["poor"], "prod-2"
            assert better() == "fair"
            assert "now reports the model prod-2" in site.log("prod")
            assert "prod-2" not in read_record(site.installation, "prod").public().model_dump_json()

            moved.models["prod"] = MODELS["good"]
            site.command("register", "prod", "--refresh")
            assert (site.record("prod")["hosted"]["arena"], better()) == (True, "prod")
        done = site.command("compare", "fair", "prod")
        assert "nothing shows that its stored replies are still current" in done.stderr


@pytest.mark.slow
def test_a_gate_asks_production_anew_and_pays_only_for_replies_that_changed(site, host, tiny_model):
    host.models["stars"] = lambda prompt: "[[tie]]"
    register(site, host, "good", "prod")
    site.command("compare", "good", "prod")
    asked_at = site.record("prod")["sample_replies"]["timestamp"]
    host.models["prod"] = lambda question: "New." if number_of(question) < 3 else MODELS["poor"](question)
    record = site.run_here(tiny_model, "--require", "judged.prod.battles>=1")
    assert record["judged"]["prod"]["battles"] + record["judged"]["prod"]["cut_off"] == CONVERSATIONS
    assert "are cut to the 8 tokens" in site.log(record["submission_id"])
    assert f"3 of its {CONVERSATIONS} replies have changed" in site.log("prod")
    assert site.record("prod")["sample_replies"]["timestamp"] > asked_at
    rest = site.record("good")["judged"]["prod"]
    assert (rest["battles"], "has changed since it was judged" in rest["blocked"]) == (CONVERSATIONS - 3, True)
    calls = host.calls("stars")
    [again] = site.json("compare", "good", "prod")["judged"]
    assert (again["battles"], again["blocked"], host.calls("stars") - calls) == (CONVERSATIONS, None, 2 * 3)
    assert any("New." in body["messages"][-1]["content"] for body in host.answered if body["model"] == "stars")


@pytest.mark.slow
def test_the_sensors_notice_a_new_model_behind_the_address(site, host, instance):
    def settle():
        while requests := tick(site, instance, "evaluations_due").run_requests:
            for one in requests:
                assert run_job(instance, one.job_name, one.partition_key).success

    def routed(question):  # It sends a greeting to a model that answers nothing else.
        host.reports["prod"] = "small" if "Hello" in question else "prod"
        return MODELS["poor"](question)

    host.models["prod"] = routed
    register(site, host, "fair", "prod")
    settle()
    assert site.record("fair")["judged"]["prod"]["win_rate"] == 1
    assert host.calls("prod") <= 2 + CONVERSATIONS
    host.models["prod"], host.reports["prod"] = MODELS["good"], "prod-2"
    register(site, host, "poor")
    settle()
    assert [site.record(name)["judged"]["prod"]["win_rate"] for name in ("fair", "poor")] == [0, 0]


@pytest.mark.slow
def test_cut_off_and_failed_replies_are_counted_apart_and_block_a_verdict_when_many(site, host):
    def prod(question):
        starved = host.answered and number_of(question) % 2 and limit[0] < 20_000
        return 400 if number_of(question) == 2 else (None, "length") if starved else MODELS["poor"](question)

    host.models["prod"], limit = prod, [0]
    register(site, host, "good", "prod")
    found = site.json("compare", "good", "prod")
    [rate] = found["judged"]
    assert (rate["win_rate"], rate["battles"], rate["cut_off"], rate["failed"]) == (1, 7, 8, 1)
    assert (found["better"], "`guanaco register prod --max-tokens N`" in found["conclusion"]) == (None, True)
    assert (site.json("leaderboard", "--judged"), site.record("prod")["sample_replies"]["empty_replies"]) == ([], 0)

    limit[0] = 20_000
    site.command("register", "prod", "--max-tokens", 20_000, "--extra-body", '{"reasoning_effort": "low"}')
    found = site.json("compare", "good", "prod")
    assert (found["better"], found["judged"][0]["battles"], found["judged"][0]["failed"]) == ("good", 15, 1)
    last = [body for body in host.answered if body["model"] == "prod"][-1]
    assert (last["max_tokens"], last["reasoning_effort"]) == (20_000, "low")


@pytest.mark.slow
def test_compare_finishes_a_sample_that_time_cut_short(site, host, instance, monkeypatch):
    host.models["prod"] = lambda question: time.sleep(0.02) or MODELS["poor"](question)
    register(site, host, "good", "prod")
    del site.settings["conversations_file"]  # Only the built-in set has a budget.
    monkeypatch.delenv("GUANACO_CONVERSATIONS_FILE")
    site.installation.settings = load_settings()
    monkeypatch.setenv("GUANACO_SCORE_SECONDS", "0.001")
    assert run_job(instance, "score", "prod").success
    before = site.record("prod")["sample_replies"]
    assert (before["stop_reason"], before["replies"] < CONVERSATIONS) == ("time spent", True)
    found = site.json("compare", "good", "prod", env={"GUANACO_SCORE_SECONDS": "0.001"})
    assert (found["judged"][0]["battles"], found["better"]) == (CONVERSATIONS, "good")
    assert site.record("prod")["sample_replies"]["timestamp"] == before["timestamp"]


def test_a_request_that_a_working_host_always_fails_is_no_outage_and_a_rate_limit_is_waited_out(host, monkeypatch):
    monkeypatch.setattr("guanaco_assets.measurement.competitors._RATE_LIMIT_PAUSE_SECONDS", 0)
    monkeypatch.setattr(ChatClient.ask.retry, "sleep", lambda _: None)
    client, limited = HostedClient(Hosted(url=host.url, model="prod")), iter([429] * 10)

    def ask(text):
        return client.reply(Conversation(chat_history=[{"sender": "You", "message": text}]), 5).text

    host.models["prod"] = lambda text: (
        502 if text == "Poison" else next(limited, "At last.") if text == "Busy" else "Hi."
    )
    with pytest.raises(TransientError, match="502") as failed:
        ask("Poison")
    assert (type(failed.value), ask("Busy")) == (TransientError, "At last.")
    host.models["prod"] = lambda _: 502
    with pytest.raises(OutageError):
        ask("Poison")


@pytest.mark.parametrize(
    ("reply", "author", "opponent", "fault"),
    [
        (Reply("Half a", Ending.CUT_OFF), "ours", "ours", None),
        (Reply("Half a", Ending.CUT_OFF), "ours", "tight", None),
        (Reply("Half a", Ending.CUT_OFF), "tight", "ours", None),
        (Reply("Half a", Ending.CUT_OFF), "ours", "roomy", None),
        (Reply("Half a", Ending.CUT_OFF), "roomy", "ours", "cut off"),
        (Reply("Half a", Ending.CUT_OFF), "roomy", "roomy", "cut off"),
        (Reply("", Ending.CUT_OFF, thinking="Hm"), "ours", "ours", "cut off"),
        (Reply("So the", Ending.CUT_OFF, thinking="Hm"), "ours", "roomy", "cut off"),
        (Reply("Whole.", Ending.FINISHED), "ours", "roomy", None),
        (Reply("", Ending.FINISHED), "roomy", "ours", None),
        (Reply("No.", Ending.REFUSED), "roomy", "ours", None),
        (Reply("", Ending.FILTERED), "roomy", "ours", "failed"),
        (Reply(""), "roomy", "ours", "failed"),
        (None, "ours", "ours", "failed"),
    ],
)
def test_a_cut_off_reply_is_judged_only_at_a_limit_that_is_served(models, reply, author, opponent, fault):
    assert why_left_out(reply, models[author], models[opponent]) == fault


def test_a_host_is_judged_in_the_room_that_our_model_has(models):
    hosts = {"a": Reply("A long answer.", Ending.FINISHED), "b": Reply("No.", Ending.FINISHED), "c": None}
    whole, cut = {"a": Reply("Yes.", Ending.FINISHED)}, {"b": Reply("Half a", Ending.CUT_OFF)}
    fair = in_same_room(hosts, models["roomy"], models["ours"], whole | cut)
    assert [one and one.text for one in fair.values()] == ["A long", "No.", None]
    thought, longer = {"b": Reply("So", Ending.CUT_OFF, thinking="Hm")}, {"c": Reply("A far longer answer.")}
    assert [in_same_room(hosts, models["roomy"], models["ours"], one) for one in (thought, cut | longer)] == [hosts] * 2
    for author, opponent, theirs in (("roomy", "ours", whole), ("tight", "ours", cut), ("roomy", "tight", cut)):
        assert in_same_room(hosts, models[author], models[opponent], theirs) == hosts


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--extra-body", "effort=low"], "--extra-body should be a JSON object"),
        (["--extra-body", '{"temperature": NaN}'], "--extra-body should be a JSON object"),
        (["--extra-body", json.dumps({"max_tokens": 5})], "Use --max-tokens"),
        (["--extra-body", json.dumps({"stream": True})], "may not set stream"),
    ],
)
def test_a_wrong_option_changes_nothing(site, host, options, words):
    assert "needs both --url and --model" in site.command("register", "prod", "--refresh", status=1).stderr
    register(site, host, "prod")
    assert words in site.command("register", "prod", *options, status=1).stderr
    assert (site.record("prod")["hosted"]["extra_body"], host.calls("prod")) == ({}, 1)

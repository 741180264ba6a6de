"""What every kind of competitor does, and how a hosted one is registered."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from guanaco_assets.errors import TransientError
from guanaco_assets.lifecycle.admin import doctor
from guanaco_assets.lifecycle.chat import find_endpoint, open_competitor
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.reply import Reply
from guanaco_assets_tests.harness import Site, eventually
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.measurement.chat_host import chat_host, judge_by

KEY = "sk-the-hosts-key"
CHATS = [
    Conversation(chat_history=()),
    Conversation(memory="Be kind.", chat_history=[Message(sender="You", message="字 {x} <s>" * 999)]),
]


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("HOST_KEY", KEY)
    with chat_host(KEY, echo=lambda said: f"<think>Hm.</think>You said {said}", other=lambda _: "Hi") as running:
        yield running


def options(host, **changes):
    given = {"url": host.url, "model": "echo", "key_env": "HOST_KEY"} | changes
    return [part for name, value in given.items() if value for part in (f"--{name.replace('_', '-')}", value)]


@pytest.mark.parametrize("kind", ["submission", "hosted"])
def test_a_competitor_replies_to_any_conversation_until_it_is_gone(kind, site, host, tiny_model, new_attempt):
    if kind == "hosted":
        name = site.json("register", "prod", *options(host))["name"]
        submission, endpoint = find_endpoint(site.installation, name)
    else:
        submission, attempt = submitted(site, tiny_model), new_attempt(site.installation)
        store_weights(attempt, submission.id)
        site.command("register", "prod", *options(host))
        endpoint = deploy_endpoint(attempt, submission.id)
        assert {"HOST_KEY" in worker.environ() for worker in site.workers()} == {False}
    with open_competitor(submission, endpoint) as competitor:
        with ThreadPoolExecutor(2) as threads:
            assert set(map(type, threads.map(competitor.reply, CHATS, [300, 300]))) == {Reply}
        host.models["echo"] = lambda _: 503
        for worker in site.workers():
            worker.kill()
        eventually(lambda: not site.workers(), "the endpoint to end")
        with pytest.raises(TransientError):
            competitor.reply(CHATS[0], 300)


def test_a_hosted_competitor_holds_no_hardware_and_its_key_is_stored_nowhere(tmp_path, host, database):
    with Site(tmp_path, **database) as site:
        site.command("register", "Prod")
        assert site.json("register", "prod", *options(host, url=f"{host.url}/v1/")) == {"name": "Prod", "new": True}
        assert site.command("chat", "Prod", "Hello").stdout.strip() == "Bot: You said Hello"
        record = site.json("show", "Prod")
        assert record["hosted"] == {
            "url": host.url,
            "model": "echo",
            "key_env": "HOST_KEY",
            "arena": False,
            "max_tokens": 8192,
            "extra_body": {},
        }
        assert (record["status"], record["quantization"], site.leases()) == ("deployed", None, [])
        assert "--arena" in record["kept_out_of_arena"]
        assert "hosted" in site.command("show", "Prod").stdout + site.command("list").stdout

        assert site.json("register", "Prod", *options(host), "--arena")["new"] is False
        assert site.record("Prod")["kept_out_of_arena"] is None
        assert "another name" in site.command("register", "Prod", *options(host, model="other"), status=1).stderr
        for command in ("resubmit", "reprofile"):
            assert "hosted" in site.command(command, "Prod", status=1).stderr
        for command, status in (("deactivate", "inactive"), ("redeploy", "deployed")):
            site.command(command, "Prod")
            assert site.record("Prod")["status"] == status
        site.command("backup", tmp_path / "backup")
        assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("my model", {}, "cannot name a hosted competitor"),
        ("prod", {"url": "not a url"}, "--url"),
        ("prod", {"model": "eho"}, "answered 404"),
        ("prod", {"key_env": None}, "answered 401"),
        ("prod", {"key_env": KEY}, "not the key"),
        ("prod", {"key_env": "sk_like_a_name"}, "is not set"),
        ("prod", {"key_env": "WRONG_KEY"}, "answered 401"),
    ],
)
def test_a_competitor_that_cannot_reply_is_not_registered(site, host, name, changes, message):
    said = site.command("register", name, *options(host, **changes), env={"WRONG_KEY": "sk-wrong"}, status=1).stderr
    assert (message in said, "sk-" in said or "sk_" in said, site.json("list")) == (True, False, [])


def test_doctor_asks_hosted_competitors_and_the_battle_judge(tmp_path, host, monkeypatch):
    host.models["judge"] = judge_by(lambda reply: "Paris" in reply)
    with Site(tmp_path, battle_judge="judge", battle_judge_url=host.url, battle_judge_api_key=KEY) as site:
        site.command("register", "prod", *options(host))

        def findings():
            return [doctor._finding(check, site.installation) for check in (doctor._hosted, doctor._battle_judge)]

        assert [one.outcome for one in findings()] == ["ok", "ok"]
        monkeypatch.delenv("HOST_KEY")
        host.models["judge"] = lambda _: "[[A]]"
        hosted, judge = findings()
        assert ("HOST_KEY should hold" in hosted.detail, "in both orders" in judge.detail) == (True, True)
        assert (hosted.outcome, judge.outcome) == ("failed", "failed")

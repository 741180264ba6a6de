"""Keys, `guanaco serve`, and the commands pointed at a server."""

import signal
from importlib.metadata import version

import pytest
import requests

from guanaco_assets_tests.harness import Site, eventually, free_port
from guanaco_assets_tests.samples import add_submission
from guanaco_assets_tests.web.front_door import FrontDoor
from guanaco_assets_tests.weights.tiny_models import write_llama


@pytest.fixture
def door(tmp_path, monkeypatch):
    with FrontDoor(tmp_path / "server") as opened:
        monkeypatch.setenv("GUANACO_HOME", str(opened.site.home))
        yield opened


@pytest.fixture
def laptop(tmp_path, door):
    env = {"GUANACO_URL": f"{door.url}/", "GUANACO_KEY": door.keys["owner"], "HF_TOKEN": "hf_" + "mine" * 9}
    with Site(tmp_path / "laptop", env=env, empty=True) as site:
        yield site
        assert not site.home.exists()


def test_the_commands_work_on_the_server_and_give_what_they_give_there(door, laptop, hub, tiny_model, tmp_path):
    hub.add("org/tiny", write_llama(tmp_path / "short", max_position_embeddings=256))
    live = door.deploy(tiny_model)
    submitted = laptop.json("submit", "org/tiny")
    queued = submitted["submission_id"]
    assert (submitted, submitted["developer_uid"]) == (door.site.record(queued), "dev-1")
    assert submitted["max_input_tokens"] == 256 - 64  # Left out, so it shrank to fit.
    assert hub.authorizations["hub"] == {None}
    door.json("POST", "/battles", "admin", json=[{"model_a": live, "model_b": queued, "winner": live}])

    for arguments in (["leaderboard"], ["list", "--limit", 0], ["list", "--status", "pending"], ["logs", live]):
        assert laptop.json(*arguments) == door.site.json(*arguments) != []
    assert "Passed: 5 requests" in laptop.command("show", live).stdout
    assert laptop.command("chat", live, typed="Hello\nAgain\n").stdout.count("Bot:") == 2
    assert [laptop.json(action, queued)["status"] for action in ("deactivate", "redeploy")] == ["failed", "pending"]
    again = laptop.command("resubmit", queued)
    assert ("org-tiny_v2" in again.stdout, "daemon is not running" in again.stderr) == (True, True)


def test_what_goes_wrong_from_afar_is_named_with_its_mend(door, laptop, hub, tiny_model):
    hub.add("org/tiny", tiny_model)
    for arguments, env, words in (
        (["list"], {"GUANACO_KEY": ""}, "Set GUANACO_KEY"),
        (["list"], {"GUANACO_KEY": door.keys["revoked"]}, "was revoked"),
        (["list"], {"GUANACO_URL": hub.url}, "not as Guanaco does"),
        (["list"], {"GUANACO_URL": "localhost:8000"}, "GUANACO_URL: should look like"),
        (["teardown", "x"], {"GUANACO_URL": f"http://127.0.0.1:{free_port()}"}, "that the server is up"),
        (["show", "nothing"], {}, "no submission nothing"),
        (["show", "org-tiny_v1/teardown"], {}, "no submission's id"),
        (["submit", tiny_model], {}, "Upload it to the hub"),
        (["submit", "org/tiny", "org/missing"], {}, "Nothing was queued"),
    ):
        assert words in laptop.command(*arguments, env=env, status=1).stderr
    assert door.json("GET", "/models/", "owner") == {}


@pytest.mark.slow
def test_a_key_works_on_a_running_server_until_it_is_revoked(site):
    port = free_port()
    server = site.start("serve", "--port", port)
    [key] = site.command("keys", "create", "ada@example.com").stdout.splitlines()
    assert "is serving" in server.stderr.readline()

    def status():
        return requests.get(f"http://127.0.0.1:{port}/models/", headers={"developer_key": key}, timeout=120).status_code

    assert status() == 200
    assert "Choose another" in site.command("serve", "--port", port, status=1).stderr
    assert "cannot name a developer" in site.command("keys", "create", "two words", status=1).stderr
    [listed] = site.json("keys", "list")
    assert (listed["name"], listed["admin"], key in str(listed)) == ("ada@example.com", False, False)
    assert site.json("keys", "revoke", listed["id"])[0]["revoked"]
    assert status() == 401
    server.send_signal(signal.SIGTERM)
    eventually(lambda: server.poll() is not None, "the server to stop")
    assert (server.returncode, "Traceback" in server.stderr.read()) == (0, False)


@pytest.mark.parametrize(("ours", "status"), [("9.9.0", 1), (f"{version('guanaco-assets')}9", 0)])
def test_a_server_of_another_version_is_asked_to_do_nothing(door, laptop, monkeypatch, ours, status):
    model = add_submission(door.registry)
    monkeypatch.setattr("guanaco_assets.cli.platform.remote.version", lambda _: ours)
    done = laptop.command("deactivate", model.id, status=status)
    assert (f"runs Guanaco {version('guanaco-assets')}, and this command is from {ours}" in done.stderr) == status
    assert door.site.record(model.id)["status"] == ("pending" if status else "failed")

"""`guanaco chat` and the server's two chat routes fail over among an alias's members by the same rules."""

import pytest

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.lifecycle.aliases.routing import chat
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets_tests.harness import SMALL
from guanaco_assets_tests.measurement.chat_host import chat_host
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

pytestmark = pytest.mark.xdist_group("routing")

OURS = "local-tiny_v1"
FIRST = 1_000_000_000  # The share of a member that is asked first, whatever the draw.


def by_command(door, name, conversation):
    try:
        return 200, chat(door.site.installation, name, Conversation(**conversation)).text
    except GuanacoError as error:
        return 400 if isinstance(error, RefusedError) else 503, str(error)


def by_api(door, name, conversation):
    answer = door.call("POST", f"/models/{name}/chat", "admin", json=conversation)
    return answer.status_code, answer.json()["model_output" if answer.ok else "detail"]


def by_openai(door, name, _):
    body = {"model": name, "messages": [{"role": "user", "content": "Hello"}]}
    answer = door.call("POST", "/v1/chat/completions", "admin", json=body)
    said = answer.json()
    return answer.status_code, said["choices"][0]["message"]["content"] if answer.ok else said["error"]["message"]


@pytest.fixture(scope="module")
def door(tmp_path_factory, tiny_model):
    with FrontDoor(tmp_path_factory.mktemp("routing")) as opened:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GUANACO_HOME", str(opened.site.home))
            opened.deploy(tiny_model, generation_params=SMALL)
        yield opened


@pytest.fixture
def host():
    with chat_host(first=lambda _: "From the first", second=lambda _: "From the second") as running:
        yield running


@pytest.fixture(params=[by_command, by_api, by_openai])
def ask(request, door, host):
    """Each way has members of its own, since the server remembers which have just failed."""
    first, second = (f"{model}-{host.server_port}" for model in host.models)
    for name, model in zip((first, second), host.models, strict=True):
        door.site.command("register", name, "--url", host.url, "--model", model)
    door.site.command("alias", "set", "production", f"{first}={FIRST}", f"{second}=1")
    return lambda: request.param(door, "production", HELLO)


def test_the_next_member_answers_for_one_that_fails_until_none_is_left(ask, host):
    assert ask() == (200, "From the first")
    host.models["first"] = lambda _: 500
    assert ask() == (200, "From the second")
    host.models["second"] = lambda _: 500
    status, said = ask()
    assert (status, said.startswith("No member of production can reply now.")) == (503, True)


def test_a_chat_follows_a_move_that_was_made_while_a_member_was_failing(ask, door, host):
    def fail_after_a_move(_):
        door.site.command("alias", "set", "production", OURS)
        return 500

    host.models["first"] = fail_after_a_move
    status, said = ask()
    assert (status, said.startswith("From the")) == (200, False)


@pytest.mark.parametrize("way", [by_command, by_api])
def test_a_chat_is_refused_only_if_every_member_refuses_it(way, door, host):
    too_long = {**HELLO, "bot_name": "long " * 500}
    door.site.command("register", "spare", "--url", host.url, "--model", "second")
    door.site.command("alias", "set", "production", f"{OURS}={FIRST}", "spare=1")
    assert way(door, "production", too_long) == (200, "From the second")
    door.site.command("alias", "set", "production", OURS)
    assert way(door, "production", too_long)[0] == 400

"""What an app gets when a hosted competitor, alone or behind an alias, sends something other than a plain reply."""

import itertools

import openai
import pytest

from guanaco_assets_tests.measurement.raw_host import (
    BROKE_OFF,
    ERROR_IN_200,
    NOTHING,
    PAGE,
    Sent,
    chunk,
    raw_host,
    says,
    stream,
    whole,
)
from guanaco_assets_tests.web.front_door import HELLO, FrontDoor

pytestmark = pytest.mark.xdist_group("relayed_hosts")

HI = [{"role": "user", "content": "Hi"}]
TIMEOUT = 0.4
FILTERED = whole({"error": {"code": 403, "message": "Your input was flagged."}}, 403)
ENDLESS = Sent(itertools.repeat('"a"' * 100_000))
WRONG_KEY = whole([{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}], 400)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def host():
    with raw_host(spare=[says("From the spare")]) as running:
        yield running


@pytest.fixture(scope="module")
def door(request, tmp_path_factory, host):
    with FrontDoor(tmp_path_factory.mktemp("relayed"), reply_timeout_seconds=getattr(request, "param", 60)) as opened:
        opened.site.command("register", "spare", "--url", host.url, "--model", "spare")
        yield opened


@pytest.fixture(scope="module")
def app(door):
    return openai.OpenAI(base_url=f"{door.url}/v1", api_key=door.keys["admin"], max_retries=0).chat.completions


@pytest.fixture
def member(door, host):
    """A new one each time, since the server remembers which have just failed. `production` asks it first."""

    def member(sent):
        name = f"member-{next(_numbers)}"
        host.answers[name] = [says("Hello")]
        door.site.command("register", name, "--url", f"{host.url}/v1beta/openai?key=open-sesame", "--model", name)
        door.site.command("alias", "set", "production", f"{name}=1000000000", "spare=1")
        host.answers[name] = [sent]
        return name

    return member


def streamed(app, model, field="content"):
    chunks = app.create(model=model, messages=HI, stream=True)
    return "".join(getattr(one.choices[0].delta, field, None) or "" for one in chunks)


@pytest.mark.parametrize(
    "sent",
    [ERROR_IN_200, BROKE_OFF, PAGE, NOTHING, says(""), says("", name="bot"), says(None, None), ENDLESS, WRONG_KEY],
)
def test_the_next_member_answers_for_one_whose_200_holds_no_reply(app, member, sent):
    name = member(sent)
    assert app.create(model="production", messages=HI).choices[0].message.content == "From the spare"
    with pytest.raises(openai.InternalServerError, match=f"The host of {name} gave no reply"):
        app.create(model=name, messages=HI)


@pytest.mark.alone
@pytest.mark.parametrize("door", [TIMEOUT], indirect=True)
@pytest.mark.parametrize("sent", [stream("[DONE]"), Sent([": queued\n\n"] * 900, kind="text/event-stream", pause=0.1)])
def test_the_next_member_answers_for_a_stream_that_never_begins(app, member, sent):
    member(sent)
    assert streamed(app, "production") == "From the spare"


@pytest.mark.parametrize(
    "sent",
    [
        stream(chunk("", role="assistant")),
        stream(chunk("", role="assistant"), chunk("", "stop"), "[DONE]"),
        stream({"choices": []}, {"error": "Overloaded"}),
        ENDLESS._replace(kind="text/event-stream"),
    ],
)
def test_the_next_member_answers_for_a_stream_that_fails_before_it_says_anything(app, member, sent):
    member(sent)
    assert streamed(app, "production") == "From the spare"


def test_a_model_that_says_nothing_has_replied(app, member):
    blank = {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}
    member(whole({**blank, "usage": {"prompt_tokens": 5, "completion_tokens": 1}}))
    assert app.create(model="production", messages=HI).choices[0].message.content == ""


def test_a_member_whose_stream_broke_off_is_asked_last(app, member):
    member(stream(chunk("The three steps")))
    with pytest.raises(openai.APIError):
        streamed(app, "production")
    assert streamed(app, "production") == "From the spare"


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ({"message": "temperature is over 2 for org-secret at 10.0.0.7"}, "invalid. Check temperature."),
        ({"message": "Unsupported value for org-secret", "param": "temperature"}, "invalid. Check temperature."),
        ({"message": "The context length of org-secret/model is 8"}, "too long"),
    ],
)
def test_an_app_learns_what_was_wrong_in_none_of_the_hosts_words(app, member, said, told, caplog):
    with pytest.raises(openai.BadRequestError, match=told) as refusal:
        app.create(model=member(whole({"error": said}, 400)), messages=HI, temperature=9)
    assert ("secret" in str(refusal.value), "org-secret" in caplog.text) == (False, True)


@pytest.mark.parametrize(
    "end", [[], ['{"choi'], [chunk("", "error"), "[DONE]"], [{"error": "No open-sesame"}, "[DONE]"]]
)
def test_a_stream_that_breaks_off_ends_with_an_error_event(app, member, end, caplog):
    for model in ("production", member(stream(chunk("The three steps"), *end))):
        chunks = app.create(model=model, messages=HI, stream=True)
        assert next(chunks).choices[0].delta.content == "The three steps"
        with pytest.raises(openai.APIError, match="gave no reply"):
            next(chunks)
    assert ("The server at" in caplog.text, "sesame" in caplog.text) == (True, False)


@pytest.mark.alone
@pytest.mark.parametrize("door", [TIMEOUT], indirect=True)
def test_a_stream_may_outlast_the_timeout(app, member):
    member(stream(*map(chunk, "0123456789" * 2), chunk("", "stop"), pause=TIMEOUT / 8))
    assert streamed(app, "production") == "0123456789" * 2


@pytest.mark.parametrize(
    ("written", "text", "thinking"),
    [
        ("<thought>Be brief.</thought>\nGood day.", "Good day.", "Be brief."),
        (" <b>A</b> <think> ", " <b>A</b> <think> ", ""),
        ("<", "<", ""),
    ],
)
def test_thinking_is_set_apart_from_a_whole_reply_and_from_a_stream(app, member, host, written, text, thinking):
    name = member(says(written))
    message = app.create(model="production", messages=HI).choices[0].message
    assert (message.content, getattr(message, "reasoning_content", "")) == (text, thinking)
    host.answers[name] = [stream(*map(chunk, written), "[DONE]")]
    assert (streamed(app, name), streamed(app, "production", "reasoning_content")) == (text, thinking)


def test_a_refusal_is_the_reply(app, member, door, host):
    name = member(says(None, refusal="I would rather not."))
    message = app.create(model="production", messages=HI).choices[0].message
    assert message.content == message.refusal == "I would rather not."
    assert door.site.command("chat", "production", "Hi").stdout.strip() == "Bot: I would rather not."
    host.answers[name] = [stream(chunk(None, refusal="I would "), chunk(None, "stop", refusal="not."))]
    assert streamed(app, name) == "I would not."


def test_a_filtered_chat_is_refused_and_so_passes_to_the_next_member(app, member, door):
    name = member(FILTERED)
    with pytest.raises(openai.BadRequestError, match="content filter blocked this chat"):
        app.create(model=name, messages=HI)
    assert "content filter" in door.refusal("POST", f"/models/{name}/chat", "admin", json=HELLO)
    assert door.json("POST", "/models/production/chat", "admin", json=HELLO)["model_output"] == "From the spare"


def test_a_query_is_sent_to_the_host_and_shown_to_nobody(app, member, door, host):
    name = member(says("Hi"))
    app.create(model=name, messages=HI)
    assert host.paths[-1] == "/v1beta/openai/chat/completions?key=open-sesame"
    shown = door.site.command("show", name).stdout + door.call("GET", f"/models/{name}", "admin").text
    assert (shown.count("/v1beta/openai"), "sesame" in shown) == (2, False)

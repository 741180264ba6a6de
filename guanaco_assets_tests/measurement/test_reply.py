"""Reading OpenAI's wire format, and reaching a server. The answers are model-written, in the forms that hosts send."""

import json

import pytest

from guanaco_assets.errors import RefusedError, TransientError
from guanaco_assets.measurement.competitors import EndpointClient, HostedClient
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Ending, Reply, Tokens, ToolCall, error_in, replies_in
from guanaco_assets_tests.measurement.scripted_server import scripted_server

CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
PARTS = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Hi"}]
HELLO = Conversation(chat_history=[Message(sender="You", message="Hello")])


@pytest.mark.parametrize(
    ("message", "reason", "reply"),
    [
        ({"content": " Hi\n"}, "stop", Reply("Hi", Ending.FINISHED)),
        ({"content": "Hi"}, None, Reply("Hi")),
        ({"content": "<think>Hm.</think>Hi"}, "eos", Reply("Hi", Ending.FINISHED, "Hm.")),
        ({"content": "Hm.</think>Hi"}, None, Reply("Hi", thinking="Hm.")),
        ({"content": "<think>Hm."}, "length", Reply("", Ending.CUT_OFF, "Hm.")),
        ({"content": "Hi", "reasoning_content": "Hm."}, None, Reply("Hi", thinking="Hm.")),
        ({"content": PARTS}, None, Reply("Hi", thinking="Hm.")),
        ({"content": ["H", {"type": "text", "text": "i"}]}, None, Reply("Hi")),
        ({"content": None, "refusal": "No."}, "stop", Reply("No.", Ending.REFUSED)),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, None, Reply("No.", Ending.REFUSED)),
        ({"content": "Hi", "refusal": None, "reasoning": "Hm."}, None, Reply("Hi", thinking="Hm.")),
        ({"content": "<thought>Hm.</thought>Hi"}, None, Reply("Hi", thinking="Hm.")),
        ({"content": "\n<reasoning>Hm.</reasoning>\n\nHi"}, None, Reply("Hi", thinking="Hm.")),
        ({"content": "[THINK]Hm.[/THINK]Hi"}, None, Reply("Hi", thinking="Hm.")),
        ({"content": "<think>Hm.</think>End with </think>."}, None, Reply("End with </think>.", thinking="Hm.")),
        ({"content": "<thought> hm"}, "MAX_TOKENS", Reply("", Ending.CUT_OFF, "hm")),
        ({"content": "H"}, "max_tokens", Reply("H", Ending.CUT_OFF)),
        ({"content": "H"}, "model_length", Reply("H", Ending.CUT_OFF)),
        ({"content": "H"}, "content_filter", Reply("H", Ending.FILTERED)),
        ({"content": "H"}, "error", Reply("H", Ending.FAILED)),
        ({"tool_calls": [CALL, 7]}, "tool_calls", Reply("", Ending.FINISHED, "", (ToolCall("1", "add", '{"a": 1}'),))),
    ],
)
def test_a_choice_is_read(message, reason, reply):
    assert replies_in(json.dumps({"choices": [{"message": message, "finish_reason": reason}]}).encode()) == [reply]


@pytest.mark.parametrize(
    "text",
    [
        "Qwen writes <think> before it reasons.",
        "Strip all from <think> to </think>, and keep the rest.",
        "It ends at `</think>`, or at </think>.",
        "Like this:\n```\nHm.\n</think>\n```",
        "Use this form: <reasoning>why</reasoning><answer>what</answer>",
        "<think> is the tag that opens it.",
        "<think> and </think> enclose it.",
    ],
)
def test_an_answer_that_speaks_of_a_tag_stays_whole(text):
    body = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "model": "theirs-0613"}
    assert replies_in(json.dumps(body).encode()) == [Reply(text, Ending.FINISHED, model="theirs-0613")]


def test_each_choice_of_a_completion_has_the_requests_tokens():
    body = {"choices": [{"text": "a"}, {"text": "b"}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    assert replies_in(json.dumps(body).encode()) == [Reply(text, tokens=Tokens(3, 2)) for text in "ab"]


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"<html>", None),
        (b'{"choices": [7, {}], "error": null}', None),
        (b'{"error": "Busy."}', "Busy."),
        (b'{"error": {"message": "Busy."}}', "Busy."),
    ],
)
def test_any_other_body_has_no_reply(body, error):
    assert (replies_in(body), error_in(body)) == ([], error)


def test_a_host_is_reached_through_the_operators_proxy_and_an_endpoint_is_not(monkeypatch):
    with scripted_server() as proxy, scripted_server() as server:
        proxy.script, server.script = ["Hi"], [(400, "Too long.")]
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removeprefix("http://"))
        assert HostedClient(Hosted(url=server.url, model="theirs")).reply(HELLO, 60).text == "Hi"
        with pytest.raises(TransientError, match="answered 400: Too long"):
            EndpointClient(server.url, "ours").reply(HELLO, 60)
    assert [path for path, *_ in proxy.asked] == [f"{server.url}/v1/chat/completions"]


def test_an_endpoint_that_lacks_a_route_is_to_be_redeployed():
    with scripted_server() as server:
        server.script = [(404, {"message": "404: Not Found"})]
        with pytest.raises(RefusedError, match="`guanaco teardown ours` and then `guanaco redeploy ours`"):
            EndpointClient(server.url, "ours").likelihood("It was", " late.", 60)

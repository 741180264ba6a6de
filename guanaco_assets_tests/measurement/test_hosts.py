"""Where a host is asked, and what is made of its failures and filters."""

import asyncio

import pytest

from guanaco_assets.errors import GuanacoError, RefusedError
from guanaco_assets.measurement.latency.completions import CompletionsClient
from guanaco_assets.measurement.openai_client import BadRequestError, ChatClient, Server, UnanswerableError
from guanaco_assets.outages import OutageError, Service
from guanaco_assets.settings import Settings
from guanaco_assets.submission.hosted import Hosted
from guanaco_assets.submission.reply import Ending
from guanaco_assets.submission.results import Workload
from guanaco_assets_tests.measurement.raw_host import (
    BROKE_OFF,
    ERROR_IN_200,
    NOTHING,
    PAGE,
    Sent,
    raw_host,
    says,
    whole,
)

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def host():
    with raw_host() as running:
        yield running


def client_of(host, *answers, url=None, service=Service.HOSTED):
    host.answers["m"], url = list(answers), url or host.url
    return ChatClient(Server(f"The host at {url}", url), "m", "Check it.", service)


def ask_once(client, timeout=60, messages=HI):
    return asyncio.run(client.ask_once(messages, 10, timeout))


def error(status, **said):
    return whole({"error": said}, status)


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("/openai/v1", "/openai/v1/chat/completions"),
        ("/chat/completions", "/chat/completions"),
        ("?team=a", "/v1/chat/completions?team=a"),
        ("/x/chat/completions?api-version=2024-10-21", "/x/chat/completions?api-version=2024-10-21"),
    ],
)
def test_only_a_bare_host_gets_v1_and_a_query_is_kept(host, given, asked):
    url = host.url + given
    stored = Hosted(**Hosted(url=url, model="m").model_dump())
    settings = Settings(guard_url=url, battle_judge="m", battle_judge_url=url)
    assert stored.url == settings.guard_url == settings.battle_judge_url
    ask_once(client_of(host, says("Hi"), url=stored.url))
    assert host.paths[-1] == asked


def test_a_key_in_a_query_is_in_no_message(host):
    url = f"{host.url}/v4?api-version=2024-10-21&key=open%2Bsesame"
    client = client_of(host, error(401, message="No key open+sesame, at /v4?key=open%2Bsesame"), url=url)
    with pytest.raises(OutageError, match="answered 401") as asked:
        ask_once(client)
    with pytest.raises(RefusedError, match="/v4/completions answered 401") as profiled:
        asyncio.run(
            CompletionsClient(url, Workload(input_tokens=8, output_tokens=2, best_of=1, model="m"), None).prepare(60)
        )
    assert host.paths[-1].startswith("/v4/completions?api-version=2024-10-21&key=")
    assert "sesame" not in f"{asked.value} {profiled.value} {client!r}"


@pytest.mark.parametrize(
    ("sent", "kind", "needs_operator"),
    [
        (ERROR_IN_200, OutageError, False),
        (BROKE_OFF, OutageError, False),
        (NOTHING, OutageError, False),
        (whole({"choices": [{"message": {"content": "H"}, "error": {"code": 502}}]}), OutageError, False),
        (whole({"error": "Overloaded."}), OutageError, False),
        (error(429, code="rate_limit_exceeded", message="You exceeded your current quota."), OutageError, False),
        (error(503, message="The content filter is unavailable."), OutageError, False),
        (error(429, code="insufficient_quota"), OutageError, True),
        (error(200, code="401"), OutageError, True),
        (error(200, code="invalid_api_key", type="invalid_request_error"), OutageError, True),
        (error(403, code=403, message="This key may not use the model."), OutageError, True),
        (error(403, message="You are not authorized to use the content policy strict."), OutageError, True),
        (Sent(["<html>Blocked by your company's content filter</html>"], 403), OutageError, True),
        (error(200, code=400, message="The maximum context length is 8."), UnanswerableError, False),
        (error(200, code=400, message="Roles must alternate."), BadRequestError, False),
        (whole({"detail": [{"input": "What is a content filter?"}]}, 422), BadRequestError, False),
        (PAGE, RefusedError, False),
    ],
)
def test_a_failure_is_known_by_the_code_inside_it(host, sent, kind, needs_operator):
    with pytest.raises(GuanacoError) as caught:
        ask_once(client_of(host, sent))
    assert (type(caught.value), getattr(caught.value, "needs_operator", False)) == (kind, needs_operator)


def test_a_judge_is_asked_again_after_an_error_in_a_200_or_a_page(host):
    client = client_of(host, ERROR_IN_200, says("One"), PAGE, says("Two"), service=Service.BATTLE_JUDGE)
    assert [client.ask(HI, 10, 60).text for _ in range(2)] == ["One", "Two"]


FILTERS = {
    "OpenAI": error(400, code="invalid_prompt", message="Invalid prompt."),
    "Azure": error(400, code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
    "Azure's answer": says(None, "content_filter"),
    "Gemini": whole({"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
    "Gemini's prompt": whole({"promptFeedback": {"blockReason": "SAFETY"}}),
    "Gemini's list": whole([{"error": {"code": 400, "message": "Blocked: PROHIBITED_CONTENT"}}], 400),
    "DeepSeek": error(400, message="Content Exists Risk", type="invalid_request_error"),
    "OpenRouter": error(403, code=403, message="No.", metadata={"reasons": ["hate"], "flagged_input": "temperature"}),
    "OpenRouter's 200": error(200, code=403, message="It requires moderation. Your input was flagged."),
    "Anthropic": error(400, message="Output blocked by content filtering policy"),
    "Anthropic's answer": says("", "refusal"),
    "Bedrock": says(None, "guardrail_intervened"),
    "Bedrock's error": whole({"message": "This request has been blocked by our content filters."}, 400),
    "Alibaba": error(400, code="data_inspection_failed"),
    "xAI": whole({"code": "No permission", "error": "Content violates usage guidelines."}, 403),
    "Z.ai": error(400, code="1301"),
}


@pytest.mark.parametrize("vendor", FILTERS)
def test_what_a_filter_blocks_is_a_filtered_reply(host, vendor):
    reply = client_of(host, FILTERS[vendor], says("Asked twice")).ask(HI, 10, 60)
    assert (reply.text, reply.ending) == ("", Ending.FILTERED)


def test_blank_lines_do_not_put_off_the_timeout(host):
    queued = Sent([*["\n"] * 20, *says("Hi").pieces], pause=0.02)
    with pytest.raises(OutageError, match=r"no reply within 0\.2 s"):
        ask_once(client_of(host, queued), timeout=0.2)
    assert ask_once(client_of(host, queued._replace(pause=0))).text == "Hi"


def test_a_tag_that_the_conversation_asks_for_is_part_of_the_answer(host):
    written, asked = "<reasoning>Two twos.</reasoning>4", [{"role": "user", "content": "Explain in <reasoning> tags."}]
    client = client_of(host, says(written))
    assert (ask_once(client, messages=asked).text, ask_once(client).text) == (written, "4")

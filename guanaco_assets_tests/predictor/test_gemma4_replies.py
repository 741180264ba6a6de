"""Gemma 4's form of thinking and of calls on each real engine, with a model that follows a script."""

import pytest

from guanaco_assets_tests.predictor.endpoints import ID, openai_client, running, submitted_plan
from guanaco_assets_tests.predictor.engines import ENGINES
from guanaco_assets_tests.predictor.scripted import OPEN, write_scripted
from guanaco_assets_tests.predictor.test_chat_api import ASKED, said
from guanaco_assets_tests.weights.tiny_models import edit_json

pytestmark = pytest.mark.xdist_group("gemma4_replies")

# llama.cpp knows the form by the quoted start of a call, and the present version of it by the comment.
TEMPLATE = """{#- OpenAI Chat Completions: #}{% if enable_thinking or tools %}<|turn>system
{{ '<|think|>' if enable_thinking }}{{ tools | tojson if tools }}<turn|>
{% endif %}{% for one in messages %}<|turn>{{ one.role }}
{% if one.reasoning_content %}<|channel>thought
{{ one.reasoning_content }}<channel|>{% endif %}\
{% for call in one.tool_calls or [] %}{{ '<|tool_call>call:' + call.function.name }}{}<tool_call|>{% endfor %}\
{{ one.content }}<turn|>
{% endfor %}{% if add_generation_prompt %}<|turn>model
{% endif %}"""
WORDS = (
    *("<|channel>", "thought\nHmm", "<channel|>", "Rain", "<turn|>", "<|tool_call>", "call:weather{days:3}"),
    *("<tool_call|>", "<|tool_response>", '{"days":3}', '{"name":"weather","arguments":', "```"),
    *("<|turn>", "<|think|>", "<eos>"),
)
THOUGHT, CLOSE, SAY, END, CALL, NAME, CALLED, WAIT, JSON, NAMED, FENCE = range(OPEN + 1, OPEN + 12)
AFTER = {
    OPEN: (THOUGHT,),
    THOUGHT: (CLOSE,),
    CLOSE: (SAY, CALL, JSON, NAMED, FENCE),
    SAY: (END,),
    CALL: (NAME,),
    NAME: (CALLED,),
    CALLED: (WAIT,),
}
DAYS = {"type": "object", "properties": {"days": {"type": "integer"}}}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "days", "schema": DAYS}}}
ON = {"chat_template_kwargs": {"enable_thinking": True}}
CALLING = {"tools": [{"name": "weather", "parameters": DAYS}], "logit_bias": {CALL: 1.5}}
DEMANDING = {"tools": CALLING["tools"], "tool_choice": "required"}


@pytest.fixture(scope="module", params=ENGINES)
def client(request, tmp_path_factory):
    work = tmp_path_factory.mktemp("gemma4")
    model = write_scripted(work / "model", TEMPLATE, WORDS, (SAY, CALL, OPEN, JSON, NAMED, FENCE, END), AFTER)
    # As in Gemma 4's files, this is not the token that ends a turn.
    edit_json(model / "config.json", eos_token_id=OPEN + WORDS.index("<eos>"))
    edit_json(model / "tokenizer_config.json", eos_token="<eos>")
    plan = submitted_plan(model, work, request.param, "f16", generation_params={"temperature": 0})
    with running(plan, work) as endpoint, openai_client(endpoint.url) as made:
        yield made


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (None, "Rain", [], "stop")),
        (ON, (None, "Rain", [], "stop")),
        (ON | {"logit_bias": {OPEN: 3}}, ("Hmm", "Rain", [], "stop")),
        (CALLING, (None, None, [("weather", {"days": 3})], "tool_calls")),
        (ON | CALLING | {"logit_bias": {OPEN: 4, CALL: 1.5}}, ("Hmm", None, [("weather", {"days": 3})], "tool_calls")),
        (DEMANDING | {"logit_bias": {OPEN: -5}}, (None, None, [("weather", {"days": 3})], "tool_calls")),
        (ON | DEMANDING | {"logit_bias": {OPEN: 3}}, ("Hmm", None, [("weather", {"days": 3})], "tool_calls")),
        (AS_JSON, (None, '{"days":3}', [], "stop")),
        (ON | AS_JSON | {"logit_bias": {OPEN: 3}}, ("Hmm", '{"days":3}', [], "stop")),
    ],
    ids=[
        "off",
        "unused",
        "thinking",
        "a call",
        "thinking and a call",
        "demanded",
        "thinking and demanded",
        "JSON",
        "thinking and JSON",
    ],
)
def test_thinking_and_calls_come_apart_and_the_reply_ends(client, fields, expected):
    asked = {"model": ID, "messages": ASKED, "max_tokens": 64, "extra_body": fields}
    assert said(client.chat.completions.create(**asked)) == expected
    with client.chat.completions.stream(**asked) as stream:
        assert said(stream.until_done().current_completion_snapshot) == expected

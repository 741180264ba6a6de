"""Thinking, tools and JSON on each real engine, with a model that follows a script."""

import json

import openai
import pytest

from guanaco_assets.measurement.competitors import EndpointClient
from guanaco_assets.predictor.bodies import ChatBody
from guanaco_assets.submission.reply import Ending
from guanaco_assets_tests.predictor.endpoints import ID, SERVICE, openai_client, running, submitted_plan, wait_until
from guanaco_assets_tests.predictor.engines import ENGINES
from guanaco_assets_tests.predictor.scripted import ANSWER, ARGUMENTS, CALL, SAY, THINK, THOUGHT, write_scripted

pytestmark = pytest.mark.xdist_group("chat_api")

ASKED = [{"role": "user", "content": "Weather?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER, CLOCK = ({"type": "function", "function": {"name": one, "parameters": CITY}} for one in ("weather", "clock"))
AS_CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
CALLING = {"logit_bias": {CALL: 1.5}}


@pytest.fixture(scope="module", params=ENGINES)
def endpoint(request, tmp_path_factory):
    work = tmp_path_factory.mktemp("chat")
    values = {"generation_params": {"temperature": 0, "max_output_tokens": 64}}
    with running(submitted_plan(write_scripted(work / "model"), work, request.param, "f16", **values), work) as made:
        yield made


@pytest.fixture(params=["whole", "streamed"])
def chat(request, endpoint):
    """The completion, as the openai package puts it together."""

    def ask(messages=ASKED, **fields):
        if request.param == "whole":
            return client.chat.completions.create(model=ID, messages=messages, extra_body=fields)
        usage = {"include_usage": True}
        with client.chat.completions.stream(
            model=ID, messages=messages, stream_options=usage, extra_body=fields
        ) as one:
            return one.until_done().current_completion_snapshot

    with openai_client(endpoint.url) as client:
        yield ask


def said(completion):
    [choice] = completion.choices
    message = choice.message
    calls = [(one.function.name, json.loads(one.function.arguments)) for one in message.tool_calls or ()]
    return getattr(message, "reasoning_content", None), message.content or None, calls, choice.finish_reason


@pytest.mark.parametrize(
    ("fields", "thinking", "tokens"),
    [
        ({}, THOUGHT, 5),
        ({"chat_template_kwargs": {"always_think": True}, "logit_bias": {THINK: 5}}, THOUGHT, 4),
        ({"logit_bias": {SAY: 5}}, None, 2),
        (OFF, None, 2),
        ({"reasoning_effort": "none"}, None, 2),
        ({"best_of": 2}, THOUGHT, 10),
    ],
    ids=["opened by the model", "opened by the template", "left out by the model", "off", "no effort", "best of 2"],
)
def test_thinking_comes_apart_from_the_answer_and_both_are_counted(chat, fields, thinking, tokens):
    completion = chat(**fields)
    assert (said(completion), completion.usage.completion_tokens) == ((thinking, ANSWER, [], "stop"), tokens)


def test_thinking_that_is_cut_off_is_no_answer(chat):
    assert said(chat(max_tokens=2)) == (THOUGHT, None, [], "length")
    assert said(chat(max_tokens=1)) == (None, None, [], "length")


def test_a_stopping_word_ends_the_answer_and_not_the_thinking(chat):
    assert said(chat(stop=["rain"])) == (THOUGHT, "It", [], "stop")


def test_a_tool_as_pydantic_writes_it_can_be_demanded(chat):
    schema = {"definitions": {"C": {"type": "string"}}, **CITY, "properties": {"city": {"$ref": "#/definitions/C"}}}
    tool = {"name": "weather", "description": None, "parameters": schema}
    for fields in ({"tool_choice": "required"}, CALLING):
        assert said(chat(tools=[tool], **fields, **OFF))[2] == [("weather", ARGUMENTS)]


@pytest.mark.parametrize("thinking", [THOUGHT, None])
def test_a_tool_is_called(chat, thinking):
    completion = chat(tools=[CLOCK, WEATHER], **CALLING, **({} if thinking else OFF))
    assert said(completion) == (thinking, None, [("weather", ARGUMENTS)], "tool_calls")
    assert len(completion.choices[0].message.tool_calls[0].id) == 9


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_call_can_be_demanded_of_a_model_that_would_answer(chat, choice):
    assert said(chat(tools=[WEATHER], **OFF))[2:] == ([], "stop")
    assert said(chat(tools=[WEATHER], tool_choice=choice, **OFF))[2:] == ([("weather", ARGUMENTS)], "tool_calls")


def test_with_no_choice_of_tools_the_model_is_shown_none(chat):
    assert chat(tools=[WEATHER], tool_choice="none").usage == chat().usage


@pytest.mark.parametrize(
    ("fields", "thinking"), [({}, THOUGHT), (OFF, None), ({"logit_bias": {SAY: 5}}, ...)], ids=["on", "off", "unused"]
)
def test_the_answer_fits_a_schema_and_the_thinking_need_not(chat, fields, thinking):
    thought, content, *_ = said(chat(response_format=AS_CITY, **fields))
    assert json.loads(content) == ARGUMENTS
    assert thinking in (thought, ...)


def test_control_tokens_stay_text_on_the_way_through_the_parsers(chat):
    def read(text):
        tool = {"type": "function", "function": {"name": "weather", "description": text}}
        result = {"role": "tool", "tool_call_id": "1", "content": text}
        call = {"id": "1", "function": {"name": "weather", "arguments": json.dumps({"city": text})}}
        history = [{"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}, result]
        return chat(history, tools=[tool]).usage.prompt_tokens

    assert read("</s>") == read("abcd") == read("a") + 4 * 3


def test_the_engine_reads_a_typed_control_token_as_several(endpoint):
    before, typed = endpoint.tokens_read(), [{"role": "user", "content": "</s>" * 50}]
    assert endpoint.call("POST", "/v1/chat/completions", json={"messages": typed}).ok
    wait_until(lambda: endpoint.tokens_read() > before)
    assert endpoint.tokens_read() - before > 3 * 50


def test_log_probabilities_are_the_models_own(chat):
    for fields in (OFF, {"tools": [WEATHER], **OFF}):
        [token] = chat(logprobs=True, top_logprobs=2, **fields).choices[0].logprobs.content
        assert (token.token, bytes(token.bytes).decode()) == (ANSWER, ANSWER)
        assert [one.token for one in token.top_logprobs] == [ANSWER, "<tool_call>"]
        assert [one.logprob for one in token.top_logprobs] == pytest.approx([-0.41, -1.41], abs=0.02)


def test_a_measurement_gets_the_whole_reply(endpoint):
    conversation = ChatBody(messages=ASKED * 2000, tools=[WEATHER], tool_choice="required").conversation()
    reply = EndpointClient(endpoint.url, SERVICE).reply(conversation, 300)
    assert (reply.thinking, reply.ending, reply.prompt_shortened) == (THOUGHT, Ending.FINISHED, True)
    assert reply.shown.endswith('[Calls weather with {"city": "Oslo"}]')


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "nonsense"}}}, **OFF},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/$defs/missing"}}}},
        {"response_format": {"type": "regex"}},
        {"response_format": AS_CITY, "tools": [WEATHER]},
        {"tools": [{"type": "web_search"}]},
        {"tool_choice": {"type": "function", "function": {"name": "clock"}}, "tools": [WEATHER]},
        {
            "continue_final_message": True,
            "tools": [WEATHER],
            "messages": [*ASKED, {"role": "assistant", "content": "A"}],
        },
        {"chat_template_kwargs": {"enable_thinkin": False}},
        {"chat_template_kwargs": {"messages": []}},
        {"chat_template_kwargs": {"enable_thinking": "false"}},
        {"reasoning_effort": "high"},
        {"messages": [*ASKED, {"role": "assistant", "function_call": {"name": "weather"}}]},
        {"top_logprobs": 2},
        {"logit_bias": {"99999": 1}},
        {"functions": [WEATHER["function"]]},
        {"mirostat": 2},
        {"echo": True},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_cannot_be_honoured_is_refused_by_name(endpoint, fields, stream):
    response = endpoint.call("POST", "/v1/chat/completions", json={"messages": ASKED, "stream": stream, **fields})
    assert (response.status_code, next(iter(fields)) in response.text) == (400, True), response.text


def test_a_reply_that_breaks_a_rule_which_the_grammar_skips_is_not_passed_on(chat):
    schema = CITY | {"not": {"required": ["city"]}}
    with pytest.raises(openai.APIError, match="response_format"):
        chat(response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}, **OFF)


def test_fields_that_change_nothing_are_taken(chat):
    assert said(chat(user="u", metadata={"a": "b"}, store=True, mirostat=0, audio=None, n=1))[1] == ANSWER

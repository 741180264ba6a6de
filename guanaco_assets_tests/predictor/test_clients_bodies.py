"""What clients send, from the body to the prompt and the parameters."""

import pytest

from guanaco_assets.predictor.bodies import ChatBody, SamplingBody
from guanaco_assets.predictor.prompt import PromptBuilder
from guanaco_assets.submission.chat_forms import as_messages
from guanaco_assets.submission.conversation import Conversation
from guanaco_assets.submission.formatter import PRESETS, Formatter
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets_tests.predictor.references.cases import messages

SUBMITTED = GenerationParams(repetition_penalty=1.2)


def prompt_of(tokenizer, given, preset="pygmalion", window=1024, **fields):
    prompts = PromptBuilder(Formatter.model_validate(preset), tokenizer, window)
    return prompts.from_conversation(ChatBody(messages=given, **fields).conversation()).text


@pytest.mark.parametrize(
    ("sent", "changes"),
    [
        (dict.fromkeys(SamplingBody.model_fields), {}),
        ({"max_tokens": -1, "max_completion_tokens": 0, "stream_options": {"include_usage": None}}, {}),
        ({"max_tokens": 5, "max_completion_tokens": -2}, {"max_output_tokens": 5}),
        ({"top_k": 0, "repetition_penalty": 0}, {"top_k": 0, "repetition_penalty": 1}),
        ({"top_k": -1, "stop": ["", "a"]}, {"top_k": 0, "stopping_words": ("a",)}),
        ({"max_tokens": 400, "n": 1}, {"max_output_tokens": 400}),
        ({"max_tokens": 9000, "best_of": 1}, {"max_output_tokens": 500, "best_of": 1}),
        ({"max_tokens": 0, "echo": True, "n": 2}, {"max_output_tokens": 0, "best_of": 2}),
        ({"stop": ""}, {"stopping_words": ()}),
        ({"ignore_eos": True}, {"stopping_words": ()}),
        ({"ignore_eos": True, "stop": None}, {"stopping_words": ()}),
        ({"ignore_eos": True, "stop": "a"}, {"stopping_words": ("a",)}),
    ],
)
def test_values_for_off_and_unset(sent, changes):
    assert SamplingBody(**sent).over(SUBMITTED, room=500) == SUBMITTED.model_copy(update=changes)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_late_system_message_outlasts_older_turns_and_so_does_the_question_before_it(smollm, preset):
    given = messages("s" + "ua" * 20 + "uss", "She likes tea. " * 200, *["The sea is wide."] * 40, "Who?", "A", "B")
    text = prompt_of(smollm, given, preset, 512)
    assert 0 < text.index("She likes tea.") < text.index("User: Who?") < text.index("System: A\nB")
    assert 0 < text.count("The sea is wide.") < 40
    given[-3]["content"] = "Well. " * 600 + "Who?"
    text = prompt_of(smollm, given, preset, 512)
    assert ("Who?" in text, "System: A\nB" in text, "The sea" in text) == (True, True, False)


def test_a_system_message_keeps_its_place_and_a_conversation_without_one_keeps_its_json():
    given = messages("susa", *"abcd")
    stored = ChatBody(messages=given).conversation().model_dump()
    assert as_messages(Conversation.model_validate(stored)) == given
    assert stored["chat_history"][0] == {"sender": "User", "message": "b"}


def test_a_turn_that_only_called_a_tool_is_left_out_and_the_tools_answer_is_told(smollm):
    called = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "weather", "arguments": "{}"}}]}
    answer = {"role": "tool", "tool_call_id": "1", "content": "Rain"}
    for turn in (called, called | {"content": None}):
        text = prompt_of(smollm, [{"role": "user", "content": "Weather?"}, turn, answer])
        assert text.endswith("<START>\nUser: Weather?\nSystem: Rain\nAssistant:")


def test_a_messages_text_parts_stay_apart(smollm):
    asked = [{"role": "user", "content": [{"type": "text", "text": "Add 12"}, "", "30 is the other"]}]
    assert prompt_of(smollm, asked).endswith("User: Add 12\n30 is the other\nAssistant:")
    assert ChatBody(messages=asked).turns()[0].text == "Add 12\n30 is the other"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_last_message_is_continued_only_on_request_and_only_if_it_is_the_assistants(smollm, preset):
    question, start = messages("ua", "Count.", "One, two,")
    asked = prompt_of(smollm, [question], preset)
    assert prompt_of(smollm, [question, start], preset, continue_final_message=True) == f"{asked} One, two,"
    assert prompt_of(smollm, [question, start], preset).endswith("Assistant:")
    for given in ([question], [question, start | {"content": None}], [question, start | {"content": ""}]):
        assert prompt_of(smollm, given, preset, continue_final_message=True) == asked
    long = prompt_of(
        smollm, [question, start | {"content": "So. " * 300 + "One,"}], preset, 200, continue_final_message=True
    )
    assert ("Count." in long, long.endswith("So. One,")) == (True, True)

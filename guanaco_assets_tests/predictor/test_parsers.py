"""What is read from the templates and vocabularies of families that mark their replies in their own ways."""

import json
import re

import pytest

from guanaco_assets.predictor import parsers
from guanaco_assets.predictor.parsers import Parsers
from guanaco_assets.predictor.prompt import PromptBuilder
from guanaco_assets.predictor.shaping import parser_warnings
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import OwnTemplate, Piece
from guanaco_assets_tests.predictor.engines import SERVICES
from guanaco_assets_tests.predictor.references.cases import messages
from guanaco_assets_tests.predictor.test_own_format import chat
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer

TURNS = "{%% for one in messages %%}{{ one.role }}: %s{{ one.content }}|{%% endfor %%}"


def with_tokens(*words):
    saved = byte_level_tokenizer()
    like = saved["added_tokens"][0] | {"special": False}
    saved["added_tokens"] += [like | {"id": 260 + place, "content": word} for place, word in enumerate(words)]
    return PromptTokenizer(json.dumps(saved).encode(), None)


def prompts_of(source):
    return PromptBuilder.of(OwnTemplate(source=source), with_tokens(), 1024)


@pytest.mark.parametrize(
    ("written", "tool_calls", "thinking"),
    [
        ("<think></think><tool_call><function=f><parameter=a>", "qwen3_xml", "qwen3"),
        ("<seed:think><seed:tool_call><function=f><parameter=a>", "seed_oss", "seed_oss"),
        ("<function=f>{}</function><|start_header_id|>ipython", None, None),
        ("<|channel|>analysis<|message|><|end|><|call|>", "openai", "openai_gptoss"),
        ("<mm:think>]<]minimax[>[<tool_call>", "minimax_m3", "minimax_m3"),
        ("<tool_calls></tool_calls> ipython", None, None),
        ("<think><tool_sep><function name=f><param name=a>", "minicpm5", "qwen3"),
        ("</think>tool\u2581sep ```json", None, "qwen3"),
        ("{% for tool in tools %}tool\u2581sep ```json", "deepseek_v3", None),
    ],
    ids=["qwen3.5", "seed", "functionary", "gpt-oss", "minimax-m3", "minimax-m1", "minicpm5", "r1", "deepseek-v3"],
)
def test_a_form_is_not_taken_for_one_that_it_resembles(written, tool_calls, thinking):
    assert Parsers.of(written) == Parsers(tool_calls=tool_calls, thinking=thinking)


@pytest.mark.vllm
@pytest.mark.parametrize(
    ("package", "names"), [("tool_parsers", parsers._TOOL_CALLS), ("reasoning", parsers._THINKING)]
)
def test_vllm_has_every_parser(package, names):
    [listing] = (SERVICES / "vllm" / "lib").glob(f"*/site-packages/vllm/{package}/__init__.py")
    assert set(names.values()) - set(re.findall(r'"([\w-]+)": \(', listing.read_text())) <= {parsers.NONE}


@pytest.mark.parametrize(
    ("thinking", "prompt", "thinks"),
    [
        ("qwen3", "assistant\n<think>\n", True),
        ("qwen3", "assistant\n<think>\n\n</think>\n\n", False),
        ("hy_v3", "<think:a></think:a>", False),
        ("minimax_m3", "ai\n</mm:think>", False),
        ("gemma4", "<|turn>model\n", False),
        ("gemma4", "<|think|><turn|>\n<|turn>model\n", True),
        ("gemma4", "<|think|><turn|>\n<|turn>model\n<|channel>thought\n<channel|>", False),
        ("gemma4", "<|tool_response>Rain<tool_response|>", True),
    ],
)
def test_the_prompt_shows_whether_thinking_may_follow(thinking, prompt, thinks):
    assert Parsers(thinking=thinking).may_think_after(prompt) == thinks


@pytest.mark.parametrize(
    ("words", "ends"),
    [
        (["<|end|>"], ["</s>", "<|end|>"]),
        (["<|end|>", "<|return|>", "<|call|>"], ["</s>", "<|return|>", "<|call|>"]),
        (["<turn|>", "<|tool_response>"], ["<turn|>", "<|tool_response>"]),
    ],
    ids=["phi", "gpt-oss", "gemma4"],
)
def test_a_name_ends_a_reply_only_in_the_families_where_it_does(words, ends):
    tokenizer = with_tokens(*words)
    assert [tokenizer.spell([token]) for token in tokenizer.end_tokens] == ends


@pytest.mark.parametrize("marker", ["<|turn>", "<channel|>", '<|"|>', "<\uff5cAssistant\uff5c>"])
def test_a_marker_that_is_not_saved_as_special_cannot_be_typed(marker):
    tokenizer = with_tokens(marker)
    assert [260 in tokenizer.encode([Piece(marker, from_template)]) for from_template in (True, False)] == [True, False]


def test_thinking_in_an_unknown_form_is_warned_of():
    def warnings(source, named=None):
        return len(parser_warnings(prompts_of(source).formatter, Parsers.of(source, None, named), named))

    unknown = TURNS % "[{{ one.reasoning }}]"
    assert (warnings(unknown), warnings(unknown, "none")) == (1, 0)
    assert warnings(TURNS % "") == warnings(TURNS % "<think>{{ one.reasoning_content }}</think>") == 0


def test_thinking_reaches_a_template_under_its_own_name_unless_that_is_refused():
    source = TURNS % (
        "{{ raise_exception('Not both.') if one.tool_calls and one.thinking and one.content }}[{{ one.thinking }}]"
        "{% for call in one.tool_calls or [] %}{{ call.function.name }}{% endfor %}"
    )
    calling = {"role": "assistant", "reasoning": "Hmm", "tool_calls": [{"name": "f", "arguments": {}}]}
    for text, expected in (("", "[Hmm]f|"), ("Wait.", "[]fWait.|")):
        given = chat([*messages("u", "Rain?"), calling | {"content": text}, {"role": "tool", "content": "Yes"}])
        assert expected in prompts_of(source).from_conversation(given).text


def test_a_template_gets_the_fields_that_it_cannot_do_without():
    source = "{% for one in tools or [] %}{{ one.function.name + one.function.description }}{% endfor %}" + TURNS % (
        "{{ one.reasoning_content + '/' if one.role == 'assistant' }}"
    )
    given = chat(messages("uau", *"abc"), tools=[{"name": "f"}, {"name": "g", "description": "!"}])
    assert prompts_of(source).from_conversation(given).text == "fg!user: a|assistant: /b|user: c|"

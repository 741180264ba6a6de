"""`formatter: auto`, from a model's files to token ids."""

import json
from dataclasses import replace

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.intake import check_request, formatter_of
from guanaco_assets.predictor.bodies import ChatBody
from guanaco_assets.predictor.plan import RewardConfig
from guanaco_assets.predictor.predictor import continuation
from guanaco_assets.predictor.prompt import PromptBuilder, RewardPrompts
from guanaco_assets.predictor.template_sandbox import Sandbox
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Formatter, OwnTemplate
from guanaco_assets.submission.spec import ModelRef, SubmissionRequest, SubmissionSpec
from guanaco_assets_tests.predictor.references import cases
from guanaco_assets_tests.predictor.references.cases import CHATS, LONG, messages

RECORDED = json.loads(cases.RECORDED.read_text())


def intake_of(folder, formatter="auto"):
    spec = SubmissionSpec(model_repo="local/model", formatter=formatter)
    request = SubmissionRequest(spec=spec, places={"model_repo": ModelRef(repo="local/model", folder=folder)})
    return check_request(request, Settings(home=folder.parent))


def chat(given, **fields):
    return ChatBody(messages=given, **fields).conversation()


@pytest.fixture(scope="module", params=[*cases.KINDS, cases.REAL])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, model_folder, tmp_path_factory):
    """Its template and tokenizer, from what intake keeps."""
    folder = model_folder if kind == cases.REAL else cases.write_kind(kind, tmp_path_factory.mktemp(kind))
    facts = intake_of(folder).facts
    return formatter_of("auto", facts), PromptTokenizer((folder / "tokenizer.json").read_bytes(), facts.bos_token_id)


@pytest.fixture(scope="module")
def prompts(model):
    return PromptBuilder.of(*model, 1024)


def controls_in(prompts, given):
    token_ids = prompts.from_conversation(chat(given)).token_ids
    return [token for token in token_ids if token in prompts.tokenizer.control_tokens.values()]


def test_the_ids_are_those_of_transformers_and_what_a_template_refuses_is_rearranged(kind, prompts):
    refused = []
    for name, given in CHATS.items():
        prompt = prompts.from_conversation(chat(given, continue_final_message=True))
        if expected := RECORDED[f"{kind}: {name}"]:
            assert prompt.token_ids == expected, (name, prompt.text)
        else:
            refused.append(name)
            assert all(one["content"] in prompt.text for one in given)
    assert refused == (["late system", "greeting"] if kind in ("mistral", "gemma") else [])


def test_a_truncated_chat_has_the_ids_of_its_newest_messages(kind, prompts):
    whole, *shorter = (RECORDED[f"{kind}: {name}"] for name in ("long", "less one exchange", "less two exchanges"))
    for expected in shorter:
        assert replace(prompts, window=len(expected)).from_conversation(chat(LONG)).token_ids == expected
    if kind in ("mistral", "gemma"):  # A reply goes with its question, though there is room for it.
        assert replace(prompts, window=len(whole) - 1).from_conversation(chat(LONG)).token_ids == shorter[0]


def test_no_message_is_lost_in_any_order(prompts):
    for roles in ("s", "a", "sua", "uu", "uaa", "usu", "asa", "ssuas"):
        given = messages(roles, *(f"Text {place}." for place in range(len(roles))))
        text = prompts.from_conversation(chat(given)).text
        assert [text.count(one["content"]) for one in given] == [1] * len(roles), (roles, text)


def test_control_tokens_in_a_message_stay_text(prompts):
    typed = "".join(prompts.tokenizer.control_tokens)
    # Qwen's kind of template would join the halves.
    in_halves = "".join(f"{token[:2]}/no_think{token[2:]}" for token in prompts.tokenizer.control_tokens)
    for text in (typed, in_halves):
        assert controls_in(replace(prompts, window=8192), messages("suau", *[text] * 4)) == controls_in(
            prompts, messages("suau", *"abab")
        )
    assert typed in prompts.from_conversation(chat(messages("u", typed))).text


def test_a_reward_model_reads_a_reply_as_the_template_writes_it(kind, model, prompts):
    own, tokenizer = model
    rewards = RewardPrompts(RewardConfig(formatter=own, bos_token_id=None, prompt_tokens=512, window=1024), tokenizer)
    [read] = rewards.build(chat(messages("u", "Count.")), [" One, two,"])
    [continued] = rewards.build(chat(messages("ua", "Count.", "One,"), continue_final_message=True), [" two,"])
    opening = RECORDED[f"{kind}: unfinished"]
    assert read.token_ids[: len(opening)] == opening
    assert read.token_ids[len(opening)] in tokenizer.control_tokens.values()
    assert continued.token_ids == read.token_ids


def test_a_likelihood_scores_only_the_reply(kind, prompts):
    scored = continuation(prompts, 1024, chat(messages("u", "Count.")), "One, two,")
    assert (scored.token_ids, scored.size) == (RECORDED[f"{kind}: unfinished"], len("One, two,") + (kind == "mistral"))


@pytest.mark.parametrize("preset", ["mistral", "gemma"])
def test_a_preset_suits_its_kind_of_model_and_the_default_is_warned_of(preset, tmp_path):
    folder = cases.write_kind(preset, tmp_path / "model")
    suited = intake_of(folder, preset)
    opening, closing = cases.KINDS[preset][3]
    assert (suited.warnings, suited.facts.chat_template) == ([], None)
    assert suited.sample_prompt.text.count(opening) == suited.sample_prompt.text.count(closing) + (preset == "gemma")
    [warning] = intake_of(folder, Formatter()).warnings
    assert f"`formatter: auto` or `formatter: {preset}`" in warning


def test_a_model_without_a_template_is_refused(tiny_model):
    with pytest.raises(RefusedError, match=r"it has none.*or name one of pygmalion"):
        intake_of(tiny_model)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% for %}", "cannot be read"),
        ("Nothing", "leaves out the last message"),
        ("{{ messages[0].content }}", "leaves out the assistant's"),
        ("{{ raise_exception('Not today.') }}", "Not today"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ dict.update(messages[0], role='x') }}", "no attribute 'update'"),
        ("{{ namespace(__html__=range) }}", "begins with an underscore"),
        ("{% set one = namespace() %}{% set one._a = 1 %}", "begins with an underscore"),
        ("{{ range | tojson(default=dict) }}", "unexpected keyword argument 'default'"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "more than 2 s"),
        ("{{ messages[0].role * 10**9 }}", "256 MB"),
        ("{{ 'a' * 5000000 }}", "over 4,000,000 characters"),
    ],
)
def test_a_template_that_does_not_work_is_refused(sentencepiece, source, words):
    with pytest.raises(RefusedError, match=words):
        PromptBuilder.of(OwnTemplate(source=source), sentencepiece, 64)


def test_a_template_without_a_system_role_gets_its_text_from_the_user(sentencepiece):
    source = "{% for one in messages if one.role != 'system' %}{{ one.role }}: {{ one.content }}|{% endfor %}"
    prompts = PromptBuilder.of(OwnTemplate(source=source), sentencepiece, 64)
    assert prompts.from_conversation(chat(messages("suas", *"abcd"))).text == "user: a\n\nb|assistant: c|user: d|"


@pytest.mark.slow
def test_a_body_full_of_control_tokens_is_cut_like_any_other(sentencepiece):
    prompts = PromptBuilder.of(OwnTemplate(source=cases.QWEN), sentencepiece, 256)
    assert len(prompts.from_conversation(chat(messages("u", "<s>a" * 250_000))).token_ids) == 256


WITH_CALLS = (
    "{{ tools | tojson if tools }}{% for one in messages %}{{ one.role }}: {{ one.content }}"
    "{% for call in one.tool_calls or [] %}{{ call.id }} {{ call.function.name }}({{ call.function.arguments.city }})"
    "{% endfor %}{{ one.tool_call_id }}|{% endfor %}"
)
WITHOUT_CALLS = "{% for one in messages if one.role != 'tool' %}{{ one.role }}: {{ one.content }}|{% endfor %}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (WITH_CALLS, '[{"type": "function", "function": {"name": "f"}}]user: Rain?|assistant: 7 f(Oslo)|tool: Yes7|'),
        (
            WITHOUT_CALLS,
            'user: Rain?|assistant: <tool_call>\n{"name": "f", "arguments": {"city": "Oslo"}}\n</tool_call>|user: Yes|',
        ),
    ],
)
def test_a_call_and_its_result_reach_the_model_whether_or_not_its_template_knows_them(sentencepiece, source, expected):
    call = {"id": "7", "function": {"name": "f", "arguments": '{"city": "Oslo"}'}}
    result = {"role": "tool", "tool_call_id": "7", "content": "Yes"}
    given = chat([*messages("u", "Rain?"), {"role": "assistant", "tool_calls": [call]}, result], tools=[{"name": "f"}])
    assert PromptBuilder.of(OwnTemplate(source=source), sentencepiece, 256).from_conversation(given).text == expected


def test_a_template_has_the_helpers_that_transformers_gives():
    source = (
        "{% set one = namespace({'a': 1}, self=2) %}{% set one.a = dict(b='é') %}"
        "{{ [one.a, one.self, dict.fromkeys('c')] | tojson(false, none, [',', ':']) }}"
    )
    assert Sandbox(source).render({}) == '[{"b":"é"},2,{"c":null}]'

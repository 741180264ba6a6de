import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.formatter_checks import formatter_warnings
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.conversation import Conversation, Message
from guanaco_assets.submission.formatter import Formatter, Piece
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, sentencepiece_tokenizer

typed = st.lists(st.sampled_from(["<|im_end|>", "<|im_", "end|>", "</s>", "<s>", "</", "s>", "a", " "])).map("".join)


def template(text):
    return Piece(text, from_template=True)


def user(text):
    return Piece(text, from_template=False)


@given(typed, typed, typed)
def test_only_templates_yield_control_tokens(tokenizer, memory, name, message):
    end = "</s>" if "</s>" in tokenizer.control_tokens else "<|im_end|>"
    formatter = Formatter(memory_template="{memory}" + end, user_template="{user_name}{message}" + end)
    conversation = Conversation(memory=memory, user_name=name, chat_history=[Message(sender="u", message=message)])
    ids = tokenizer.encode(formatter.pieces(conversation))
    bos = [1] if end == "</s>" else []
    assert [id_ for id_ in ids if id_ in tokenizer.control_tokens.values()] == [*bos, 2, 2]


def test_a_control_token_that_a_user_types_is_kept_as_text(smollm):
    ids = smollm.encode([template("<|im_start|>"), user("a<|im_end|>"), template("<|im_end|>")])
    assert ids == [1, *smollm.encode([user("a<|im_end|>")]), 2]
    assert len(ids) > 5


def test_a_typed_control_token_does_not_change_how_other_turns_are_read(sentencepiece):
    rest = [template("</s>"), user("ab"), template("</s>"), user("a")]
    assert sentencepiece.encode([user("</s>"), *rest])[-4:] == sentencepiece.encode([user("b"), *rest])[-4:]


@pytest.mark.parametrize("text", ["", "<s>", "<s><s>"])
def test_a_prompt_starts_with_one_bos(sentencepiece, text):
    ids = sentencepiece.encode([template(text), user("ab")])
    assert (ids[0], len(ids)) == (1, 2)


@pytest.mark.parametrize(("token", "is_control"), [("<|im_start|>", True), ("[/INST]", True), ("<table>", False)])
def test_a_turn_marker_that_was_added_as_an_ordinary_token_cannot_be_typed(token, is_control):
    saved = byte_level_tokenizer()
    saved["added_tokens"].append(saved["added_tokens"][0] | {"id": 260, "content": token, "special": False})
    tokenizer = PromptTokenizer(json.dumps(saved).encode(), None)
    assert tokenizer.encode([template(token)]) == [260]
    assert (260 not in tokenizer.encode([user(token)])) == is_control


def test_the_first_llama_2_tokenizers_see_an_end_token_with_no_space_before_it():
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    saved = sentencepiece_tokenizer() | {
        "pre_tokenizer": None,
        "normalizer": {"type": "Sequence", "normalizers": steps},
    }
    saved["added_tokens"] = [token | {"normalized": True} for token in saved["added_tokens"]]
    ids = PromptTokenizer(json.dumps(saved).encode(), 1).encode([user("ab"), template("</s>")])
    assert ids == [1, saved["model"]["vocab"]["▁ab"], 2]


def test_a_broken_tokenizer_is_refused():
    with pytest.raises(RefusedError, match="cannot be read"):
        PromptTokenizer(b"{}", None)


@pytest.mark.parametrize(
    ("preset", "chat_template", "expected"),
    [
        ("chatml", "{{ '<|im_start|>' + role }}", []),
        ("pygmalion", None, []),
        ("pygmalion", "{{ '<|im_start|>' + role }}", ["formatter: chatml"]),
        ("pygmalion", "{{ '[INST] ' + text }}", ["`formatter: auto` or `formatter: mistral`"]),
        ("mistral", "{{ '[INST] ' + text + '[/INST]</s>' }}", []),
        ("gemma", "{{ '<|im_start|>' + role }}", ["`formatter: auto`", "`formatter: auto`"]),
        ("llama3", None, ["reads as plain text"]),
    ],
)
def test_a_formatter_that_does_not_suit_the_model_gets_a_warning(smollm, preset, chat_template, expected):
    warnings = formatter_warnings(Formatter.model_validate(preset), chat_template, smollm)
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))

import pytest

from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import Piece
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import (
    byte_level_tokenizer,
    edit_json,
    sentencepiece_tokenizer,
    write_llama,
)


def splitting_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {
        "type": "Sequence",
        "pretokenizers": [split, byte_level_tokenizer()["pre_tokenizer"] | {"use_regex": False}],
    }


def ids_of(text, folder):
    return PromptTokenizer((folder / "tokenizer.json").read_bytes(), None).encode([Piece(text, from_template=True)])


def test_smollm2_answers_and_stops(model_folder, tmp_path):
    turn = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    with engine(converted(model_folder, tmp_path)) as post:
        fact, greeting = (
            post("completion", prompt=turn.format(text), temperature=0, n_predict=tokens)
            for text, tokens in (("What is the capital of France?", 7), ("Hello!", 100))
        )
    assert fact["content"] == "The capital of France is Paris."
    assert greeting["stop_type"] == "eos"


@pytest.mark.slow
def test_distilgpt2_from_the_hub_continues_a_text(tmp_path):
    with engine(converted("distilbert/distilgpt2", tmp_path)) as post:
        reply = post("completion", prompt="Monday, Tuesday, Wednesday,", temperature=0, n_predict=3)
    assert reply["content"] == " Thursday, Friday"


@pytest.mark.parametrize("ignore_merges", [True, False])
def test_text_is_split_as_tokenizer_json_splits_it(ignore_merges, tmp_path):
    """SmolLM3 and Granite 4.0 share Llama 3's pattern, and differ in this setting."""
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    folder, tokenizer, text = write_llama(tmp_path / "model"), byte_level_tokenizer(), "mill a 11111<think>"
    model = tokenizer["model"] | {"ignore_merges": ignore_merges}
    model["vocab"] |= {"11": 260, "mill": 261, "<think>": 262}  # No merge leads to the last two.
    added = [
        *tokenizer["added_tokens"],
        tokenizer["added_tokens"][0] | {"id": 262, "content": "<think>", "special": False},
    ]
    model["merges"].append(["1", "1"])
    edit_json(folder / "tokenizer.json", model=model, added_tokens=added, pre_tokenizer=splitting_by(pattern))
    expected = ids_of(text, folder)
    assert (261 in expected, expected[-1]) == (ignore_merges, 262)
    with engine(converted(folder, tmp_path)) as post:
        assert post("tokenize", content=text)["tokens"] == expected


def test_qwen_3_5_keeps_a_letter_and_its_accent_in_one_word(tmp_path):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    folder, model = cases.write_case("qwen3.5-yarn", tmp_path / "model"), byte_level_tokenizer()["model"]
    model["vocab"]["xÌ"] = 260  # An x and the first byte of an accent
    model["merges"].append(["x", "Ì"])
    edit_json(folder / "tokenizer.json", model=model, pre_tokenizer=splitting_by(pattern))
    text = "x\N{COMBINING ACUTE ACCENT} a 12"
    assert ids_of(text, folder)[0] == 260
    with engine(converted(folder, tmp_path)) as post:
        assert post("tokenize", content=text)["tokens"] == ids_of(text, folder)


def test_gemma_4_adds_bos_but_no_space_shows_its_markup_and_suppresses_tokens(tmp_path):
    folder, added = cases.write_case("gemma4-unified", tmp_path / "model"), sentencepiece_tokenizer()["added_tokens"]
    edit_json(
        folder / "tokenizer.json",
        normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        pre_tokenizer=None,
        post_processor=None,
        added_tokens=[
            *added,
            *(added[0] | {"id": 265 + n, "content": one} for n, one in enumerate(["<|channel>", "<|turn>"])),
        ],
    )
    edit_json(folder / "tokenizer_config.json", bos_token="<s>")
    edit_json(folder / "generation_config.json", suppress_tokens=[260])
    text = "ab ab\n\n<|turn>a🦀"
    with engine(converted(folder, tmp_path)) as post:
        assert post("tokenize", content=text, add_special=True)["tokens"] == [1, *ids_of(text, folder)]
        written = [
            post("completion", prompt=[1], n_predict=1, logit_bias=[[token, 200], [261, 100]])["content"]
            for token in (264, 265, 266, 260)
        ]
    assert written == [" ab", "<|channel>", "", "b"]


def test_sentencepiece_text_survives_and_every_end_token_stops(tmp_path):
    folder = write_llama(tmp_path / "model", sentencepiece=True)
    ends = [2, 70, 71, 72, 73, 74]
    edit_json(folder / "generation_config.json", eos_token_id=ends)
    space_ab, a, crab = 264, 260, [3 + byte for byte in "🦀".encode()]
    with engine(converted(folder, tmp_path)) as post:
        assert post("detokenize", tokens=[a, space_ab, *crab])["content"] == "a ab🦀"
        assert post("tokenize", content="ab🦀", add_special=True)["tokens"] == [1, space_ab, *crab]
        stops = {
            token: post("completion", prompt=[1], n_predict=2, logit_bias=[[token, 100]])["stop_type"]
            for token in (*ends, 75)
        }
    assert stops == dict.fromkeys(ends, "eos") | {75: "limit"}

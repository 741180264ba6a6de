import pytest

from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import Piece
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, edit_json, write_llama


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
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = [split, tokenizer["pre_tokenizer"] | {"use_regex": False}]
    edit_json(
        folder / "tokenizer.json",
        model=model,
        added_tokens=added,
        pre_tokenizer={"type": "Sequence", "pretokenizers": steps},
    )
    expected = PromptTokenizer((folder / "tokenizer.json").read_bytes(), None).encode([Piece(text, from_template=True)])
    assert (261 in expected, expected[-1]) == (ignore_merges, 262)
    with engine(converted(folder, tmp_path)) as post:
        assert post("tokenize", content=text)["tokens"] == expected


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

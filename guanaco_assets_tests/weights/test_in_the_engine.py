import pytest

from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted
from guanaco_assets_tests.weights.tiny_models import edit_json, write_llama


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

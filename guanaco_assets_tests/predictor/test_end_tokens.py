"""A model whose configs do not name the token that ends its turns, as in many merges of Llama 3."""

import json

import pytest

from guanaco_assets.predictor.draws import Draw
from guanaco_assets.predictor.engines.vllm import VllmServer
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.control_tokens import END_NAMES, OTHER_END_NAMES
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets_tests.predictor.endpoints import running, stored_plan
from guanaco_assets_tests.predictor.engines import ENGINES
from guanaco_assets_tests.weights.engine import engine as llama_cpp
from guanaco_assets_tests.weights.tiny_models import write_llama

FIRST = 260
# Two are there already. llama.cpp takes the others only from a vocabulary without <|fim_pad|> and <|repo_name|>.
LEFT_OUT = ("<|eot_id|>", "</s>", "<PAD>", "[PAD]", "<reponame>")
ADDED = ["<|eot_id|>", "<|start_header_id|>", *(name for name in END_NAMES + OTHER_END_NAMES if name not in LEFT_OUT)]


def only_ends_its_turn(tensors):
    """Every token gives the same state, which only the head's row for <|eot_id|> matches."""
    for name, values in tensors.items():
        values[...] = name.endswith(("norm.weight", "embed_tokens.weight"))
    tensors["lm_head.weight"][FIRST] = 0.25


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_llama(
        tmp_path_factory.mktemp("merge"), head_dim=32, tie_word_embeddings=False, edit=only_ends_its_turn
    )
    saved = json.loads((folder / "tokenizer.json").read_text())
    like = saved["added_tokens"][0]
    saved["added_tokens"] += [like | {"id": FIRST + place, "content": name} for place, name in enumerate(ADDED)]
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    return folder


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_stops_at_the_end_of_a_turn(engine, model, tmp_path):
    with running(stored_plan(model, tmp_path, engine=engine, temperature=0, best_of=1), tmp_path) as endpoint:
        answer = endpoint.complete(prompt="a", max_tokens=4)
        assert (answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]) == ("stop", 1)
        assert endpoint.complete(prompt="a", max_tokens=4, ignore_eos=True)["usage"]["completion_tokens"] == 4


def test_vllm_is_told_of_just_the_tokens_at_which_llama_cpp_stops(model, tmp_path):
    stored_plan(model, tmp_path)
    with llama_cpp(next(tmp_path.rglob("model.gguf"))) as post:
        stops = [
            token
            for token in (0, 1, 2, *range(FIRST, FIRST + len(ADDED)))
            if post("completion", prompt=[5], n_predict=2, logit_bias=[[token, 1000]])["stop_type"] == "eos"
        ]
    vllm = VllmServer(None, (), PromptTokenizer((model / "tokenizer.json").read_bytes(), None).end_tokens)
    told = [
        vllm._body(Draw([5], GenerationParams(), ignore), stream=False)["stop_token_ids"] for ignore in (False, True)
    ]
    assert told == [stops, []]

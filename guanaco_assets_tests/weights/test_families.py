import numpy as np
import pytest

from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.weights.families import LANGUAGE_MODELS, REWARD_MODELS
from guanaco_assets.weights.quantize import quantize
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted, facts_of, plan_for
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import edit_json, sentencepiece_tokenizer


def log_probabilities(post, ids):
    """Those of the second candidate, which is given the first one's prefill."""
    letter = [[40, 100]]  # the server withholds the probabilities of half a character
    replies = post("completion", prompt=ids, n=2, n_predict=1, n_probs=512, temperature=0, logit_bias=letter)
    by_id = {token["id"]: token["logprob"] for token in replies[1]["completion_probabilities"][0]["top_logprobs"]}
    return [by_id[token] for token in cases.WATCHED]


def test_every_architecture_has_a_reference():
    covered = {config["architectures"][0] for config, _, _ in cases.CASES.values()}
    assert covered == LANGUAGE_MODELS.keys() | REWARD_MODELS.keys()


@pytest.mark.parametrize("name", cases.LANGUAGE_MODELS)
def test_log_probabilities_match_transformers(name, tmp_path):
    with engine(converted(cases.write_case(name, tmp_path / "model"), tmp_path, "f16"), slots=2) as post:
        for length, expected in zip(cases.LENGTHS, cases.recorded(name)["log_probabilities"], strict=True):
            assert log_probabilities(post, cases.IDS[:length]) == pytest.approx(expected, abs=0.02), length


def test_granite_4s_feed_forward_may_pass_the_range_of_f16(tmp_path):
    def enlarge(tensors):
        """The two factors cancel."""
        tensors["model.layers.0.shared_mlp.input_linear.weight"][160:] *= 2**15
        tensors["model.layers.0.shared_mlp.output_linear.weight"] /= 2**15

    with engine(converted(cases.write_case("granite4", tmp_path / "model", edit=enlarge), tmp_path, "f16"), 2) as post:
        found = log_probabilities(post, cases.IDS)
    assert found == pytest.approx(cases.recorded("granite4")["log_probabilities"][-1], abs=0.02)


@pytest.mark.parametrize(
    ("name", "changes", "context"), [("phi3", {}, 200), ("phi4-mini", {}, 128), ("mixtral", {"sliding_window": 64}, 64)]
)
def test_the_context_ends_where_an_engine_would_part_from_transformers(name, changes, context, tmp_path):
    assert facts_of(cases.write_case(name, tmp_path, **changes)).context_length == context


@pytest.mark.parametrize("file_format", ["gguf", "safetensors"])
def test_experts_may_be_stacked_as_transformers_holds_them(file_format, tmp_path):
    def stack(tensors):
        for layer in ("model.layers.0", "model.layers.1"):
            block = f"{layer}.block_sparse_moe"
            gate, down, up = (
                [tensors.pop(f"{block}.experts.{one}.w{n}.weight") for one in range(4)] for n in (1, 2, 3)
            )
            tensors[f"{layer}.mlp.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
            tensors[f"{layer}.mlp.experts.down_proj"] = np.stack(down)
            tensors[f"{layer}.mlp.gate.weight"] = tensors.pop(f"{block}.gate.weight")

    apart, stacked = (
        cases.write_case("mixtral", tmp_path / "a"),
        cases.write_case("mixtral", tmp_path / "b", edit=stack),
    )
    first, second = (converted(one, tmp_path, file_format=file_format).read_bytes() for one in (apart, stacked))
    assert first == second


def test_a_mixture_of_experts_runs_in_four_bits(tmp_path):
    fidelity = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=64, fidelity_q4_min_agreement=0.5), "q4")
    check = quantize(
        plan_for(cases.write_case("mixtral", tmp_path / "model"), tmp_path, "q4", fidelity=fidelity), print
    ).check
    assert 0 < check.kl_divergence < 0.05


def test_a_qwen_with_a_window_is_held_to_that_length(tmp_path):
    folder = cases.write_case("qwen2", tmp_path, use_sliding_window=True, max_window_layers=2)
    assert facts_of(folder).context_length == 256
    edit_json(folder / "config.json", max_window_layers=1)
    assert facts_of(folder).context_length == 16


@pytest.mark.parametrize(
    ("name", "missing", "assumed"),
    [
        ("mistral-nemo", "rope_theta", "10,000"),
        ("qwen3", "rope_theta", "10,000"),
        ("gemma3", "rope_theta", "1,000,000"),
        ("gemma3", "rope_local_base_freq", "10,000"),
    ],
)
def test_no_theta_is_assumed_silently(name, missing, assumed, tmp_path):
    assert facts_of(cases.write_case(name, tmp_path)).warnings == ()
    [warning] = facts_of(cases.write_case(name, tmp_path, **{missing: None})).warnings
    assert f"no {missing}; using {assumed}," in warning


def test_gemma_3s_own_token_beyond_the_embedding_is_no_fault(tmp_path):
    folder, added = cases.write_case("gemma3", tmp_path), sentencepiece_tokenizer()["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=[*added, added[0] | {"id": 288, "content": "<image_soft_token>"}])
    assert facts_of(folder).vocab_size == 288


@pytest.mark.parametrize(("name", "pad"), [("llama2", "<pad>"), ("gpt2-reward", "[PAD]")])
def test_a_padding_token_beyond_the_embedding_becomes_text(name, pad, tmp_path):
    folder = cases.write_case(name, tmp_path / "model")
    added = sentencepiece_tokenizer()["added_tokens"]
    stray = added[0] | {"id": 288, "content": pad, "special": False}
    edit_json(folder / "tokenizer.json", added_tokens=[*added, stray])
    stored = converted(folder, tmp_path, reward=name in cases.REWARD_MODELS).with_name("tokenizer.json")
    ids = PromptTokenizer(stored.read_bytes(), None).encode([Piece(pad, from_template=False)])
    assert len(ids) >= len(pad)
    assert max(ids) < 288

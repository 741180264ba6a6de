import re

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.settings import Settings
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.weights.families import LANGUAGE_MODELS, REWARD_MODELS, describe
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


def as_qwen_publishes(tensors):
    """With stacked experts, and a layer that drafts tokens."""
    for layer in range(3):
        experts = f"model.language_model.layers.{layer}.mlp.experts"
        gate, up, down = (
            [tensors.pop(f"{experts}.{one}.{role}_proj.weight") for one in range(4)] for role in ("gate", "up", "down")
        )
        tensors |= {
            f"{experts}.gate_up_proj": np.concatenate([gate, up], axis=1),
            f"{experts}.down_proj": np.stack(down),
        }
    tensors["mtp.fc.weight"] = tensors["mtp.layers.0.self_attn.q_proj.weight"] = np.ones((64, 128), np.float32)


def as_gemma_was_published(tensors):
    """With keys and values for the layers that use those of others."""
    for name in [name for name in tensors if re.search(r"layers\.[12]\.self_attn\.[kv]_", name)]:
        tensors[name.replace(".1.", ".3.").replace(".2.", ".4.")] = tensors[name]


@pytest.mark.parametrize(
    ("name", "edit"), [("qwen3.5-moe-with-vision", as_qwen_publishes), ("gemma4-with-towers", as_gemma_was_published)]
)
def test_a_published_model_in_small_blocks_gives_the_same_file(name, edit, tmp_path, monkeypatch):
    saved = converted(cases.write_case(name, tmp_path / "saved"), tmp_path).read_bytes()
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 320)  # Blocks end inside heads.
    assert converted(cases.write_case(name, tmp_path / "published", edit=edit), tmp_path).read_bytes() == saved


@pytest.mark.parametrize(
    ("name", "profile", "most"),
    [
        ("mixtral", "q4", 0.05),
        ("qwen3.5-moe", "q4", 0.2),
        ("gemma4-moe", "q4", 0.05),
        ("qwen3.5-with-vision", "q8", 0.005),
        ("gemma4-with-towers", "q8", 0.005),
    ],
)
def test_experts_states_and_shared_caches_run_quantized(name, profile, most, tmp_path):
    fidelity = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=64), profile)
    plan = plan_for(cases.write_case(name, tmp_path / "model"), tmp_path, profile, fidelity=fidelity)
    assert 0 < quantize(plan, print).check.kl_divergence < most


@pytest.mark.parametrize(
    ("name", "values", "state"), [("qwen3.5-moe", 128, 16_128), ("gemma4-with-towers", 320, 0), ("gemma4-moe", 128, 0)]
)
def test_only_layers_with_a_cache_of_their_own_count(name, values, state):
    """The figures are those of the buffers that llama.cpp logs."""
    _, layout = describe(cases.CASES[name][0], name)
    assert (layout.kv_values_per_token, layout.state_bytes_per_slot) == (values, state)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3.5-moe", {"linear_value_head_dim": 32}, "linear_value_head_dim to be equal"),
        ("qwen3.5-moe", {"linear_num_value_heads": 3}, "multiple of linear_num_key_heads"),
        ("qwen3.5-moe", {"layer_types": None}, "both linear_attention and full_attention"),
        ("qwen3.5-moe", {"rms_norm_eps": 1e-3}, "only if rms_norm_eps is 1e-06"),
        ("qwen3.5-moe", {"output_gate_type": "sigmoid"}, "output_gate_type: should be"),
        ("gemma4-moe", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention: should be"),
        ("gemma4-moe", {"layer_types": ["full_attention", "sliding_attention"]}, "both sliding_attention and full"),
        ("gemma4-moe", cases.GEMMA4_SHARING | {"num_kv_shared_layers": 1}, "in that order"),
        ("gemma4-moe", cases.GEMMA4_SHARING | {"vocab_size_per_layer_input": 256}, "vocab_size to be equal"),
        ("gemma4-moe", cases.GEMMA4_SHARING | {"per_layer_config": {"4": {"head_dim": 32}}}, "the same heads"),
        ("gemma4-moe", {"per_layer_config": {"0": {"sliding_window": 8}}}, "sliding_window"),
        ("gemma4-moe", {"top_k_experts": 5}, "at most num_experts"),
        ("gemma4-moe", {"rope_parameters": cases.GEMMA3_ROPES}, "should be 'proportional'"),
    ],
)
def test_a_variant_that_llama_cpp_would_run_wrongly_is_refused(name, changes, message):
    with pytest.raises(RefusedError, match=message):
        describe(cases.CASES[name][0] | changes, name)


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["full_attention", "sliding_attention"], ("ministral", 16, True)),
        (["sliding_attention"] * 2, ("mistral", 16, False)),
        (["full_attention"] * 2, ("mistral", None, False)),
    ],
)
def test_vllm_is_given_a_window_only_for_the_layers_that_have_one(kinds, expected):
    config = describe(cases.CASES["ministral"][0] | {"layer_types": kinds}, "it")[1].transformers_config
    assert config["architectures"] == ["MistralForCausalLM"]  # vLLM does not list Ministral's own.
    assert (config["model_type"], config["sliding_window"], "layer_types" in config) == expected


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

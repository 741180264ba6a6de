"""Which keys of a stranger's config reach vLLM."""

import pytest

from guanaco_assets.weights.as_is.config import harmless


@pytest.mark.parametrize(
    "added",
    [
        {"_attn_implementation_internal": "kernels"},
        {"attn_implementation": "org/kernel"},
        {"experts_implementation": "mine"},
        {"auto_map": {"AutoConfig": "mine"}},
        {"trust_remote_code": True},
        {"text_model_id": "gpt2"},
        {"io_processor_plugin": "mine"},
        {"configuration_files": ["other"]},
        {"transformers_weights": "other"},
        {"speculators_config": {"verifier": {"name": "gpt2"}}},
        {"sentence_transformers": {"activation_fn": "exit"}},
        {"a_later_release_reads": "os.system"},
        {"a_later_release_reads": ["http://127.0.0.1:9/x"]},
        {"a_later_release_reads": [["../../x"]]},
        {"a_later_release_reads": "print(1)"},
    ],
    ids=str,
)
def test_a_key_that_could_name_code_or_a_place_is_left_out_at_any_depth(added):
    def config(more):
        return {"width": 8, **more, "text_config": {"layers": [more]}, "quantization_config": {"bits": 4}}

    assert harmless(config(added), "it")[0] == config({})


def test_what_describes_a_network_stays():
    config = {
        "transformers_version": "5.19.0.dev0",
        "_remove_final_layer_norm": True,
        "hybrid_override_pattern": "M-M*-",
        "time_step_limit": [0.0, {"__float__": "Infinity"}],
        "layer_types": ["conv", "full_attention"],
        "per_layer_config": {"1": {"head_dim": 64}},
        "quantization_config": {
            "ignore": ["re:.*mlp\\.gate$"],
            "dynamic": {"-:.*multi_modal.processor": {}},
            "config_groups": {"0": {"targets": ["re:.*"], "weights": {"scale_dtype": "torch.float8_e4m3fn"}}},
        },
    }
    assert harmless(config, "it") == (config, [])

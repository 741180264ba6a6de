"""A tiny seeded model of each family, with a config spelt as on the hub, and what transformers made of it."""

import json
from pathlib import Path

import numpy as np

from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, sentencepiece_tokenizer, write_model

RECORDED = Path(__file__).with_name("transformers.json")
IDS = np.random.RandomState(0).randint(3, 259, 100).tolist()
# The windows below are 16 tokens long, and the original rope lengths 32.
LENGTHS = (8, 40, 100)
WATCHED = range(3, 288, 12)
REWARDED = ("Bot: Hello!", "You: Où est la gare? 駅はどこ 🦀\nBot: Go left at the mill, then straight on.")

SMALL = {
    "vocab_size": 288,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
GEMMA = SMALL | {"head_dim": 32, "query_pre_attn_scalar": 64, "sliding_window": 16}
GEMMA2 = GEMMA | {"rope_theta": 300.0, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}
GEMMA3 = GEMMA | {"num_hidden_layers": 3, "rope_theta": 3000.0, "rope_local_base_freq": 100.0}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 3000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
PIXTRAL = {"vision_config": VISION | {"model_type": "pixtral", "head_dim": 16}}
MINISTRAL = SMALL | {
    "head_dim": 32,
    "rope_parameters": YARN
    | {"rope_theta": 1e4, "beta_fast": 32.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
}
PHI = SMALL | {"pad_token_id": 0, "rope_theta": 500.0}
LONG_ROPE = {"type": "longrope", "short_factor": [1 + n / 2 for n in range(12)], "long_factor": [*range(2, 50, 4)]}
EXPERTS = SMALL | {"head_dim": 32, "rope_theta": 1e4, "num_experts_per_tok": 2}
GRANITE = SMALL | {
    "rope_theta": 500.0,
    "embedding_multiplier": 3,
    "attention_multiplier": 0.4,
    "residual_multiplier": 0.6,
    "logits_scaling": 2,
}
QWEN35 = SMALL | {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "rms_norm_eps": 1e-6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_interleaved": True,
        "mrope_section": [4, 2, 2],
    },
}
QWEN35_EXPERTS = {key: value for key, value in QWEN35.items() if key != "intermediate_size"} | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}
QWEN35_VISION = {
    "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64}
    | {"patch_size": 2, "num_position_embeddings": 4}
}
GEMMA4 = SMALL | {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 16,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 300.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
# As E2B has them.
GEMMA4_SHARING = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", *GEMMA4["layer_types"] * 2],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": 288,
    "final_logit_softcapping": 4.0,
}
GEMMA4_KEYS_AS_VALUES = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
# As 26B-A4B has them.
GEMMA4_EXPERTS = GEMMA4_KEYS_AS_VALUES | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
GEMMA4_TOWERS = {
    "vision_config": VISION | {"num_key_value_heads": 1, "head_dim": 16, "patch_size": 2, "position_embedding_size": 4},
    "audio_config": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "output_proj_dims": 16},
}
GPT2 = {"vocab_size": 288, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "eos_token_id": 2}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}


def _case(architecture, model_type, config, dtype="BF16", shards=1, **changes):
    return {"architectures": [architecture], "model_type": model_type, **config, **changes}, dtype, shards


LANGUAGE_MODELS = {
    "llama2": _case("LlamaForCausalLM", "llama", SMALL, "F16", 3, num_key_value_heads=4),
    "llama2-linear-rope-biases": _case(
        "LlamaForCausalLM",
        "llama",
        SMALL,
        "F32",
        rope_scaling={"type": "linear", "factor": 4.0},
        attention_bias=True,
        mlp_bias=True,
    ),
    "llama2-dynamic-rope": _case("LlamaForCausalLM", "llama", SMALL, rope_scaling={"type": "dynamic", "factor": 2.0}),
    "llama3": _case("LlamaForCausalLM", "llama", SMALL, rope_parameters=LLAMA3_ROPE, tie_word_embeddings=True),
    "mistral-window": _case("MistralForCausalLM", "mistral", SMALL, rope_theta=300.0, sliding_window=16),
    "mistral-nemo": _case(
        "MistralForCausalLM", "mistral", SMALL, shards=2, head_dim=32, rope_theta=1e6, sliding_window=None
    ),
    "qwen2": _case("Qwen2ForCausalLM", "qwen2", SMALL, rope_theta=1e6, sliding_window=16, use_sliding_window=False),
    "qwen2-yarn": _case("Qwen2ForCausalLM", "qwen2", SMALL, rope_theta=1e4, rope_scaling=YARN),
    "qwen3": _case("Qwen3ForCausalLM", "qwen3", SMALL, head_dim=32, rope_theta=1e6, tie_word_embeddings=True),
    "gemma2": _case("Gemma2ForCausalLM", "gemma2", GEMMA2),
    "gemma3": _case("Gemma3ForCausalLM", "gemma3_text", GEMMA3, sliding_window_pattern=3, tie_word_embeddings=False),
    "gemma3-with-vision": _case(
        "Gemma3ForConditionalGeneration",
        "gemma3",
        {"eos_token_id": 2, "vision_config": VISION},
        text_config=GEMMA | {"rope_parameters": GEMMA3_ROPES, "layer_types": list(GEMMA3_ROPES)},
    ),
    # The engine takes any Gemma 3 of 62 layers for the 27B, whose attention is scaled differently.
    "gemma3-62-layers": _case(
        "Gemma3ForCausalLM", "gemma3_text", GEMMA3, num_hidden_layers=62, intermediate_size=32, rms_norm_eps=1.0
    ),
    "llama3-separate-head": _case("LlamaForCausalLM", "llama", SMALL, rope_theta=500.0, tie_word_embeddings=True),
    "mistral-small-3": _case(
        "Mistral3ForConditionalGeneration",
        "mistral3",
        PIXTRAL,
        text_config=SMALL | {"model_type": "mistral", "head_dim": 32, "rope_theta": 1e9, "sliding_window": None},
    ),
    "ministral": _case(
        "MinistralForCausalLM",
        "ministral",
        SMALL,
        head_dim=32,
        rope_theta=300.0,
        sliding_window=16,
        layer_types=["full_attention", "sliding_attention"],
    ),
    "ministral3": _case("Ministral3ForCausalLM", "ministral3", MINISTRAL),
    "ministral3-zero-mscale": _case(
        "Ministral3ForCausalLM",
        "ministral3",
        MINISTRAL,
        rope_parameters=MINISTRAL["rope_parameters"] | {"mscale_all_dim": 0.0, "llama_4_scaling_beta": 0.0},
    ),
    "ministral3-with-vision": _case(
        "Mistral3ForConditionalGeneration",
        "mistral3",
        PIXTRAL,
        text_config=MINISTRAL | {"model_type": "ministral3", "tie_word_embeddings": True},
    ),
    "phi3": _case("Phi3ForCausalLM", "phi3", PHI, sliding_window=200),
    "phi4-mini": _case(
        "Phi3ForCausalLM",
        "phi3",
        PHI,
        num_attention_heads=2,
        num_key_value_heads=1,
        partial_rotary_factor=0.75,
        rope_scaling=LONG_ROPE,
        max_position_embeddings=4096,
        original_max_position_embeddings=128,
        tie_word_embeddings=True,
    ),
    "mixtral": _case("MixtralForCausalLM", "mixtral", EXPERTS, shards=2, num_local_experts=4),
    "qwen3-moe": _case(
        "Qwen3MoeForCausalLM",
        "qwen3_moe",
        EXPERTS,
        num_experts=4,
        moe_intermediate_size=32,
        norm_topk_prob=True,
    ),
    # Only its fourth layer has no rope.
    "smollm3-yarn": _case(
        "SmolLM3ForCausalLM",
        "smollm3",
        SMALL,
        num_hidden_layers=5,
        num_attention_heads=2,
        num_key_value_heads=1,
        no_rope_layers=[1, 1, 1, 0, 1],
        rope_theta=1e4,
        rope_scaling=YARN,
        pad_token_id=0,
    ),
    "granite3": _case("GraniteForCausalLM", "granite", GRANITE, head_dim=32, attention_bias=True, mlp_bias=True),
    "granite4": _case(
        "GraniteMoeHybridForCausalLM",
        "granitemoehybrid",
        GRANITE,
        num_attention_heads=2,
        num_key_value_heads=1,
        shared_intermediate_size=160,
        layer_types=["attention"] * 2,
        num_local_experts=0,
        position_embedding_type="rope",
        tie_word_embeddings=True,
    ),
    "gpt2": _case("GPT2LMHeadModel", "gpt2", GPT2, "F32"),
}
# For vLLM these are not converted.
ONLY_TO_GGUF = {
    # Its layers and its partial rope are left to the defaults.
    "qwen3.5-yarn": _case(
        "Qwen3_5ForCausalLM",
        "qwen3_5_text",
        QWEN35,
        num_hidden_layers=4,
        layer_types=None,
        linear_num_value_heads=2,
        rope_parameters=YARN | {"rope_theta": 100.0},
        tie_word_embeddings=True,
    ),
    "qwen3.5-with-vision": _case(
        "Qwen3_5ForConditionalGeneration", "qwen3_5", QWEN35_VISION, shards=2, text_config=QWEN35
    ),
    "qwen3.5-moe": _case("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", QWEN35_EXPERTS),
    "qwen3.5-moe-with-vision": _case(
        "Qwen3_5MoeForConditionalGeneration",
        "qwen3_5_moe",
        QWEN35_VISION,
        text_config=QWEN35_EXPERTS,
        tie_word_embeddings=True,
    ),
    "gemma4-moe": _case("Gemma4ForCausalLM", "gemma4_text", GEMMA4_EXPERTS, tie_word_embeddings=False),
    "gemma4-with-towers": _case(
        "Gemma4ForConditionalGeneration", "gemma4", GEMMA4_TOWERS, shards=2, text_config=GEMMA4_SHARING
    ),
    # Its global heads are spelt as newer releases of transformers save them.
    "gemma4-unified": _case(
        "Gemma4UnifiedForCausalLM",
        "gemma4_unified_text",
        GEMMA4,
        per_layer_config={"1": {"head_dim": 64, "num_key_value_heads": 1}},
        rope_parameters=GEMMA4["rope_parameters"]
        | {"full_attention": {"rope_type": "proportional", "factor": 4.0, "rope_theta": 300.0}},
    ),
    "gemma4-unified-with-towers": _case(
        "Gemma4UnifiedForConditionalGeneration",
        "gemma4_unified",
        {"vision_config": {"patch_size": 2, "mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16}},
        audio_config={"audio_embed_dim": 16},
        text_config=GEMMA4_KEYS_AS_VALUES | {"use_bidirectional_attention": "vision"},
    ),
}
FOR_BOTH_ENGINES = list(LANGUAGE_MODELS)
LANGUAGE_MODELS |= ONLY_TO_GGUF
REWARD_MODELS = {
    "gpt2-reward": _case("GPT2ForSequenceClassification", "gpt2", GPT2, "F32"),
    "llama-reward": _case("LlamaForSequenceClassification", "llama", SMALL | ONE_LABEL, rope_theta=500.0),
    "mistral-reward": _case("MistralForSequenceClassification", "mistral", SMALL | ONE_LABEL, sliding_window=16),
    "qwen2-reward": _case("Qwen2ForSequenceClassification", "qwen2", SMALL | ONE_LABEL, rope_theta=1e6),
    "qwen3-reward": _case("Qwen3ForSequenceClassification", "qwen3", SMALL | ONE_LABEL, shards=2, head_dim=32),
    "gemma2-reward": _case("Gemma2ForSequenceClassification", "gemma2", GEMMA2 | ONE_LABEL),
    "gemma3-reward": _case("Gemma3TextForSequenceClassification", "gemma3_text", GEMMA3, sliding_window_pattern=3),
}
# These hold an output head of their own, though their configs tie it to the embedding.
UNTIED = ("llama3-separate-head", "mistral-small-3")
CASES = LANGUAGE_MODELS | REWARD_MODELS


def recorded(name):
    return json.loads(RECORDED.read_text())[name]


def layers_in(config):
    text = config.get("text_config", config)
    return range(text.get("num_hidden_layers") or text["n_layer"])


def _values(name, pattern, steps):
    """BF16 and F16 both hold these exactly."""
    if pattern.endswith(("scale", "layer_scalar", "A_log", "dt_bias")):
        return (steps // 4) / 64 + (-1 if "linear_attn" in pattern else 1)
    if steps.ndim != 1 or not pattern.endswith(".weight"):
        return steps / 512
    around_zero = name.startswith(("gemma2", "gemma3", "qwen3.5")) and "linear_attn" not in pattern
    # Nothing else scales Gemma 4's attention down.
    shrunk = 4 if name.startswith("gemma4") and "k_norm" in pattern else 1
    return ((steps // 8) / 128 + (0 if around_zero else 1)) / shrunk


def write_case(name, folder, shapes=None, edit=None, **changes):
    """The tensors' names and shapes are transformers' own. A `#` in a name stands for each layer's number."""
    config, dtype, shards = CASES[name]
    random, tensors = np.random.RandomState(7), {}  # The one generator whose stream NumPy never changes.
    for pattern, shape in sorted((shapes or recorded(name)["shapes"]).items()):
        for layer in layers_in(config) if "#" in pattern else [0]:
            steps = random.normal(0, 64, shape).round().clip(-255, 255).astype(np.float32)
            tensors[pattern.replace("#", str(layer))] = _values(name, pattern, steps)
    tokenizer = sentencepiece_tokenizer() if name.startswith(("llama2", "mistral", "gemma")) else byte_level_tokenizer()
    return write_model(folder, config | changes, tensors, tokenizer, dtype, shards, edit)

"""Saves tiny seeded models of architectures for which Guanaco has no file, and what transformers computes with them.

Arguments: a folder with a tokenizer, a folder for the models, and their names.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers as hf

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
    "vocab_size": 49152,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 32, "mamba_d_state": 32, "mamba_n_groups": 1, "mamba_chunk_size": 64}
LINEAR = {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
ROPE = {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]}
VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
GEMMA4 = {
    "head_dim": 32,
    "global_head_dim": 64,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 32,
    "vocab_size_per_layer_input": SIZES["vocab_size"],
    "hidden_size_per_layer_input": 32,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "olmo2": ("Olmo2ForCausalLM", {}),
    "cohere2": ("Cohere2ForCausalLM", {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]}),
    "glm4": ("Glm4ForCausalLM", {"head_dim": 32}),
    "exaone4": ("Exaone4ForCausalLM", {"sliding_window": 32, "sliding_window_pattern": 2}),
    "starcoder2": ("Starcoder2ForCausalLM", {}),
    "olmoe": ("OlmoeForCausalLM", EXPERTS),
    "gpt-oss": ("GptOssForCausalLM", {"head_dim": 64, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "lfm2": ("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}),
    "granite-hybrid": (
        "GraniteMoeHybridForCausalLM",
        {**MAMBA, "layer_types": ["mamba", "attention"], "num_local_experts": 0, "shared_intermediate_size": 256},
    ),
    "falcon-h1": ("FalconH1ForCausalLM", {**MAMBA, "head_dim": 32, "mamba_d_ssm": 256}),
    "qwen3-next": (
        "Qwen3NextForCausalLM",
        {**LINEAR, **EXPERTS, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64},
    ),
    "qwen3.5": ("Qwen3_5ForCausalLM", LINEAR),
    "qwen3.5-with-vision": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": {**LINEAR, "rope_parameters": {**ROPE, "mrope_interleaved": True}}, "vision_config": VISION},
    ),
    "qwen3-vl": (
        "Qwen3VLForConditionalGeneration",
        {
            "text_config": {"head_dim": 32, "rope_parameters": {"rope_theta": 1e6, "mrope_section": [6, 5, 5]}},
            "vision_config": {**VISION, "deepstack_visual_indexes": [0]},
        },
    ),
    "gemma4": ("Gemma4ForCausalLM", GEMMA4),
    "gemma4-with-vision": (
        "Gemma4ForConditionalGeneration",
        {
            "text_config": GEMMA4,
            "vision_config": {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1},
        },
    ),
}
TEXT = "The lighthouse keeper counted 3 ships before dawn, wrote their names in the log, and went to sleep. " * 3


def save(name, tokenizer, folder):
    architecture, own = MODELS[name]
    nested = {**own, "text_config": SIZES | own["text_config"]} if "text_config" in own else SIZES | own
    kind = getattr(hf, architecture)
    torch.manual_seed(0)
    kind(kind.config_class(**nested)).to(torch.bfloat16).save_pretrained(folder, max_shard_size="14MB")
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tokenizer / file, folder)
    ids = torch.tensor([hf.AutoTokenizer.from_pretrained(tokenizer).encode(TEXT)])
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    rows = model(input_ids=ids).logits[0, :-1].log_softmax(-1)
    expected = {"ids": ids[0].tolist(), "log_probabilities": rows.gather(1, ids[0, 1:, None])[:, 0].tolist()}
    (folder.parent / f"{name}.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with torch.no_grad():
        for wanted in sys.argv[3:] or MODELS:
            save(wanted, Path(sys.argv[1]), Path(sys.argv[2], wanted))

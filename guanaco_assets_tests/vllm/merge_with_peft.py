"""Run by the Python that has peft: FOLDER [CASE...].

For each case, saves a tiny seeded `base`, a random `adapter` on it, and peft's own merge of the two as `merged`.
"""

import copy
import sys
from pathlib import Path

import peft
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
TIED = SMALL | {"tie_word_embeddings": True}
EXPERTS = SMALL | {"num_local_experts": 3, "num_experts_per_tok": 2}
# Each expert's gate and up matrices together make a square, as in the real OLMoE.
OLMOE = SMALL | {"num_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 16}
# Its down matrices are square, as in the real gpt-oss.
GPT_OSS = EXPERTS | {"intermediate_size": 32, "head_dim": 16}
NEMOTRON = SMALL | {
    "layers_block_type": ["mamba", "attention", "moe"],
    "n_routed_experts": 3,
    "moe_intermediate_size": 16,
    "moe_shared_expert_intermediate_size": 16,
    "mamba_num_heads": 8,
    "mamba_head_dim": 8,
    "ssm_state_size": 8,
    "head_dim": 16,
}
VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1}
LLAVA = {"text_config": TIED | {"model_type": "qwen2"}, "vision_config": VISION | {"image_size": 28, "patch_size": 14}}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 1, "out_hidden_size": 32}
QWEN3_5 = SMALL | {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 8,
}
QWEN3_5_SEEING = {"text_config": QWEN3_5, "vision_config": QWEN_VISION}
LINEAR = {"target_modules": "all-linear"}
STACKS = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
# The model's type, its config, and the options of LoraConfig. Beside those, `rows` resizes the embeddings, `text_only`
# trains the text model of a multimodal checkpoint, and `stacked` saves experts as transformers holds them.
CASES = {
    "olmo2": ("olmo2", SMALL, LINEAR | {"modules_to_save": ["norm"]}),
    "olmo2-added-tokens": ("olmo2", TIED, LINEAR | {"modules_to_save": ["embed_tokens", "lm_head"], "rows": 104}),
    "olmo2-dora-on-a-tied-embedding": ("olmo2", TIED, {"target_modules": ["embed_tokens"], "use_dora": True}),
    "lfm2-dora": ("lfm2", SMALL | {"layer_types": ["conv", "full_attention"]}, LINEAR | {"use_dora": True}),
    "lfm2-trained-tokens": ("lfm2", SMALL, LINEAR | {"trainable_token_indices": [5, 90]}),
    "gpt-neox": ("gpt_neox", SMALL, {"target_modules": ["dense", "embed_in", "lm_head"], "bias": "all"}),
    "gpt2-dora": ("gpt2", SMALL, LINEAR | {"use_dora": True}),
    "olmoe": ("olmoe", OLMOE, LINEAR),
    "olmoe-stacked": ("olmoe", OLMOE, STACKS | {"stacked": True}),
    "olmoe-square-stack-alone": ("olmoe", OLMOE, {"target_parameters": ["gate_up_proj"], "target_modules": []}),
    "olmoe-whole-experts": ("olmoe", OLMOE, {"target_modules": ["q_proj"], "modules_to_save": ["experts"]}),
    "gpt-oss": ("gpt_oss", GPT_OSS, STACKS),
    "gpt-oss-square-stack-alone": ("gpt_oss", GPT_OSS, STACKS | {"target_parameters": ["1.mlp.experts.down_proj"]}),
    "granite-moe": ("granitemoe", EXPERTS, STACKS),
    "phimoe": ("phimoe", EXPERTS, STACKS | {"target_modules": ["router"]}),
    "nemotron-h": (
        "nemotron_h",
        NEMOTRON,
        {"target_modules": ["in_proj", "q_proj"], "target_parameters": ["experts.up_proj", "experts.down_proj"]},
    ),
    "llava": ("llava", LLAVA, {"target_modules": ["q_proj", "linear_1", "patch_embedding", "lm_head"]}),
    "qwen3.5-moe-with-vision": ("qwen3_5_moe", QWEN3_5_SEEING, STACKS | LINEAR),
    "qwen3.5-moe-text-only": ("qwen3_5_moe", QWEN3_5_SEEING, STACKS | LINEAR | {"text_only": True}),
}


def save_case(folder, model_type, config, options):
    torch.manual_seed(0)
    options = {"r": 4, "lora_alpha": 8, **options}
    rows, text_only, stacked = (options.pop(name, None) for name in ("rows", "text_only", "stacked"))
    kind = AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM
    whole = kind.from_config(AutoConfig.for_model(model_type, **copy.deepcopy(config))).to(torch.bfloat16)
    whole.save_pretrained(folder / "base", save_original_format=not stacked, max_shard_size="30KB")

    model = (AutoModelForCausalLM if text_only else kind).from_pretrained(folder / "base", dtype=torch.float32)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(**options))
    with torch.no_grad():
        for trained in (one for one in model.parameters() if one.requires_grad):
            trained += 0.05 * torch.randn_like(trained)
    model.save_pretrained(folder / "adapter")

    # Merging into one end of a tied pair would change both, which is not the model that was trained.
    for name in ("lm_head", "lm_head.base_layer"):
        head = dict(model.get_base_model().named_modules()).get(name)
        if type(head) is torch.nn.Linear and "trainable_token_indices" not in options:
            head.weight = torch.nn.Parameter(head.weight.clone())
    merged = model.merge_and_unload()
    if text_only:
        whole.model.language_model, whole.lm_head, merged = merged.model, merged.lm_head, whole
    merged.to(torch.bfloat16).save_pretrained(folder / "merged", save_original_format=not stacked)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for case in sys.argv[2:] or CASES:
        save_case(Path(sys.argv[1], case), *CASES[case])

"""Tiny seeded adapters of each kind, over the tiny models, with their tensors named as peft saves them."""

import json
from pathlib import Path

import numpy as np

from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, write_safetensors

RECORDED = Path(__file__).with_name("peft.json")
GROWN = 296
BOTH_ENDS = ["embed_tokens", "lm_head"]
PLAIN = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"}
# The base, and the options of LoraConfig. llama3 and qwen3 tie their embeddings. `rows` resizes them first.
ADAPTERS = {
    "lora": ("mistral-nemo", {"target_modules": "all-linear"}),
    "lora-rs": ("llama3", {"use_rslora": True, "target_modules": ["k_proj", "down_proj"]}),
    "lora-patterns": (
        "qwen3",
        {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"^model.layers.1.self_attn.q_proj": 20, "0.*v_proj": 1}},
    ),
    "lora-saved-modules": ("llama3", {"modules_to_save": [*BOTH_ENDS, "input_layernorm"]}),
    "lora-saved-embedding-alone": ("llama3", {"modules_to_save": ["embed_tokens"]}),
    "lora-saved-embedding-tied": ("llama3", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "lora-added-tokens": ("qwen2", {"modules_to_save": BOTH_ENDS, "rows": GROWN}),
    "lora-on-both-ends": ("qwen3", {"target_modules": BOTH_ENDS, "rows": GROWN}),
    "lora-on-the-embedding": ("qwen3", {"target_modules": ["embed_tokens"], "rows": GROWN}),
    "lora-trained-tokens": ("llama3", {"trainable_token_indices": [cases.IDS[7], 15, cases.IDS[39]]}),
    "lora-biases": ("qwen2", {"bias": "all"}),
    "lora-gpt2": ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    "lora-fused": ("granite4", {"target_modules": "all-linear"}),
    "lora-with-vision": ("gemma3-with-vision", {}),
}
LINEAR = {"target_modules": "all-linear"}
STACKS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
# qwen3-moe's gate and up matrices together make a square, so its factors fit either way round.
SQUARE_STACK = {"target_parameters": ["gate_up_proj"], "lora_alpha": 32}
# These are in peft.json, each with the options as peft saved them. `peft` is an earlier release to record it with.
VARIANTS = {
    "dora": ("qwen2", LINEAR | {"use_dora": True}),
    "dora-on-both-ends": ("qwen3", {"target_modules": BOTH_ENDS, "use_dora": True, "rows": GROWN}),
    "dora-gpt2": ("gpt2", {"target_modules": ["c_attn", "c_proj", "wpe"], "use_dora": True}),
    "experts": ("qwen3-moe", LINEAR),
    "experts-mixtral": ("mixtral", {"target_modules": ["w1", "w2", "w3", "gate"], "use_rslora": True}),
    "experts-square": ("qwen3-moe", SQUARE_STACK),
    "experts-peft-0.18": ("qwen3-moe", STACKS | {"peft": "0.18.1", "lora_alpha": 32}),
    "experts-square-peft-0.18": ("qwen3-moe", SQUARE_STACK | {"peft": "0.18.1"}),
    "lora-qwen3.5": ("qwen3.5-yarn", LINEAR),
    "lora-qwen3.5-with-vision": ("qwen3.5-with-vision", LINEAR),
    "lora-qwen3.5-text-class": ("qwen3.5-moe-with-vision", LINEAR | STACKS | {"text_only": True}),
    "lora-qwen3.5-moe": ("qwen3.5-moe", LINEAR | STACKS),
    "lora-gemma4-moe": ("gemma4-moe", LINEAR | STACKS),
    "lora-gemma4-with-towers": ("gemma4-with-towers", LINEAR),
}
ALL = ADAPTERS | VARIANTS


def recorded(name):
    return json.loads(RECORDED.read_text())[name] if name in VARIANTS else cases.recorded(name)


def write_adapter(name, folder, base, shapes=None, edit=None, **changes):
    """`base` is what adapter_config.json names. `changes` go into that file."""
    options = PLAIN | ALL[name][1]
    rows = options.pop("rows", None)
    if name in VARIANTS:
        options = {} if shapes else recorded(name)["options"]
    random, tensors = np.random.RandomState(11), {}
    for tensor, shape in sorted((shapes or recorded(name)["shapes"]).items()):
        values = random.normal(0, 48, shape).round().astype(np.float32) / 512
        tensors[tensor] = values + (len(shape) == 1 and tensor.endswith((".weight", "magnitude_vector")))
    # peft saves a matrix that stayed tied under each of its names.
    if options.get("ensure_weight_tying"):
        ends = [one for one in tensors if any(end in one for end in BOTH_ENDS)]
        tensors |= dict.fromkeys(ends, tensors[ends[0]])
    if name.endswith("-on-both-ends"):
        ends = [one for one in tensors if "base_layer" in one]
        tensors |= dict.fromkeys(ends, tensors[ends[0]])
    if edit:
        edit(tensors)
    folder.mkdir(parents=True)
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    if rows:
        tokenizer = byte_level_tokenizer()
        tokenizer["model"]["vocab"] |= {f"<{number}>": number for number in range(260, GROWN - 1)}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": GROWN - 1, "content": "<|im_end|>"})
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), **options, **changes}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def write_with_base(name, work, **changes):
    return write_adapter(name, work / "adapter", cases.write_case(ALL[name][0], work / "base"), **changes)

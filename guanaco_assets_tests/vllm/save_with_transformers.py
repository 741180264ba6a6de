"""Saves models that vLLM is given as they are, and what transformers computes with them.

Arguments: SmolLM2's folder, a folder for the models, and their names. Those in `MODELS` are tiny and seeded, and
NAME-lora is an adapter of one. Any other name is a way to quantize SmolLM2:
awq, gptq, or a scheme of compressed-tensors.
"""

import json
import shutil
import sys
from pathlib import Path

import compressed_tensors.quantization as ct
import peft
import torch
import transformers as hf
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file
from tokenizers import Tokenizer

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
# Published configs have these, and vLLM reads them.
LFM2 = {"conv_dim": 128, "block_dim": 128, "block_ff_dim": 256, "block_auto_adjust_ff_dim": False}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "olmo2": ("Olmo2ForCausalLM", {}),
    "cohere2": ("Cohere2ForCausalLM", {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]}),
    "glm4": ("Glm4ForCausalLM", {"head_dim": 32}),
    "exaone4": ("Exaone4ForCausalLM", {"sliding_window": 32, "sliding_window_pattern": 2}),
    "starcoder2": ("Starcoder2ForCausalLM", {}),
    "olmoe": ("OlmoeForCausalLM", EXPERTS),
    "gpt-oss": ("GptOssForCausalLM", {"head_dim": 64, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "lfm2": ("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"], **LFM2}),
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
    copy_tokenizer(tokenizer, folder)
    record(kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager"), folder)


def adapt(name, tokenizer, folder):
    base = folder.with_name(name.removesuffix("-lora"))
    save(base.name, tokenizer, base)
    model = getattr(hf, MODELS[base.name][0]).from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    model.save_pretrained(folder)
    copy_tokenizer(tokenizer, folder)
    record(model.eval(), folder)


def compress(scheme, original, folder):
    """By the library with which llm-compressor writes its checkpoints, rounding to the nearest step."""
    model = hf.AutoModelForCausalLM.from_pretrained(original, dtype=torch.bfloat16)
    config = ct.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    for group in config.config_groups.values():
        if group.weights.group_size == 128:
            group.weights.group_size = 64  # SmolLM2-135M is 576 wide.
    ct.apply_quantization_config(model, config)
    for layer in filter(lambda one: hasattr(one, "weight_scale"), model.modules()):
        weights = layer.quantization_scheme.weights
        groups = layer.weight.float().view(len(layer.weight), -1, weights.group_size or layer.in_features)
        overall = None
        if hasattr(layer, "weight_global_scale"):  # The same in all, since vLLM joins some of the matrices.
            overall = layer.weight_global_scale.copy_(generate_gparam(torch.tensor(-10.0), torch.tensor(10.0)))
        layer.weight_scale.copy_(calculate_qparams(groups.amin(-1), groups.amax(-1), weights, overall)[0])
    copy_tokenizer(original, folder)
    record(model, folder)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


def pack(method, original, folder):
    """In the layout of AutoGPTQ or AutoAWQ, which need a GPU themselves."""
    model = hf.AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    tensors = {name: one.to(torch.bfloat16) for name, one in model.state_dict().items() if name != "lm_head.weight"}
    order = [0, 2, 4, 6, 1, 3, 5, 7] if method == "awq" else list(range(8))

    def words(steps):
        return (steps.reshape(len(steps), -1, 8)[..., order].int() << 4 * torch.arange(8).int()).sum(-1).int()

    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            groups = tensors.pop(f"{name}.weight").float().view(layer.out_features, -1, 64)
            scales = (groups.abs().amax(-1, keepdim=True) / 7).to(torch.bfloat16).float()
            steps = (groups / scales).round().clamp(-8, 7)
            layer.weight.copy_((steps * scales).flatten(1))
            steps, scales = steps.flatten(1) + 8, scales[..., 0].T
            tensors[f"{name}.qweight"] = words(steps.T) if method == "awq" else words(steps).T
            tensors[f"{name}.qzeros"] = words(torch.full(scales.shape, 8 if method == "awq" else 7))
            tensors[f"{name}.scales"] = scales.to(torch.bfloat16)
            if method == "gptq":
                tensors[f"{name}.g_idx"] = torch.arange(layer.in_features).int() // 64
    copy_tokenizer(original, folder)
    record(model, folder)
    save_file({name: one.contiguous() for name, one in tensors.items()}, folder / "model.safetensors")
    own = {"zero_point": True, "version": "gemm"} if method == "awq" else {"sym": True, "desc_act": False}
    config = json.loads((original / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, "bits": 4, "group_size": 64, **own}
    (folder / "config.json").write_text(json.dumps(config))


def copy_tokenizer(original, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(original / file, folder)


def record(model, folder):
    ids = torch.tensor([Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids])
    rows = model(input_ids=ids).logits[0, :-1].float().log_softmax(-1)
    expected = {"ids": ids[0].tolist(), "log_probabilities": rows.gather(1, ids[0, 1:, None])[:, 0].tolist()}
    (folder.parent / f"{folder.name}.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with torch.no_grad():
        for wanted in sys.argv[3:]:
            makers = (
                dict.fromkeys(MODELS, save) | {f"{one}-lora": adapt for one in MODELS} | {"awq": pack, "gptq": pack}
            )
            make = makers.get(wanted, compress)
            make(wanted, Path(sys.argv[1]), Path(sys.argv[2], wanted))

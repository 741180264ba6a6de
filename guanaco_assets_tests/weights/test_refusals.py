"""The ways that repos on the hub are really broken. Each is refused with its cause and mend, at no download's cost."""

import json
import os
import shutil

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.quantize import quantize
from guanaco_assets_tests.weights.plans import facts_of, plan_for
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import byte_level_tokenizer, edit_json, write_llama

INDEX, SHARD = "model.safetensors.index.json", "model-00002-of-00002.safetensors"


def only(name, content="{}"):
    def replace_the_weights(folder):
        for file in folder.glob("model*"):
            file.unlink()
        (folder / name).write_text(content)

    return replace_the_weights


def config(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def promising(shard):
    def edit(folder):
        edit_json(folder / INDEX, weight_map=json.loads((folder / INDEX).read_text())["weight_map"] | {"x": shard})

    return edit


def one_token_too_many(folder):
    added = byte_level_tokenizer()["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=[*added, added[0] | {"id": 288, "content": "<|im_end|>"}])


@pytest.mark.parametrize(
    ("damage", "cause", "mend"),
    [
        (
            only("adapter_config.json", '{"peft_type": "LORA"}'),
            "no adapter_model.safetensors",
            "save it as safetensors",
        ),
        (only("pytorch_model.bin"), "only pickle files", "Save the model as safetensors"),
        (only("model.Q4_K_M.gguf"), "model.Q4_K_M.gguf", "again"),
        (config(quantization_config={"quant_method": "awq"}), "already quantized", "GUANACO_ENGINE=vllm"),
        (config(quantization={"bits": 4}), "already quantized", "guanaco run FILE.gguf"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json", "save_pretrained"),
        (lambda folder: (folder / SHARD).unlink(), f"lacks {SHARD}", "Add that file"),
        (promising(SHARD), f"promises x in {SHARD}", "Save the model again"),
        (promising(f"../../other/resolve/main/{SHARD}"), "names the shard", "beside the index"),
        (lambda folder: os.truncate(folder / SHARD, 50_000), f"{SHARD} in org/broken is truncated", "upload it again"),
        (config(tie_word_embeddings=False), "no output head", "set tie_word_embeddings"),
        (config(hidden_size=128), "calls for [288, 128]", "Mend the config"),
        (one_token_too_many, "ids up to 288", "resize_token_embeddings"),
        (config(architectures=["GLMModel"], auto_map={"AutoModel": "a.B"}), "its own code", "If vLLM lists it"),
        (config(architectures=["BertForMaskedLM"]), "not a causal language model", "Submit a model that does"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_repo_costs_only_its_headers(damage, cause, mend, hub, tmp_path):
    damage(folder := write_llama(tmp_path / "model", shards=2))
    hub.add("org/broken", folder)
    with pytest.raises(RefusedError) as refusal:
        facts_of("org/broken")
    assert cause in str(refusal.value)
    assert mend in str(refusal.value)
    # A shard has some 180,000 bytes.
    assert sum(one.length for one in hub.transfers if not one.name.endswith(".json")) < 5000


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("smollm3-yarn", {"no_rope_layers": [1, 0, 1, 0, 1]}, "every fourth layer .* should repeat 1, 1, 1, 0"),
        ("smollm3-yarn", {"no_rope_layers": None, "no_rope_layer_interval": 2}, "every fourth layer"),
        ("smollm3-yarn", {"use_sliding_window": True, "sliding_window": 16}, "no sliding window .* should be false"),
        ("smollm3-yarn", {"layer_types": ["sliding_attention"] * 5}, "no sliding window .* all full_attention"),
        ("smollm3-yarn", {"rope_scaling": cases.LLAMA3_ROPE}, "llama3 rope scaling works only for"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, "has Mamba layers.* such as granite-4.0-micro"),
        ("granite4", {"layer_types": None}, "has Mamba layers"),
        ("granite4", {"num_local_experts": 4}, "has experts.* such as granite-4.0-micro"),
        ("granite4", {"position_embedding_type": "nope"}, "position_embedding_type: should be 'rope'"),
        ("granite4", {"head_dim": 16}, "heads should add up to hidden_size"),
    ],
)
def test_a_variant_that_an_engine_would_run_wrongly(name, changes, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        facts_of(cases.write_case(name, tmp_path, **changes))


def test_copies_of_the_weights_are_not_downloaded(hub, tmp_path):
    folder = write_llama(tmp_path / "model", shards=2)
    needed = {file.name for file in folder.iterdir()}
    shutil.copytree(folder, folder / "checkpoint-500")
    for name in ("consolidated.safetensors", "pytorch_model.bin", "adapter_config.json", "tokenizer.model", "a.gguf"):
        (folder / name).write_text("Not needed")
    hub.add("org/untidy", folder)
    assert quantize(plan_for("org/untidy", tmp_path), print).manifest
    assert {one.name for one in hub.transfers} == needed


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gpt2", {}, "GPT2LMHeadModel, which cannot score replies.*GPT2ForSequenceClassification"),
        ("gpt2-reward", {"id2label": dict.fromkeys("012", "mood")}, "has 3 labels"),
        ("gpt2-reward", {"num_labels": 1}, r"score.weight .* calls for \[1, 64\]"),
        ("qwen3-reward", {"edit": lambda tensors: tensors.pop("score.weight")}, "lacks the tensor score.weight"),
    ],
)
def test_a_reward_model_must_give_one_number(name, options, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        facts_of(cases.write_case(name, tmp_path, **options), reward=True)


@pytest.mark.parametrize("value", [float("nan"), 0])
def test_a_useless_score_head_is_not_stored(value, tmp_path):
    folder = cases.write_case("qwen3-reward", tmp_path / "model", edit=lambda found: found["score.weight"].fill(value))
    with pytest.raises(RefusedError, match=r"score\.weight holds non-finite values, or"):
        quantize(plan_for(folder, tmp_path, reward=True), print)

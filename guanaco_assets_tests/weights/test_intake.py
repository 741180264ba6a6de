import json
import os

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.intake import read_tokenizer
from guanaco_assets.weights.values import KEY_PATTERN, ModelRef, weights_key
from guanaco_assets_tests.conftest import MODEL
from guanaco_assets_tests.weights.plans import facts_of, ref_to
from guanaco_assets_tests.weights.tiny_models import (
    byte_level_tokenizer,
    edit_json,
    write_gpt2,
    write_llama,
)

INDEX = "model.safetensors.index.json"


def test_the_real_model_on_the_real_hub(model_folder):
    facts = facts_of(MODEL)
    assert facts.commit == model_folder.name
    assert (facts.architecture, facts.num_parameters) == ("LlamaForCausalLM", 134_515_008)
    assert (facts.context_length, facts.vocab_size, facts.kv_bytes_per_token) == (8192, 49152, 23040)
    assert (facts.layers, facts.width, facts.kv_heads) == (30, 576, 3)
    assert (facts.bos_token_id, facts.eos_token_ids) == (None, (2,))
    assert facts.download_bytes == sum((model_folder / name).stat().st_size for name in facts.source_files)
    assert "<|im_start|>" in facts.chat_template
    assert read_tokenizer(ref_to(MODEL), facts, token=None) == (model_folder / "tokenizer.json").read_bytes()


def test_masks_and_tied_copies_are_not_parameters(tmp_path):
    folder = write_gpt2(tmp_path, edit=lambda tensors: tensors.update({"lm_head.weight": tensors["wte.weight"]}))
    assert facts_of(folder).num_parameters == (288 + 1024 + 2) * 64 + 2 * (12 * 64**2 + 13 * 64)


@pytest.mark.parametrize(
    ("sentencepiece", "settings", "bos"),
    [
        (False, {"bos_token": "<s>"}, None),
        (False, {"bos_token": {"content": "<s>"}, "add_bos_token": True}, 1),
        (True, {}, 1),
        (True, {"add_bos_token": False, "tokenizer_class": "LlamaTokenizer"}, None),
        (True, {"add_bos_token": False, "tokenizer_class": "PreTrainedTokenizerFast"}, 1),
    ],
)
def test_bos_is_what_the_tokenizer_adds(sentencepiece, settings, bos, tmp_path):
    folder = write_llama(tmp_path, sentencepiece=sentencepiece)
    edit_json(folder / "tokenizer_config.json", **settings)
    assert facts_of(folder).bos_token_id == bos


def test_end_tokens_come_from_every_file(llama):
    edit_json(llama / "tokenizer_config.json", eos_token="<unk>")
    edit_json(llama / "generation_config.json", eos_token_id=[9, 0, 5000])
    assert facts_of(llama).eos_token_ids == (0, 9, 2)


def test_the_template_file_outranks_the_tokenizer_config(llama):
    named = [{"name": "tools", "template": "no"}, {"name": "default", "template": "old"}]
    before = facts_of(llama)
    (llama / "chat_template.json").write_text('{"chat_template": "for a processor"}')
    after = facts_of(llama)
    assert (after.chat_template, after.commit) == ("for a processor", before.commit)
    edit_json(llama / "tokenizer_config.json", chat_template=named, eos_token={"content": "</s>"}, pad_token="<s>")
    assert facts_of(llama).special_tokens.items() >= {"eos_token": "</s>", "pad_token": "<s>"}.items()
    assert facts_of(llama).chat_template == "old"
    (llama / "chat_template.jinja").write_text("new")
    assert facts_of(llama).chat_template == "new"


def test_an_assumed_rope_theta_is_mentioned(llama, tmp_path):
    assert facts_of(llama).warnings == ()
    assert "rope_theta" in facts_of(write_llama(tmp_path / "old", rope_theta=None)).warnings[0]


def test_a_folder_is_known_by_the_content_that_matters(llama):
    commit = facts_of(llama).commit
    (llama / "README.md").write_text("Notes")
    assert facts_of(llama).commit == commit
    write_llama(llama, edit=lambda tensors: tensors["model.norm.weight"].put(0, 2))
    assert facts_of(llama).commit != commit


def test_keys_differ_exactly_when_the_weights_would(llama):
    ref, facts = ModelRef(repo="Org/My_Model"), facts_of(llama).model_copy(update={"commit": "a" * 40})
    key = weights_key(ref, facts, "q8")
    assert key == "org-my-model-q8-7afd39026bfd4654"  # stores outlive releases
    assert weights_key(ModelRef(repo="org/my_model", revision="main"), facts, "q8") == key
    others = {
        weights_key(ref, facts, "f16"),
        weights_key(ref, facts.model_copy(update={"commit": "b" * 40}), "q8"),
        weights_key(ModelRef(repo="Org/My-Model"), facts, "q8"),
        weights_key(ModelRef(repo="Org/My_Model", subfolder="a"), facts, "q8"),
        weights_key(ModelRef(repo="local/模型" * 99), facts, "q8"),
    }
    assert len(others - {key}) == 5
    assert all(KEY_PATTERN.fullmatch(other) and len(other) < 100 for other in others)


def test_limits(llama):
    with pytest.raises(RefusedError, match=r"q2 is not supported\. Use one of q8, q4, f16"):
        facts_of(llama, profile="q2")
    size = facts_of(llama).num_parameters
    facts_of(llama, max_parameters=size)
    with pytest.raises(RefusedError, match="GUANACO_MAX_PARAMETERS"):
        facts_of(llama, max_parameters=size - 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["FalconForCausalLM"]}, "is a FalconForCausalLM, which Guanaco does not convert"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal language model. Name it as reward_repo"),
        ({"architectures": ["Gemma2ForCausalLM"], "tie_word_embeddings": False}, "tie_word_embeddings: should be"),
        ({"architectures": ["Qwen2ForCausalLM"], "head_dim": 32}, "should add up to hidden_size"),
        ({"architectures": ["\x1b[2J\ud800"]}, "is a \ufffd.2J\ufffd, "),
        ({"layer_types": ["full_attention"]}, "one entry for each"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 16}}, "beta_fast: should be 32"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "needs original_max_position_embeddings"),
        ({"architectures": None}, "names no architecture"),
        ({"architectures": ["MineForCausalLM"], "auto_map": {"AutoModelForCausalLM": "a.B"}}, "needs its own code"),
        ({"architectures": ["Qwen3MoeForCausalLM"], "norm_topk_prob": False}, "norm_topk_prob: should be"),
        ({"architectures": ["Phi3ForCausalLM"], "rope_scaling": {"type": "longrope"}}, "should each hold 8 numbers"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"hidden_act": "gelu"}, "hidden_act: should be 'silu'"),
        ({"rope_scaling": {"type": "longrope", "factor": 2}}, "rope_scaling.type: should be"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "needs a factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers: should be less"),
        ({"num_hidden_layers": 3}, "lacks the tensor layers.2"),
        ({"num_hidden_layers": 1}, "no place for, such as layers.1"),
        ({"intermediate_size": 128}, r"shape \[96, 64\], but config.json calls for \[128, 64\]"),
        ({"tie_word_embeddings": False}, "no output head"),
        ({"eos_token_id": None}, "names 0 end-of-text tokens"),
    ],
)
def test_a_config_that_would_convert_wrongly_is_refused(changes, message, llama):
    edit_json(llama / "config.json", **changes)
    with pytest.raises(RefusedError, match=message):
        facts_of(llama)


def header(text):
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.safetensors": None}, "has no model.safetensors"),
        ({"model.safetensors": None, "pytorch_model.bin": b""}, "only pickle files"),
        ({"model.safetensors": None, "model.gguf": b""}, "GGUF"),
        ({"tokenizer.json": None, "vocab.json": b"{}"}, "but no merges.txt"),
        ({"tokenizer.json": None, "vocab.json": b"{}", "merges.txt": b""}, "how LlamaForCausalLM splits text"),
        ({"model.safetensors": b"version https://git-lfs"}, "git lfs pull"),
        ({"model.safetensors": b""}, "truncated"),
        ({"model.safetensors": (10**8 + 1).to_bytes(8, "little")}, "limit of 100 MB"),
        ({"model.safetensors": header(b"[]")}, "does not hold a JSON object"),
        (
            {"model.safetensors": header(b'{"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}}')},
            "about w",
        ),
        ({"model.safetensors": None, "consolidated.safetensors": b""}, "Mistral's own format"),
        ({"model.safetensors": None, "model-00001-of-00002.safetensors": b""}, "no model.safetensors.index.json. Add"),
        ({"tokenizer.json": b"version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"tokenizer.json": None, "tokenizer.model": b"\xff\xff"}, "tokenizer.model in .* is malformed"),
        ({"tokenizer.json": None, "tokenizer.model": b""}, "not of Llama's kind"),
        ({"tokenizer.json": None, "tekken.json": b"{}"}, "tekken.json in .* is malformed"),
        ({"config.json": None}, "no config.json"),
        ({"config.json": b"{"}, "not valid JSON"),
        ({"config.json": b"[" * 10**5}, "nested too deeply"),
        ({"tokenizer.json": None}, "no tokenizer.json"),
        ({"tokenizer.json": b"{}"}, "malformed"),
        ({"tokenizer.json": b'{"model": {"type": "Unigram", "vocab": [["</s>", 0]]}}'}, "neither byte-level"),
        (
            {"tokenizer.json": json.dumps(byte_level_tokenizer() | {"normalizer": 5}).encode()},
            "cannot be loaded",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_missing_and_malformed_files_are_refused(files, message, llama):
    for name, content in files.items():
        (llama / name).unlink() if content is None else (llama / name).write_bytes(content)
    with pytest.raises(RefusedError, match=message):
        facts_of(llama)


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"dtype": "I8"}, "of type I8"),
        ({"edit": lambda tensors: tensors.update({"a.lora_A.weight": np.ones(2)})}, "unmerged LoRA"),
        ({"edit": lambda tensors: tensors.update({"a.qweight": np.ones(2)})}, "already quantized: it holds a.qweight"),
        ({"vocab_size": 256}, "ids up to 259, but the embedding has 256 rows"),
        ({"edit": lambda tensors: tensors.update({"v_head.weight": np.ones(2)})}, "such as v_head.weight"),
    ],
)
def test_wrong_tensors_are_refused(variant, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        facts_of(write_llama(tmp_path, **variant))


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("model.safetensors", 99_999, "truncated"), ("config.json", 10**8 + 1, "100 MB")],
)
def test_files_of_the_wrong_size_are_refused(name, size, message, llama):
    os.truncate(llama / name, size)
    with pytest.raises(RefusedError, match=message):
        facts_of(llama)


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("../llama/model.safetensors", "beside the index"),
        ("/model.safetensors", "beside the index"),
        ("model.bin", "beside the index"),
        ("absent.safetensors", "lacks absent.safetensors"),
        ("model-00001-of-00002.safetensors", "promises extra in"),
    ],
)
def test_the_index_is_not_trusted(shard, message, llama, tmp_path):
    folder = write_llama(tmp_path / "sharded", shards=2)
    edit_json(folder / INDEX, weight_map=json.loads((folder / INDEX).read_text())["weight_map"] | {"extra": shard})
    with pytest.raises(RefusedError, match=message):
        facts_of(folder)


def test_a_subfolder_stays_inside(llama):
    with pytest.raises(RefusedError, match="not a path inside"):
        facts_of(ModelRef(repo="local/llama", folder=llama, subfolder="../llama"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_files_may_be_saved_by_any_editor(encoding, llama):
    clean = read_tokenizer(ref_to(llama), facts := facts_of(llama), token=None)
    for name in ("config.json", "tokenizer.json"):
        (llama / name).write_bytes(((llama / name).read_text() + "\r\n").encode(encoding))
    assert facts_of(llama).num_parameters == facts.num_parameters
    assert read_tokenizer(ref_to(llama), facts, token=None).strip() == clean

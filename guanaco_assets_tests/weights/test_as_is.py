"""Models that vLLM is given as they are. vllm/test_as_is.py serves them."""

import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights import ranges
from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets_tests.weights.plans import facts_of, plan_for
from guanaco_assets_tests.weights.safetensors_files import tensors_in
from guanaco_assets_tests.weights.tiny_models import edit_json, write_llama, write_safetensors

ARCEE = {"architectures": ["ArceeForCausalLM"], "model_type": "arcee"}
AWQ = {"quant_method": "awq", "bits": 4, "modules_to_not_convert": ["model.layers.0.mlp"]}
AUTO_ROUND = {
    "quant_method": "auto-round",
    "bits": 4,
    "packing_format": "auto_round:auto_awq",
    "block_name_to_quantize": "model.layers",
}
Q = "model.layers.0.self_attn.q_proj.weight"


def unknown(folder, **changes):
    return write_llama(folder, **{"dtype": "BF16", **ARCEE, **changes})


def quantized(folder, stated, write=unknown, **changes):
    """Its matrices are packed into bytes."""
    write(folder, dtype="I8", **changes)
    edit_json(folder / "config.json", quantization_config=stated)
    return folder


def on_vllm(source, vllm=None, **options):
    return facts_of(source, vllm=vllm or Vllm(), **options)


def stored(source, work, profile="q8"):
    plan = plan_for(source, work, profile, file_format="safetensors")
    manifest = quantize(plan, print).manifest
    return manifest, open_store(plan.store).fetch(plan.key)


@pytest.mark.parametrize("place", ["folder", "hub"])
def test_the_shards_are_stored_with_their_hashes_and_no_code_is(place, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 10_000)
    folder = unknown(tmp_path / "model", shards=2, auto_map={"AutoConfig": "mine.Config"})
    for name in ("mine.py", "pytorch_model.bin", "preprocessor_config.json", "params.json"):
        (folder / name).write_text("{}")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.T", None]}, tokenizer_class="T")
    hub.add("org/model", folder)
    manifest, kept = stored(folder if place == "folder" else "org/model", tmp_path)
    shards = {one.name: hashlib.sha256(one.read_bytes()).hexdigest() for one in folder.glob("*.safetensors")}
    assert {one.name: one.sha256 for one in manifest.files if one.name in shards} == shards
    small = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
    assert {one.name for one in kept.iterdir()} == {*shards, *small, "model.safetensors.index.json"}
    assert not any("mine" in (kept / name).read_text() for name in small)
    assert manifest.profile == "as-is"
    assert stored(folder if place == "folder" else "org/model", tmp_path, "f16")[0] == manifest


def kv_bytes(layers):
    return layers * 2 * 2 * 16 * 2


def as_recurrent(tensors):
    for name in [name for name in tensors if name.startswith("model.layers.0.self_attn")]:
        del tensors[name]
    tensors["model.layers.0.linear_attn.A_log"] = np.ones(4, np.float32)


def with_a_tower(tensors):
    tensors |= {"model.visual.blocks.7.attn.qkv.weight": np.ones((64, 64), np.float32)}


def test_its_size_is_that_of_the_same_network_in_a_known_family(tmp_path):
    known, facts = facts_of(write_llama(tmp_path / "known")), on_vllm(unknown(tmp_path / "other", edit=with_a_tower))
    same = {"num_parameters", "linear_parameters", "kv_bytes_per_token", "layers", "width", "kv_heads", "vocab_size"}
    assert facts.model_dump(include=same) == known.model_dump(include=same)
    assert (facts.context_length, facts.eos_token_ids, facts.warnings) == (2048, (2,), ())


def test_recurrent_layers_have_a_state_and_no_cache(tmp_path):
    sizes = {"linear_num_value_heads": 4, "linear_value_head_dim": 8, "linear_key_head_dim": 16}
    facts = on_vllm(unknown(tmp_path / "model", edit=as_recurrent, **sizes))
    assert (facts.kv_bytes_per_token, facts.state_bytes_per_slot) == (kv_bytes(1), 4 * 8 * 16 * 4)


def test_a_config_is_read_as_vllm_reads_it(tmp_path):
    facts = on_vllm(unknown(tmp_path / "falcon", multi_query=True, model_max_length=9000))
    assert (facts.kv_bytes_per_token, facts.context_length) == (kv_bytes(1), 9000)
    gemma = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "max_position_embeddings": None}
    assert on_vllm(quantized(tmp_path / "gemma", AWQ, **gemma)).context_length == 131_072


def group(bits, kind, size=None):
    weights = {"num_bits": bits, "type": kind, "group_size": size}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": {"weights": weights}}}


@pytest.mark.parametrize(
    ("stated", "name"),
    [
        (AWQ, "AWQ W4A16"),
        ({"quant_method": "gptq", "bits": 8}, "GPTQ W8A16"),
        ({"quant_method": "fp8"}, "FP8"),
        ({"quant_method": "mxfp4"}, "MXFP4"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        (
            {"quant_algo": "MIXED", "quantized_layers": {"a": {"quant_algo": "NVFP4"}, "b": {"quant_algo": "FP8"}}},
            "FP8+NVFP4",
        ),
        (AUTO_ROUND, "AutoRound W4A16"),
        ({**AUTO_ROUND, "data_type": "mx_fp", "act_bits": 4}, "AutoRound MXFP4"),
        (group(4, "int", 128), "compressed-tensors W4A16"),
        (group(4, "float", 16), "compressed-tensors NVFP4"),
    ],
)
def test_a_quantized_checkpoint_of_a_known_family_is_taken_as_it_is(stated, name, tmp_path):
    folder = quantized(tmp_path / "model", stated, write_llama)
    assert on_vllm(folder).fixed_quantization == name
    assert json.loads((stored(folder, tmp_path)[1] / "config.json").read_text())["quantization_config"] == stated
    with pytest.raises(RefusedError, match=f"is in {re.escape(name)}, .* cannot be f16"):
        on_vllm(folder, profile="f16")


def test_modelopts_own_file_is_stored(llama, tmp_path):
    stated = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8", "exclude_modules": ["a.b*"]}}
    write_llama(llama, dtype="I8", edit=lambda tensors: tensors.update({Q + "_scale": np.ones(1)}))
    edit_json(llama / "hf_quant_config.json", **stated)
    assert on_vllm(llama).fixed_quantization == "FP8"
    assert json.loads((stored(llama, tmp_path)[1] / "hf_quant_config.json").read_text()) == stated


@pytest.mark.parametrize(
    "changes", [{"hidden_act": "gelu"}, {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 16}}], ids=str
)
def test_a_variant_that_our_converter_lacks_is_taken_as_it_is(changes, tmp_path):
    assert on_vllm(write_llama(tmp_path / "model", **changes)).ready_format == "safetensors"
    assert on_vllm(write_llama(tmp_path / "model")).ready_format is None


def test_a_unigram_tokenizer_is_taken_as_it_is(llama):
    pieces = [[text, -1.0] for text in ("<unk>", "<s>", "</s>", "a", "b")]
    (llama / "tokenizer.json").write_text(json.dumps({"model": {"type": "Unigram", "unk_id": 0, "vocab": pieces}}))
    assert on_vllm(llama).ready_format == "safetensors"


def renamed(tensors):
    tensors["_orig_mod." + Q] = tensors.pop(Q)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["MineForCausalLM"], "auto_map": {"AutoConfig": "a.B"}}, "needs its own code"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "a.B"}}, "needs its own code"),
        ({"architectures": ["BertModel"]}, "not a causal language model"),
        ({"architectures": ["WhisperForConditionalGeneration"], "is_encoder_decoder": True}, "not a causal"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantized with bitsandbytes, which cannot"),
        ({"quantization_config": AWQ}, "says that it is quantized, but its weights are in BF16"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3, "sym": False}}, "3 bits and asymmetric steps"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4, "desc_act": True}}, "with desc_act, which"),
        ({"quantization": {"bits": 4}}, "quantized with MLX"),
        ({"edit": lambda tensors: tensors.update({"a.qweight": tensors[Q]})}, "does not say how"),
        ({"dtype": "I8"}, "of type I8"),
        ({"tie_word_embeddings": False, "edit": lambda tensors: tensors.pop("lm_head.weight")}, "no output head"),
        ({"vocab_size": 256}, "ids up to 259"),
        ({"edit": renamed}, "under a trainer's or an adapter's names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_needs_no_family_is_still_refused(changes, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        on_vllm(unknown(tmp_path / "model", **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"num_hidden_layers": 3}, "tensors for 2 layers"), ({"vocab_size": 300}, "has 288 rows")],
    ids=str,
)
def test_a_config_that_contradicts_the_tensors_is_refused(changes, message, tmp_path):
    edit_json(unknown(tmp_path / "model") / "config.json", **changes)
    with pytest.raises(RefusedError, match=message):
        on_vllm(tmp_path / "model")


def test_limits_hold_and_q4_names_what_would_work(tmp_path):
    folder = unknown(tmp_path / "model")
    with pytest.raises(RefusedError, match="over the limit"):
        on_vllm(folder, max_parameters=1000)
    with pytest.raises(RefusedError, match=r"cannot make q4 .* AWQ"):
        on_vllm(folder, profile="q4")
    os.truncate(folder / "model.safetensors", 50_000)
    with pytest.raises(RefusedError, match="truncated"):
        on_vllm(folder)


def test_a_layer_that_lacks_a_matrix_is_pointed_out(tmp_path):
    facts = on_vllm(unknown(tmp_path / "model", num_hidden_layers=3, edit=lambda tensors: tensors.pop(Q)))
    assert "Layer 0 has no self_attn.q_proj" in facts.warnings[0]


def test_a_head_that_differs_from_a_tied_embedding_is_served(tmp_path):
    folder = unknown(tmp_path / "model", tie_word_embeddings=False)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert json.loads((stored(folder, tmp_path)[1] / "config.json").read_text())["tie_word_embeddings"] is False


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["bits", "weights", "a"]), inner),
    max_leaves=5,
)
KEYS = ("model_type", "text_config", "quantization_config", "vocab_size", "hidden_size", "num_attention_heads")


@pytest.fixture(scope="module")
def to_spoil(tmp_path_factory):
    folder = unknown(tmp_path_factory.mktemp("as-is"))
    return folder, json.loads((folder / "config.json").read_text())


@given(st.dictionaries(st.sampled_from([*KEYS, "head_dim", "eos_token_id", "num_hidden_layers"]), VALUES, max_size=2))
def test_any_config_is_refused_or_usable(to_spoil, changes):
    folder, config = to_spoil
    (folder / "config.json").write_text(json.dumps(config | changes))
    try:
        said = on_vllm(folder).model_dump_json()
    except RefusedError as error:
        said = str(error)
    assert said.isprintable()


def vllm_that_lists(folder, architectures):
    """An environment whose Python answers as ask_vllm.py would, and counts how often it is asked."""
    package = folder / "site-packages" / "vllm"
    package.mkdir(parents=True)
    listed = {"version": "9.9", "architectures": architectures, "model_types": ["arcee"], "package": str(package)}
    for name, text in {
        "python": f"#!{sys.executable}\nopen({str(folder / 'asked')!r}, 'a').write('x')\nprint({json.dumps(listed)!r})",
        "vllm": f"#!{folder / 'python'}\n",
    }.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return Vllm(program=str(folder / "vllm"), answer_file=folder / "home" / "answer.json")


def test_the_configured_vllm_decides_and_is_asked_again_only_after_an_install(tmp_path):
    vllm = vllm_that_lists(tmp_path / "env", ["FutureForCausalLM"])
    future = unknown(tmp_path / "future", architectures=["FutureForCausalLM"])
    assert on_vllm(future, vllm).warnings == ()
    with pytest.raises(RefusedError, match=r"vLLM 9\.9 does not list ArceeForCausalLM\. Install a newer"):
        on_vllm(unknown(tmp_path / "arcee"), vllm)
    assert (tmp_path / "env" / "asked").read_text() == "x"
    os.utime(tmp_path / "env" / "site-packages", (0, 0))
    on_vllm(future, vllm)
    assert (tmp_path / "env" / "asked").read_text() == "xx"
    assert "could not be asked" in on_vllm(future).warnings[0]


def write_lora(folder, base, module):
    folder.mkdir()
    edit_json(folder / "adapter_config.json", peft_type="LORA", r=1, lora_alpha=2, base_model_name_or_path=str(base))
    factors = {"A": np.full((1, 64), 0.5, np.float32), "B": np.full((64, 1), 0.25, np.float32)}
    named = {f"base_model.model.{module}.lora_{letter}.weight": one for letter, one in factors.items()}
    write_safetensors(folder / "adapter_model.safetensors", named)
    return folder


def test_a_lora_is_merged_by_name_or_refused(tmp_path):
    base = unknown(tmp_path / "base", shards=2)
    adapter = write_lora(tmp_path / "lora", base, Q.removesuffix(".weight"))
    merged = tensors_in(stored(adapter, tmp_path)[1])
    expected = tensors_in(unknown(tmp_path / "whole"))
    expected[Q] = (expected[Q].astype(np.float32) + 0.25).astype(expected[Q].dtype)
    assert merged.keys() == expected.keys()
    assert all(np.array_equal(merged[name], expected[name]) for name in merged)
    with pytest.raises(RefusedError, match="no place for"):
        on_vllm(write_lora(tmp_path / "other", base, "model.layers.0.self_attn.wq"))
    edit_json(base / "config.json", quantization_config=AWQ)
    with pytest.raises(RefusedError, match=r"already quantized.* --base"):
        on_vllm(adapter)


def test_a_folder_is_hashed_once_unless_it_changes(tmp_path, monkeypatch):
    folder, hashed, of = unknown(tmp_path / "model"), [], hashlib.file_digest
    monkeypatch.setattr(time, "time_ns", lambda: int(time.time() + 10) * 10**9)
    monkeypatch.setattr(
        hashlib, "file_digest", lambda file, kind: hashed.append(Path(file.name).name) or of(file, kind)
    )
    plan = plan_for(folder, tmp_path, file_format="safetensors")
    assert on_vllm(folder, earlier=plan.facts).commit == plan.facts.commit
    quantize(plan, print)
    assert hashed.count("model.safetensors") == 1

    weights = folder / "model.safetensors"
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\1\1")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert on_vllm(folder, earlier=plan.facts).commit != plan.facts.commit

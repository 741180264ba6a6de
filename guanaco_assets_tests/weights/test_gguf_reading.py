"""What is read from a ready GGUF model, and which of a source's files that is."""

import json
import re
from pathlib import Path

import pytest
from gguf import LlamaFileType

from guanaco_assets.errors import RefusedError
from guanaco_assets.submission.sources import read_source
from guanaco_assets.weights.gguf.choice import chosen_files, holds_gguf
from guanaco_assets.weights.gguf.reading import read_gguf
from guanaco_assets.weights.source.files import LocalSource
from guanaco_assets_tests.weights.plans import plan_for
from guanaco_assets_tests.weights.tiny_gguf import TEMPLATE, ready_of, source_of, vocabulary, write_gguf

REPO = [
    *("README.md", "m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-BF16.gguf"),
    *("m_q5_0.gguf", "m.Q6_K.gguf", "Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf", "m-UD-IQ1_S.gguf"),
    *("mmproj-F16.gguf", "m-imatrix.gguf", "mtp-m-Q4_K_M.gguf", "m-lora-BF16.gguf", "a-Q2_K.gguf", "b-Q2_K.gguf"),
]
SSM = {".ssm.conv_kernel": 4, ".ssm.inner_size": 64, ".ssm.state_size": 16, ".ssm.group_count": 2}
SSM_STATE = 4 * (3 * (64 + 2 * 2 * 16) + 64 * 16)
RECURRENT = {"blk.0.ssm_a": (4,), "blk.0.attn_output.weight": None}


def named(*names):
    return LocalSource("org/repo", dict.fromkeys(names, Path()))


def test_the_facts_come_from_the_header(tmp_path):
    keys = {"general.sampling.temp": 0.7, "general.sampling.top_k": 20, "general.sampling.top_p": 7.0}
    path = write_gguf(tmp_path / "m.gguf", keys | vocabulary(add_bos_token=True), {"rope_freqs.weight": (4,)})
    ready = ready_of(path)
    assert ready.facts.model_dump(exclude_defaults=True, exclude={"commit"}) == {
        "architecture": "llama",
        "num_parameters": 261 * 32 + 32 + 2 * (6 * 32 * 32 + 2 * 32),
        "context_length": 2048,
        "vocab_size": 261,
        "download_bytes": path.stat().st_size,
        "kv_bytes_per_token": 2 * 2 * (8 + 8) * 2,
        "ready_format": "gguf",
        "weights_file": "model.gguf",
        "quantized_as": "F32",
        "layers": 2,
        "width": 32,
        "kv_heads": 2,
        "chat_template": TEMPLATE,
        "special_tokens": {"bos_token": "<s>", "eos_token": "</s>"},
        "sampling": {"temperature": 0.7, "top_k": 20},
        "bos_token_id": 1,
        "eos_token_ids": (2,),
        "source_files": {"m.gguf": path.stat().st_size},
    }
    assert ready.copied == {"m.gguf": "model.gguf"}


@pytest.mark.parametrize(
    ("keys", "tensors", "cached", "state"),
    [
        ({".attention.head_count_kv": [1, 4]}, {}, 5 * 8 + 2 * 4 * 8, 0),
        ({".attention.head_count_kv": None, ".attention.key_length": 24}, {}, 8 * (24 + 8), 0),
        ({".attention.head_count_kv": 1, ".attention.key_length": 24, ".attention.key_length_mla": 8}, {}, 2 * 24, 0),
        ({".attention.shared_kv_layers": 1}, {}, 2 * 16, 0),
        ({".nextn_predict_layers": 1}, {}, 2 * 16, 0),
        ({".attention.sliding_window_pattern": [True, False], ".attention.key_length_swa": 4}, {}, 2 * 12 + 2 * 16, 0),
        (SSM, RECURRENT, 2 * 16, SSM_STATE),
        (SSM, {"blk.0.ssm_a": (4,), "blk.1.ssm_a": (4,)}, 4 * 16, 2 * SSM_STATE),
        ({".attention.head_count_kv": [0, 2], ".shortconv.l_cache": 3}, {"blk.0.shortconv.conv": (4,)}, 32, 4 * 64),
    ],
    ids=["by layer", "key length", "latent", "shared", "draft layer", "window", "hybrid", "side by side", "LFM2"],
)
def test_memory_counts_only_what_each_layer_keeps(tmp_path, keys, tensors, cached, state):
    facts = ready_of(write_gguf(tmp_path / "m.gguf", keys, tensors)).facts
    assert (facts.kv_bytes_per_token, facts.state_bytes_per_slot) == (2 * cached, state)


@pytest.mark.parametrize(
    ("claimed", "held", "named_as"),
    [("Q4_K_M", "Q4_K", "Q4_K_M"), ("IQ3_M", "IQ3_S", "IQ3_M"), ("Q8_0", "Q2_K", "Q2_K"), (None, "Q6_K", "Q6_K")],
)
def test_the_quantization_is_named_as_the_tensors_bear_out(tmp_path, claimed, held, named_as):
    keys = {"general.file_type": claimed and int(LlamaFileType[f"MOSTLY_{claimed}"])}
    tensors = {"blk.0.ffn_up.weight": (256, 256, held), "blk.1.ffn_up.weight": (32, 32, "Q8_0")}
    assert ready_of(write_gguf(tmp_path / "m.gguf", keys, tensors)).facts.quantized_as == named_as


def test_a_template_beside_the_file_is_taken_only_if_it_has_none(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("beside")
    write_gguf(tmp_path / "Q8_0/m.gguf", {"tokenizer.chat_template": None})
    write_gguf(tmp_path / "F16/m.gguf")
    without, with_own = (read_gguf(source_of(tmp_path), tag).facts for tag in ("Q8_0", "F16"))
    assert (without.chat_template, set(without.source_files)) == ("beside", {"Q8_0/m.gguf", "chat_template.jinja"})
    assert (with_own.chat_template, set(with_own.source_files)) == (TEMPLATE, {"F16/m.gguf"})


@pytest.mark.parametrize(
    ("settings", "file", "taken", "bos"),
    [
        ({"chat_template": "own", "bos_token": "</s>"}, None, "own", "</s>"),
        ({"chat_template": "other", "bos_token": "<|begin_of_text|>"}, None, None, "<s>"),
        ({"chat_template": "other", "bos_token": "a"}, None, None, "<s>"),
        ({"chat_template": "other", "added_tokens_decoder": {"0": {"content": "<pad>"}}}, None, None, "<s>"),
        ({"bos_token": "</s>"}, "<|im_start|>", None, "<s>"),
        ({"bos_token": "<bos>"}, "own", "own", "<s>"),
        ([], "own", "own", "<s>"),
    ],
)
def test_a_template_beside_the_file_must_fit_its_vocabulary(tmp_path, settings, file, taken, bos):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    if file:
        (tmp_path / "chat_template.jinja").write_text(file)
    facts = ready_of(write_gguf(tmp_path / "m.gguf", {"tokenizer.chat_template": None})).facts
    assert (facts.chat_template, facts.special_tokens["bos_token"]) == (taken, bos)
    origin = "chat_template.jinja" if file else "tokenizer_config.json"
    assert f"{origin} beside it is {'used' if taken else 'not used'}" in facts.warnings[0]


def test_the_models_own_tokenizer_vouches_for_markers_that_are_text(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"tokenizer.chat_template": None})
    (tmp_path / "tokenizer.json").write_bytes(ready_of(path).companions["tokenizer.json"])
    (tmp_path / "chat_template.jinja").write_text("[INST]")
    assert ready_of(path).facts.chat_template == "[INST]"


@pytest.mark.parametrize(
    ("architecture", "kind", "lacking"),
    [
        ("k2-horizon", "ssm_beta", None),  # newer than the `gguf` package
        ("guanaco9", "ssm_beta", "the architecture guanaco9"),
        ("qwen35", "ssm_guanaco", "tensors named ssm_guanaco"),
    ],
)
def test_what_the_bundled_engine_lacks_is_refused_only_for_it(site, tmp_path, architecture, kind, lacking):
    path = write_gguf(tmp_path / "m.gguf", tensors={f"blk.0.{kind}.weight": (4,)}, architecture=architecture)
    said = site.command("check", path, status=1 if lacking else 0).stderr
    assert (f"does not know {lacking}," in " ".join(said.split())) == bool(lacking)
    site.command("check", path, env={"GUANACO_LLAMA_CPP_PROGRAM": "true"})


def test_a_large_vocabulary_takes_two_reads_and_leaves_the_tensors_unread(tmp_path):
    write_gguf(tmp_path / "m.gguf", vocabulary(["Ġa", *(f"token{n}" for n in range(30_000))]), {"more": (3_000_000,)})
    source, lengths = source_of(tmp_path), []
    read = source.read
    source.read = lambda name, start, length: lengths.append(length) or read(name, start, length)
    assert read_gguf(source, None).facts.vocab_size == 30_261
    assert len(lengths) == 2
    assert sum(lengths) < (tmp_path / "m.gguf").stat().st_size * 0.6


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ("q4_k", "m-Q4_K.gguf"),
        ("Q4_K_M", "m-Q4_K_M.gguf"),
        ("ud-q4_k_m", "m-UD-Q4_K_M.gguf"),
        ("Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("BF16", "m-BF16.gguf"),
        ("Q5_0", "m_q5_0.gguf"),
        ("Q6_K", "m.Q6_K.gguf"),
        ("A-q2_k.gguf", "a-Q2_K.gguf"),
        ("Q8_0", "Q8_0/m-00001-of-00002.gguf"),
        ("m-00002-of-00002.gguf", "Q8_0/m-00001-of-00002.gguf"),
    ],
)
def test_a_choice_is_a_tag_or_a_name(choice, chosen):
    assert chosen_files(named(*REPO), choice)[0] == chosen


@pytest.mark.parametrize("choice", [None, "F16", "Q4", ".*"])
def test_without_a_match_the_choices_are_listed_and_each_works(choice):
    with pytest.raises(RefusedError, match="Add a colon") as refusal:
        chosen_files(named(*REPO), choice)
    listed = str(refusal.value).rpartition(": ")[2].removesuffix(".").split(", ")
    assert {"Q4_K", "UD-Q4_K_XL", "Q8_0", "a-Q2_K.gguf"} <= set(listed)
    assert len({chosen_files(named(*REPO), one)[0] for one in listed}) == len(listed) == 12


@pytest.mark.parametrize(
    ("names", "choices"),
    [
        (["m-Q4_K_M-imatrix.gguf", "m-IQ3_M-imatrix.gguf", "m-F16.gguf"], "F16, IQ3_M, Q4_K_M"),
        (["m-MTP-Q4_0.gguf", "m-F16.gguf", "m.imatrix.gguf", "m-BF16-imatrix.gguf"], "F16, Q4_0"),
        (["phi-q4.gguf", "phi-fp16.gguf", "phi-F8.gguf"], "phi-F8.gguf, fp16, q4"),
        (["a/x-Q4_0.gguf", "b/x-Q4_0.gguf"], "a/x-Q4_0.gguf, b/x-Q4_0.gguf"),
    ],
)
def test_every_model_is_listed_in_a_way_that_works_in_s3_too(names, choices):
    with pytest.raises(RefusedError, match=re.escape(f"source: {choices}.")):
        chosen_files(named(*names), None)
    for choice in choices.split(", "):
        ref = read_source(f"s3://bucket/models:{choice}").model
        assert (ref.url, len(chosen_files(named(*names), ref.choice))) == ("s3://bucket/models", 1)


def test_an_importance_matrix_is_no_model():
    with pytest.raises(RefusedError, match="none is a language model"):
        chosen_files(named("m-imatrix.gguf"), None)


def test_the_same_files_have_one_key_however_they_are_asked_for(hub, tmp_path):
    def key(source):
        return plan_for(read_source(source).model, tmp_path).key

    folder, part = tmp_path / "one", "x (1)-00002-of-00003.gguf"
    write_gguf(folder / "F32/x (1).gguf", split_max_tensors=8)
    hub.add("org/one", folder)
    on_the_hub = ("org/one", "org/one:f32", f"org/one:{part}", f"hf.co/org/one/blob/main/F32/{part}")
    [remote] = set(map(key, on_the_hub))
    [local] = {key(f"{folder}{more}") for more in ("", ":F32", "/F32", f"/F32/{part}")}
    assert (remote[:-16], local[:-16]) == ("org-x-1-as-is-", "local-x-1-as-is-")
    write_gguf(folder / "F16/x (1).gguf", split_max_tensors=8)
    assert key("org/one:F32") == remote != key("org/one:F16")


def test_a_tag_that_two_models_have_is_refused():
    with pytest.raises(RefusedError, match=re.escape(": a-Q2_K.gguf, b-Q2_K.gguf.")):
        chosen_files(named(*REPO), "Q2_K")


@pytest.mark.parametrize("name", ["m-Q4_0.gguf", "m-lora-merged-Q4_0.gguf", "m-MTP-Q4_0.GGUF"])
def test_the_only_model_needs_no_choice(name):
    assert chosen_files(named(name, "mmproj-F16.gguf", "imatrix.gguf", "mtp-m-Q4_0.gguf"), None) == [name]


def test_only_gguf_files_count_as_such():
    assert holds_gguf(named("Q8_0/m.gguf"))
    assert not holds_gguf(named("model.safetensors", "m.gguf.md"))


def write_parts(folder, **options):
    write_gguf(folder / "m.gguf", **{"split_max_tensors": 8} | options)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_model_is_found_from_any_part(tmp_path, small_first_shard):
    parts = write_parts(tmp_path / "split", small_first_shard=small_first_shard)
    ready, whole = ready_of(parts[-1]), ready_of(write_gguf(tmp_path / "m.gguf"))
    assert ready.copied == {part.name: part.name.replace("m-", "model-") for part in parts}
    assert ready.facts.weights_file == f"model-00001-of-0000{3 + small_first_shard}.gguf"
    assert ready.facts.source_files == {part.name: part.stat().st_size for part in parts}
    assert ready.facts.num_parameters == whole.facts.num_parameters


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda parts, _: parts[1].unlink(), "lacks 1 of the model's 3 parts, such as m-00002-of-00003.gguf"),
        (lambda parts, _: parts[2].write_bytes(parts[2].read_bytes()[:-99]), "m-00003-of-00003.gguf in .* truncated"),
        (lambda parts, _: parts[1].write_bytes(parts[2].read_bytes()), "part 3 of 3 by its header, but part 2 of 3"),
        (lambda parts, _: [parts[0].rename(parts[0].with_name("m.gguf")), *map(Path.unlink, parts[1:])], "part 1 of 1"),
        (lambda parts, others: others[2].replace(parts[2]), "do not add up to one model's tensors"),
    ],
    ids=["missing", "truncated", "misplaced", "renamed", "another model's"],
)
def test_every_part_is_checked(tmp_path, damage, words):
    damage(write_parts(tmp_path / "a"), write_parts(tmp_path / "b", tensors={"more": (4,)}))
    with pytest.raises(RefusedError, match=words):
        read_gguf(source_of(tmp_path / "a"), None)

"""Checkpoints as trainers and merging tools really save them."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from gguf import GGUFReader
from tokenizers import Tokenizer

from guanaco_assets.errors import RefusedError
from guanaco_assets.predictor.tokens import PromptTokenizer
from guanaco_assets.submission.formatter import Piece
from guanaco_assets.weights.intake import read_tokenizer
from guanaco_assets.weights.values import weights_key
from guanaco_assets_tests.weights.plans import converted, facts_of, ref_to
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.safetensors_files import tensors_in
from guanaco_assets_tests.weights.tiny_models import edit_json, write_gpt2, write_llama

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def with_head(changed_row=None):
    def edit(tensors):
        tensors[HEAD] = tensors[EMBEDDING].copy()
        if changed_row is not None:
            tensors[HEAD][changed_row] = 0.25

    return edit


def has_its_first_key(source):
    """Whether the weights that the first release stored for it would be reused."""
    ref, facts = ref_to(source), facts_of(source)
    return weights_key(ref, facts, "q8") == weights_key(ref, facts.model_copy(update={"mended": ()}), "q8")


def tokenizer_of(folder):
    return Tokenizer.from_str(read_tokenizer(ref_to(folder), facts_of(folder), token=None).decode()).compile()


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_a_head_that_differs_in_one_row_is_kept(on_the_hub, hub, tmp_path):
    hub.add("org/merge", folder := write_llama(tmp_path / "model", edit=with_head(changed_row=261)))
    source = "org/merge" if on_the_hub else folder
    assert not has_its_first_key(source)
    stored = converted(source, tmp_path, "f16", file_format="safetensors").parent
    assert (tensors_in(stored)[HEAD][261] == 0.25).all()
    assert json.loads((stored / "config.json").read_text())["tie_word_embeddings"] is False


def test_a_separate_head_is_counted_and_mentioned(hub, llama, tmp_path):
    hub.add("org/merge", write_llama(tmp_path / "model", edit=with_head(changed_row=0)))
    facts = facts_of("org/merge")
    assert facts.num_parameters == facts_of(llama).num_parameters + 288 * 64
    assert "differs from them, so both are kept" in facts.warnings[0]


def test_a_head_that_is_a_copy_stays_tied_and_keeps_its_key(llama, tmp_path):
    folder = write_llama(tmp_path / "copy", edit=with_head())
    assert has_its_first_key(folder)
    assert converted(folder, tmp_path).read_bytes() == converted(llama, tmp_path).read_bytes()


def test_gemma_2_cannot_have_a_separate_head(tmp_path):
    with pytest.raises(RefusedError, match="separate head in Gemma 2"):
        facts_of(cases.write_case("gemma2", tmp_path, edit=with_head(changed_row=5)))


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("file", ["tokenizer_config.json", "added_tokens.json"])
def test_tokens_that_only_another_file_names_are_tokens(file, sentencepiece, tmp_path):
    folder = write_llama(tmp_path / "model", sentencepiece=sentencepiece)
    ids = {"<|im_start|>": 270, "<|im_end|>": 272}
    decoder = {number: {"content": text, "special": True} for text, number in ids.items()}
    edit_json(folder / file, **(ids if file == "added_tokens.json" else {"added_tokens_decoder": decoder}))
    edit_json(folder / "tokenizer_config.json", eos_token="<|im_end|>")
    assert facts_of(folder).eos_token_ids == (272, 2)
    assert not has_its_first_key(folder)
    stored = converted(folder, tmp_path)
    fields = GGUFReader(stored).fields
    assert fields["tokenizer.ggml.tokens"].contents()[270:273] == ["<|im_start|>", "[PAD271]", "<|im_end|>"]
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 272
    tokenizer = PromptTokenizer(stored.with_name("tokenizer.json").read_bytes(), None)
    assert tokenizer.encode([Piece("<|im_end|><|im_start|>", from_template=True)]) == [272, 270]
    assert 272 not in tokenizer.encode([Piece("<|im_end|>", from_template=False)])


def test_files_that_add_no_token_change_no_key(llama):
    before = facts_of(llama)
    edit_json(llama / "added_tokens.json", **{"</s>": 2})
    assert facts_of(llama) == before
    edit_json(llama / "tokenizer_config.json", added_tokens_decoder={"2": {"content": "</s>"}})
    assert has_its_first_key(llama)


@pytest.mark.parametrize("number", ["40", "288"])
def test_a_token_whose_id_is_taken_or_has_no_row_is_mentioned(number, llama):
    edit_json(llama / "tokenizer_config.json", added_tokens_decoder={number: {"content": "<|im_end|>"}})
    assert "read as text, such as '<|im_end|>'" in facts_of(llama).warnings[0]


@pytest.mark.parametrize(
    "wrap",
    [
        "_orig_mod.{}".format,
        "base_model.model.{}".format,
        "module._orig_mod.{}".format,
        lambda name: name.replace(".self_attn", "._fsdp_wrapped_module._checkpoint_wrapped_module.self_attn"),
    ],
)
def test_a_training_wrappers_names_convert_to_the_same_file(wrap, tmp_path):
    def rename(tensors):
        tensors.update({wrap(name): tensors.pop(name) for name in list(tensors)})

    plain = write_llama(tmp_path / "plain", tie_word_embeddings=False)
    wrapped = write_llama(tmp_path / "wrapped", tie_word_embeddings=False, edit=rename)
    assert converted(wrapped, tmp_path).read_bytes() == converted(plain, tmp_path).read_bytes()


def test_one_tensor_under_two_names_is_refused(tmp_path):
    folder = write_llama(tmp_path, edit=lambda tensors: tensors.update({"_orig_mod.model.norm.weight": np.ones(64)}))
    with pytest.raises(RefusedError, match="under two names"):
        facts_of(folder)


def test_a_leftover_auto_map_is_only_mentioned(llama):
    edit_json(llama / "config.json", auto_map={"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"})
    assert "own code (auto_map in config.json) is not run" in facts_of(llama).warnings[0]


def in_two_files(folder, whole, **settings):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(whole["model"]["vocab"]))
    merges = (one if isinstance(one, str) else " ".join(one) for one in whole["model"]["merges"])
    (folder / "merges.txt").write_text("\r\n".join(["#version: 0.2", *merges, ""]))
    edit_json(folder / "tokenizer_config.json", **settings)
    return folder


def test_vocab_and_merges_make_the_tokenizer_of_their_class(model_folder, tmp_path):
    whole = json.loads((model_folder / "tokenizer.json").read_text())
    folder = in_two_files(write_gpt2(tmp_path / "gpt2", vocab_size=49152), whole)
    qwen = shutil.copytree(folder, tmp_path / "qwen")
    edit_json(qwen / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    text = unicodedata.normalize("NFD", "They'RE at the café.\n\n# Notes<|endoftext|>")
    expected = Tokenizer.from_str(json.dumps(whole)).compile().encode(text).ids
    assert tokenizer_of(folder).encode(text).ids == expected
    by_qwen = tokenizer_of(qwen)
    assert by_qwen.decode(by_qwen.encode(text).ids, skip_special_tokens=False) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_a_runs_folder_has_its_checkpoints_named(on_the_hub, hub, tmp_path):
    for step in (1000, 500):
        write_llama(tmp_path / "run" / f"checkpoint-{step}", shards=1 + (step > 500))
    hub.add("org/run", tmp_path / "run")
    with pytest.raises(RefusedError, match=r"holds checkpoint-500, checkpoint-1000\. .* such as checkpoint-1000"):
        facts_of("org/run" if on_the_hub else tmp_path / "run")

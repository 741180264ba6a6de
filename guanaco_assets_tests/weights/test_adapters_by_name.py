"""An adapter on a base that is known only by its tensors' names."""

import json
import re
import tracemalloc

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.process import usable_cores
from guanaco_assets.weights.as_is.reading import read_as_is
from guanaco_assets.weights.output import LocalFile, read_at
from guanaco_assets.weights.tensors.safetensors_header import Entry, write_header
from guanaco_assets_tests.weights.by_name import merged, source_of, tensors_of, values_in, write_by_name
from guanaco_assets_tests.weights.plans import converted
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import ALL, GROWN, write_adapter, write_with_base
from guanaco_assets_tests.weights.tiny_models import edit_json, write_safetensors

K = "model.layers.0.self_attn.k_proj"
APART = {"tie_word_embeddings": False}


def renaming(pattern, new):
    return lambda tensors: tensors.update({re.sub(pattern, new, name): tensors.pop(name) for name in list(tensors)})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("lora", {}),
        ("dora-gpt2", {}),
        ("experts-mixtral", {}),
        ("lora-trained-tokens", {}),
        ("lora-saved-embedding-tied", {}),
        ("lora-saved-embedding-alone", APART),
        ("dora-on-both-ends", APART | {"vocab_size": GROWN}),
    ],
)
def test_it_gives_the_model_that_its_family_does(name, changes, tmp_path):
    adapter, base = write_with_base(name, tmp_path), tmp_path / "base"
    result, check = write_by_name(base, adapter, tmp_path / "merged")
    assert (result.changes, check.passed) == (changes, True)
    assert {one.dtype for one in tensors_of(tmp_path / "merged").values()} == {cases.CASES[ALL[name][0]][1]}
    ours = values_in(tmp_path / "merged")
    by_family = values_in(converted(adapter, tmp_path, "f16", file_format="safetensors").parent)
    assert ours.keys() == by_family.keys()
    for tensor, values in ours.items():
        half = np.float16 if name == "dora-gpt2" else np.float32
        assert np.array_equal(values.astype(half), by_family[tensor]), tensor


@pytest.mark.parametrize("in_the_adapter", ["model.", "model.language_model.", "language_model.model."])
@pytest.mark.parametrize("saved", ["", "model.language_model.", "language_model.model.", "backbone."])
def test_the_prefixes_may_differ(saved, in_the_adapter, tmp_path):
    base = cases.write_case("llama3", tmp_path / "base", edit=renaming(r"^model\.", saved))
    edit = renaming(r"model\.layers", f"{in_the_adapter}layers")
    tensors = merged(base, write_adapter("lora-rs", tmp_path / "adapter", base, edit=edit)).tensors
    assert {name for name, one in tensors_of(base).items() if tensors[name] != one} == {
        f"{saved}layers.{layer}.{module}.weight" for layer in (0, 1) for module in ("self_attn.k_proj", "mlp.down_proj")
    }


@pytest.mark.parametrize(
    ("name", "base_changes", "edit", "message"),
    [
        ("lora-rs", {"edit": renaming("k_proj", "wk")}, None, "k_proj.lora_A.weight, which its base has no place for"),
        (
            "lora-rs",
            {"edit": lambda tensors: tensors.update({f"language_model.{K}.weight": tensors[f"{K}.weight"]})},
            None,
            f"could be either {K}.weight or language_model.{K}.weight",
        ),
        (
            "lora-rs",
            {},
            lambda tensors: tensors.update({"model.norm.weight": np.ones(65)}),
            r"has the shape \[65\], but its base has \[64\]",
        ),
        (
            "lora-added-tokens",
            {},
            lambda tensors: [tensors.pop(name) for name in list(tensors) if "lm_head" in name],
            "has rows for 296 tokens, but lm_head.weight does not",
        ),
        ("lora-saved-embedding-alone", {"model_type": "cohere2"}, None, "no place for a separate head in cohere2"),
    ],
)
def test_what_does_not_match_one_tensor_is_refused(name, base_changes, edit, message, tmp_path):
    base = cases.write_case(ALL[name][0], tmp_path / "base", **base_changes)
    with pytest.raises(RefusedError, match=message):
        merged(base, write_adapter(name, tmp_path / "adapter", base, edit=edit))


def write_pair(work, entries, factors):
    """A base of random bytes, none of which make a NaN, and an adapter of rank 1."""
    base, adapter = work / "base", work / "adapter"
    for folder in (base, adapter):
        folder.mkdir()
    output, random = LocalFile(base / "model.safetensors"), np.random.default_rng(0)
    for name, offset in write_header(output, entries).items():
        output.write(offset, random.integers(1, 62, entries[name].size, np.uint8).tobytes())
    edit_json(base / "config.json")
    write_safetensors(adapter / "adapter_model.safetensors", factors)
    edit_json(adapter / "adapter_config.json", peft_type="LORA", r=1, target_parameters=["experts.down_proj"])
    return base, adapter


def test_the_rest_is_copied_byte_for_byte_in_one_pass_and_in_flat_memory(tmp_path):
    untouched = {
        "mask": Entry("BOOL", (3, 1, 5)),
        "scale": Entry("F32", ()),
        "empty": Entry("F16", (0, 4)),
        "positions": Entry("I64", (7,)),
        "large": Entry("F8_E4M3", (1, 30_000_001)),
    }
    factors = {"experts.lora_A.weight": np.ones((2, 2048)), "experts.lora_B.weight": np.ones((4096, 2))}
    base, adapter = write_pair(tmp_path, untouched | {"experts.down_proj": Entry("BF16", (2, 4096, 2048))}, factors)
    source, reads = source_of(base, adapter), []
    read = source.read
    source.read = lambda *where: reads.append(where) or read(*where)

    tracemalloc.start()
    try:
        assert write_by_name(base, adapter, tmp_path / "merged", source)[1].passed
        assert tracemalloc.get_traced_memory()[1] < 12e6 + 2e6 * usable_cores()
    finally:
        tracemalloc.stop()
    starts, lengths = np.array([where[1:] for where in reads if where[0] == "model.safetensors"]).T
    assert np.array_equal(starts[1:], (starts + lengths)[:-1])
    before, after = tensors_of(base), tensors_of(tmp_path / "merged")
    for name, entry in untouched.items():
        assert (after[name].dtype, after[name].shape) == entry
        copy, original = (
            read_at(folder / "model.safetensors", tensors[name].offset, entry.size)
            for folder, tensors in ((tmp_path / "merged", after), (base, before))
        )
        assert copy == original, name


def test_a_diverged_adapter_fails_the_check(tmp_path):
    factors = {"proj.lora_A.weight": np.ones((1, 2)), "proj.lora_B.weight": np.array([[1], [np.nan]])}
    _, check = write_by_name(*write_pair(tmp_path, {"proj.weight": Entry("F16", (2, 2))}, factors), tmp_path / "merged")
    assert (check.passed, check.worst_tensor) == (False, "proj.weight")


@pytest.mark.parametrize("dtype", ["F8_E4M3", "U8"])
def test_a_quantized_matrix_is_not_merged_into(dtype, tmp_path):
    factors = {"proj.lora_A.weight": np.ones((1, 2)), "proj.lora_B.weight": np.ones((2, 1))}
    with pytest.raises(RefusedError, match=f"holds as {dtype}. Name the 16-bit model"):
        merged(*write_pair(tmp_path, {"proj.weight": Entry(dtype, (2, 2))}, factors))


@pytest.mark.parametrize(("case", "tied"), [("llama3-separate-head", False), ("llama3", True)])
def test_a_head_that_differed_in_the_base_stays_apart(case, tied, tmp_path):
    def saving_the_head(tensors):
        tensors.setdefault("lm_head.weight", tensors["model.embed_tokens.weight"])

    base = cases.write_case(case, tmp_path / "base", edit=saving_the_head)
    model = read_as_is(source_of(base, write_adapter("lora-rs", tmp_path / "adapter", base)), None, adapted=True)
    assert json.loads(model.companions["config.json"])["tie_word_embeddings"] is tied

"""The ways in which a mixture's experts, and the factors for them, are laid out. Each must give the same weights."""

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets_tests.weights.by_name import values_in, write_by_name
from guanaco_assets_tests.weights.plans import converted, facts_of
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import write_adapter, write_with_base

EXPERTS, RANK = 4, 4
MODULES = [f"model.layers.{layer}.mlp.experts" for layer in range(2)]
UNSLOTH = {"auto_mapping": {"unsloth_fixed": True}}


def stacking(tensors):
    for module in MODULES:
        for stack, matrices in (("gate_up_proj", ("gate_proj", "up_proj")), ("down_proj", ("down_proj",))):
            each = ([tensors.pop(f"{module}.{expert}.{one}.weight") for one in matrices] for expert in range(EXPERTS))
            tensors[f"{module}.{stack}"] = np.stack([np.concatenate(one) for one in each])


def separating(tensors):
    """As transformers 4 had it, with a module for each of an expert's matrices."""
    for module in (f"base_model.model.{one}" for one in MODULES):
        for wrapper, matrices in ((f"{module}.base_layer", ("gate_proj", "up_proj")), (module, ("down_proj",))):
            a, b = (tensors.pop(f"{wrapper}.lora_{one}.weight") for one in "AB")
            for expert, own in enumerate(np.split(a, EXPERTS)):
                for matrix, rows in zip(matrices, np.split(b[:, expert::EXPERTS], len(matrices)), strict=True):
                    tensors[f"{module}.{expert}.{matrix}.lora_A.weight"] = own
                    tensors[f"{module}.{expert}.{matrix}.lora_B.weight"] = rows


def grouping(tensors):
    for name, b in tensors.items():
        if "experts" in name and "lora_B" in name:
            tensors[name] = np.concatenate([b[:, expert::EXPERTS] for expert in range(EXPERTS)], axis=1)


def wrapping_down_first(tensors):
    for module in (f"base_model.model.{one}" for one in MODULES):
        for inner, outer in ([f"{module}{at}.lora_{one}.weight" for at in (".base_layer", "")] for one in "AB"):
            tensors[inner], tensors[outer] = tensors[outer], tensors[inner]


SEPARATE = {
    "edit": separating,
    "target_parameters": None,
    "rank_pattern": {"(gate|up)_proj": 2 * RANK},
    "alpha_pattern": {"(gate|up)_proj": 16},
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The case that is compared with peft."""
    work = tmp_path_factory.mktemp("experts")
    return converted(write_with_base("experts", work), work, "f16", file_format="safetensors")


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        SEPARATE,
        {"edit": wrapping_down_first},
        {"peft_version": None},
        {"edit": grouping, "lora_B_layout": "grouped_by_expert"},
        {"edit": grouping, **UNSLOTH},
        {"auto_mapping": {"unsloth_fixed": True, "lora_B_layout": "rank_major"}},
    ],
)
def test_each_layout_gives_the_same_model(changes, stacked, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 7 * 64)  # Blocks span two experts.
    base = cases.write_case("qwen3-moe", tmp_path / "base", edit=stacking if stacked else None)
    adapter = write_adapter("experts", tmp_path / "adapter", base, **changes)
    assert converted(adapter, tmp_path, "f16", file_format="safetensors").read_bytes() == expected.read_bytes()

    merged, _ = write_by_name(base, adapter, tmp_path / "by-name")
    assert ["saved by Unsloth" in one for one in merged.warnings] == [True] * (UNSLOTH.items() <= changes.items())
    by_family = values_in(expected.parent)
    if stacked:
        stacking(by_family)
    np.testing.assert_equal(values_in(tmp_path / "by-name"), by_family)


@pytest.mark.parametrize(
    ("release", "reads_it_as"), [("0.19.0", "0.18.1"), ("0.19.1", "0.22.0"), ("0.22.1.dev0@1a2b", "0.22.0")]
)
def test_the_release_of_peft_tells_which_way_round_a_square_stack_lies(release, reads_it_as, tmp_path):
    def weights(release):
        adapter = write_with_base("experts-square", tmp_path / release, peft_version=release)
        return converted(adapter, tmp_path, "f16").read_bytes()

    found = weights(release)
    assert [one for one in ("0.18.1", "0.22.0") if weights(one) == found] == [reads_it_as]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("experts-square", {"peft_version": None}, "either way round.* Set peft_version"),
        ("experts-square", {"peft_version": "0.18.2.dev0@1a2b"}, "either way round"),
        ("experts-square", {"target_parameters": ["down_proj"]}, r"do not fit the base's \[4, 64, 32\]"),
        ("experts", {"target_parameters": ["down_proj"]}, "does not fit target_parameters"),
        ("experts", {"target_parameters": None}, "experts.base_layer.lora_A.weight, which its base has no place for"),
        ("experts", {"rank_pattern": None}, "has the rank 32, but adapter_config.json gives 4 for each of 4 experts"),
        ("experts", {"lora_B_layout": "mixed"}, "gives lora_B_layout as mixed"),
    ],
)
def test_factors_whose_place_is_in_doubt_are_refused(name, changes, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        facts_of(write_with_base(name, tmp_path, **changes))

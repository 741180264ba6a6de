import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.values import ModelRef, weights_key
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted, facts_of, ref_to
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import ADAPTERS, GROWN, write_adapter, write_with_base
from guanaco_assets_tests.weights.test_families import log_probabilities
from guanaco_assets_tests.weights.tiny_models import edit_json

A = "base_model.model.model.layers.0.self_attn.k_proj.lora_A.weight"


@pytest.mark.parametrize("name", ADAPTERS)
def test_log_probabilities_match_peft(name, tmp_path):
    recorded = cases.recorded(name)["log_probabilities"]
    of_base = cases.recorded(ADAPTERS[name][0])["log_probabilities"]
    assert np.abs(np.subtract(recorded, of_base)).max() > 0.2
    with engine(converted(write_with_base(name, tmp_path), tmp_path, "f16"), slots=2) as post:
        for length, expected in zip(cases.LENGTHS, recorded, strict=True):
            assert log_probabilities(post, cases.IDS[:length]) == pytest.approx(expected, abs=0.02), length


@pytest.mark.parametrize("name", ["lora-on-both-ends", "lora-trained-tokens", "lora"])
def test_the_size_of_the_blocks_changes_nothing(name, tmp_path, monkeypatch):
    adapter = write_with_base(name, tmp_path)
    whole = converted(adapter, tmp_path / "whole", file_format="safetensors")
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 640)
    assert converted(adapter, tmp_path / "blocks", file_format="safetensors").read_bytes() == whole.read_bytes()


def test_the_adapters_tokenizer_replaces_the_bases(tmp_path):
    facts = facts_of(write_with_base("lora-added-tokens", tmp_path))
    assert (facts.vocab_size, facts.eos_token_ids) == (GROWN, (GROWN - 1, 2))
    assert facts.base.files.keys() == {"config.json", "model.safetensors"}


def test_a_base_on_the_hub_is_pinned_and_is_part_of_the_key(hub, tmp_path):
    base = cases.write_case("llama3", tmp_path / "base")
    commit = hub.add("org/base", base, token="hf_both")
    hub.add("org/lora", adapter := write_adapter("lora-rs", tmp_path / "adapter", "org/base"), token="hf_both")
    facts = facts_of("org/lora", "hf_both")
    assert (facts.base.ref, facts.base.commit) == (ModelRef(repo="org/base", revision=commit), commit)
    assert facts.download_bytes == sum(one.stat().st_size for folder in (base, adapter) for one in folder.iterdir())
    from_the_hub = converted("org/lora", tmp_path, token="hf_both").read_bytes()
    assert from_the_hub == converted(write_adapter("lora-rs", tmp_path / "near", base), tmp_path).read_bytes()

    hub.add("org/base", cases.write_case("llama3", tmp_path / "newer"))
    hub.add("org/other", base)
    others = facts_of("org/lora", "hf_both"), facts_of("org/lora", "hf_both", base=ref_to("org/other"))
    assert len({weights_key(ref_to("org/lora"), one, "q8") for one in (facts, *others)}) == 3


@pytest.mark.parametrize("place", ["folder", "s3://runs/base"])
def test_an_adapter_on_the_hub_cannot_name_the_operators_files(place, hub, tmp_path):
    base = cases.write_case("llama3", tmp_path / "base")
    hub.add("org/lora", write_adapter("lora-rs", tmp_path / "adapter", base if place == "folder" else place))
    with pytest.raises(RefusedError, match=r"cannot be used here\. Name its base in base_repo"):
        facts_of("org/lora")
    assert facts_of("org/lora", base=ref_to(base)).base.ref.folder == base


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora_bias": True}, "uses lora_bias, .* merge_and_unload"),
        ({"use_dora": True}, "has no lora_magnitude_vector, but use_dora .* is true"),
        ({"init_lora_weights": "pissa_niter_4"}, "uses init_lora_weights pissa_niter_4"),
        ({"peft_type": "IA3"}, "uses peft_type IA3"),
        ({"task_type": "SEQ_CLS"}, "uses task_type SEQ_CLS"),
        ({"r": 8}, "has the rank 4, but adapter_config.json gives 8"),
        ({"lora_alpha": None}, "lora_alpha: "),
        ({"lora_alpha": "much"}, "lora_alpha: should be"),
        ({"alpha_pattern": {"(.*)*x": 2}}, "too intricate"),
        ({"alpha_pattern": {"[": 2}}, "no regular expression"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "org/absent"}, "The base of .* was not found .* base_repo"),
        ({"edit": lambda tensors: tensors.clear()}, "holds no tensors"),
        ({"edit": lambda tensors: tensors.pop(A)}, "only half of"),
        ({"edit": lambda tensors: tensors.update({A: np.ones((4, 65))})}, "do not fit .* base_repo"),
        (
            {"edit": lambda tensors: tensors.update({"v_head.weight": np.ones(2)})},
            "v_head.weight, which its base has no",
        ),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(changes, message, hub, tmp_path):
    with pytest.raises(RefusedError, match=message):
        facts_of(write_with_base("lora-rs", tmp_path, **changes))


def test_a_quantized_base_is_refused_with_the_mend(tmp_path):
    adapter = write_with_base("lora-rs", tmp_path)
    edit_json(tmp_path / "base" / "config.json", quantization_config={"quant_method": "bitsandbytes"})
    with pytest.raises(RefusedError, match=r"already quantized.* base_repo"):
        facts_of(adapter)


def test_nothing_is_left_out_in_silence(tmp_path):
    adapter, base = write_with_base("lora-rs", tmp_path, use_next_years_idea=True), tmp_path / "base"
    assert "not known, and ignored: use_next_years_idea" in facts_of(adapter).warnings[0]
    with pytest.raises(RefusedError, match="is no adapter"):
        facts_of(base, base=ref_to(base))
    for file in adapter.iterdir():
        file.rename(base / file.name)
    assert "is not merged into them" in facts_of(base).warnings[0]
    assert facts_of(base, base=ref_to(base)).base

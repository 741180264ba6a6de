import json
import re

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.store.weights_store import open_store
from guanaco_assets.weights.values import ModelRef, weights_key
from guanaco_assets_tests.weights.engine import engine
from guanaco_assets_tests.weights.plans import converted, facts_of, plan_for, ref_to
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.references.adapters import ALL, GROWN, recorded, write_adapter, write_with_base
from guanaco_assets_tests.weights.test_families import log_probabilities
from guanaco_assets_tests.weights.tiny_models import edit_json

A = "base_model.model.model.layers.0.self_attn.k_proj.lora_A.weight"


@pytest.mark.parametrize("name", ALL)
def test_log_probabilities_match_peft(name, tmp_path):
    by_peft = recorded(name)["log_probabilities"]
    of_base = cases.recorded(ALL[name][0])["log_probabilities"]
    assert np.abs(np.subtract(by_peft, of_base)).max() > 0.2
    with engine(converted(write_with_base(name, tmp_path), tmp_path, "f16"), slots=2) as post:
        for length, expected in zip(cases.LENGTHS, by_peft, strict=True):
            assert log_probabilities(post, cases.IDS[:length]) == pytest.approx(expected, abs=0.02), length


@pytest.mark.parametrize("name", ["lora-on-both-ends", "lora-trained-tokens", "lora", "dora", "experts"])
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
        ({"edit": lambda tensors: tensors.update({A: np.ones(0)})}, r"shape \[0\]. .*ZeRO-3 .* without being gathered"),
        ({"edit": lambda tensors: tensors.update({A: np.ones(100)})}, r"shape \[100\]. .*FSDP"),
        ({"edit": lambda tensors: tensors.update({"model.layers.0.mlp.up_proj.lora_a": tensors[A]})}, "MLX's format"),
        (
            {
                "edit": lambda tensors: tensors.update(
                    {A.replace("A.", f"A.{one}."): tensors[A] for one in ("fr", "en")}
                )
            },
            "several adapters, such as en and fr",
        ),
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


def stored(adapter, work):
    return converted(adapter, work, "f16").read_bytes()


@pytest.mark.parametrize("name", ["dora-on-both-ends", "lora-saved-modules", "lora-trained-tokens"])
def test_a_state_dict_may_keep_the_adapters_name(name, tmp_path):
    def as_in_memory(tensors):
        for saved in list(tensors):
            named = re.sub(r"lora_\w+|trainable_tokens_delta", r"\g<0>.mine", saved)
            named = re.sub(r"(embed_tokens|lm_head|layernorm)\.weight", r"\1.modules_to_save.mine.weight", named)
            tensors[named + ".weight" * ("magnitude" in named)] = tensors.pop(saved)

    plain, named = write_with_base(name, tmp_path / "a"), write_with_base(name, tmp_path / "b", edit=as_in_memory)
    assert stored(named, tmp_path) == stored(plain, tmp_path)


def test_a_misspelt_task_is_accepted(tmp_path):
    assert facts_of(write_with_base("lora-rs", tmp_path, task_type="CASUAL_LM")).warnings == ()


def test_an_adapter_from_mlx_is_named_as_one(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"model": "org/base", "lora_parameters": {"rank": 4}}))
    with pytest.raises(RefusedError, match=r"MLX's format.* mlx_lm\.fuse"):
        facts_of(tmp_path)


def zeroing(pattern):
    return lambda tensors: tensors.update({name: one * 0 for name, one in tensors.items() if re.search(pattern, name)})


@pytest.mark.parametrize(
    ("name", "zeroed", "effect"),
    [
        ("experts", "lora_B", "it changes nothing"),
        ("lora-on-both-ends", "lora_B|lora_embedding_A", "only the tensors that it holds beside them can change"),
        ("lora", r"lora_B(?<!1\.mlp\.up_proj\.lora_B)", None),
    ],
)
def test_an_untrained_adapter_is_warned_of(name, zeroed, effect, tmp_path):
    warnings = facts_of(write_with_base(name, tmp_path, edit=zeroing(zeroed))).warnings
    assert [f"are all zero, as they are before training, so {effect}" in one for one in warnings] == [True] * bool(
        effect
    )


def test_an_untrained_adapter_on_the_hub_is_only_sampled(hub, tmp_path):
    hub.add("org/base", cases.write_case("qwen3.5-yarn", tmp_path / "base"))
    reads = {}
    for name, edit in (("trained", None), ("untrained", zeroing("lora_B"))):
        hub.add(f"org/{name}", write_adapter("lora-qwen3.5", tmp_path / name, "org/base", edit=edit))
        before = hub.requests
        assert ("it changes nothing" in "".join(facts_of(f"org/{name}").warnings)) == bool(edit)
        reads[name] = hub.requests - before
    assert 0 < reads["untrained"] - reads["trained"] <= 2 * 7  # of 31 factors; each read may be redirected


@pytest.mark.parametrize("name", ["lora-qwen3.5-with-vision", "lora-gemma4-with-towers"])
def test_a_trained_tower_that_is_left_out_is_warned_of(name, tmp_path):
    (warning,) = facts_of(write_with_base(name, tmp_path)).warnings
    assert re.match(r"Only the adapter's text part is merged\. .*(visual|audio_tower)", warning)


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_the_template_is_the_bases_unless_the_adapter_has_one(file, tmp_path):
    adapter = write_with_base("lora-added-tokens", tmp_path)
    (tmp_path / "base" / file).write_text("base" if file.endswith("jinja") else json.dumps({"chat_template": "base"}))
    assert facts_of(adapter).chat_template == "base"
    edit_json(adapter / "tokenizer_config.json", chat_template="own")
    assert facts_of(adapter).chat_template == "own"


def test_dora_on_a_tied_embedding_downloads_it_once(hub, tmp_path, monkeypatch):
    def without_whole_matrices(tensors):
        for name in [name for name in tensors if "base_layer" in name]:
            del tensors[name]
        for name, values in tensors.items():
            tensors[name] = values[tuple(slice(288) for _ in values.shape)]

    hub.add("org/base", base := cases.write_case("qwen3", tmp_path / "base"))
    near, far = (
        write_adapter("dora-on-both-ends", tmp_path / one, of, edit=without_whole_matrices)
        for one, of in (("near", base), ("far", "org/base"))
    )
    for file in (*near.glob("tokenizer*"), *far.glob("tokenizer*")):
        file.unlink()
    in_one_block = stored(near, tmp_path)
    monkeypatch.setattr("guanaco_assets.weights.ranges.RANGE_BYTES", 20_001)
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 640)
    monkeypatch.setattr("guanaco_assets.weights.tensors.reading._VALUES_SET_ASIDE_AT_ONCE", 7 * 64)
    plan = plan_for(far, tmp_path, "f16")
    hub.transfers.clear()
    quantize(plan, print)
    assert (open_store(plan.store).fetch(plan.key) / "model.gguf").read_bytes() == in_one_block
    downloaded = sum(one.length for one in hub.transfers if one.name == "model.safetensors")
    assert downloaded < (base / "model.safetensors").stat().st_size + 5000

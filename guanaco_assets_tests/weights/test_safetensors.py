"""The files for vLLM. `make test-vllm` also has transformers and vLLM load them."""

import json

import numpy as np
import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.wanted_weights import fidelity_plan
from guanaco_assets.settings import Settings
from guanaco_assets.weights.profiles import quantized_bytes
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.safetensors.schemes import W4A16, Fp8
from guanaco_assets_tests.weights.plans import converted, facts_of, files_under, plan_for
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.safetensors_files import first_layer, tensors_in
from guanaco_assets_tests.weights.tiny_models import LLAMA, edit_json, llama_tensors, write_gpt2, write_llama

UP = "model.layers.0.mlp.up_proj.weight"


def written(source, work, profile, **options):
    return converted(source, work, profile, file_format="safetensors", **options).parent


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def test_four_bit_steps_are_packed_from_the_low_end_of_a_word():
    parts = W4A16("F16", 8).encode(np.array([[-4, -3, -2, -1, 0, 1, 2, 3.5]], np.float32))
    assert (parts["_packed"].view("<u4").tolist(), parts["_scale"].tolist()) == ([[0xFCA86420]], [[0.5]])


def test_fp8_gives_each_row_the_whole_range():
    parts = Fp8("BF16").encode(np.array([[448, -1, 0], [-0.875, 2**-9, 0.5]], np.float32))
    assert parts[""].view(np.uint8).tolist() == [[0x7E, 0xB8, 0], [0xFE, 0x38, 0x78]]
    assert parts["_scale"].astype(float).tolist() == [[1], [2**-9]]


@pytest.mark.parametrize(("profile", "least", "most"), [("q8", 0.01, 0.03), ("q4", 0.05, 0.11)])
def test_the_file_holds_the_models_values_whatever_the_blocks(profile, least, most, llama, tmp_path, monkeypatch):
    whole = written(llama, tmp_path / "whole", profile)
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 200)
    in_blocks = written(llama, tmp_path / "blocks", profile)
    assert (whole / "model.safetensors").read_bytes() == (in_blocks / "model.safetensors").read_bytes()
    source, stored = llama_tensors(LLAMA), first_layer(whole)
    assert len(stored) == 7
    for name, values in stored.items():
        assert least < np.linalg.norm(values - source[name]) / np.linalg.norm(source[name]) < most
    assert np.array_equal(tensors_in(whole)["model.embed_tokens.weight"], source["model.embed_tokens.weight"])


@pytest.mark.parametrize("profile", ["f16", "q8", "q4"])
@pytest.mark.slow
def test_the_size_is_known_beforehand(profile, model_folder, tmp_path):
    size = (written(model_folder, tmp_path, profile) / "model.safetensors").stat().st_size
    assert quantized_bytes(facts_of(model_folder), profile, "safetensors") == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
@pytest.mark.parametrize("profile", ["q8", "q4"])
def test_a_matrix_of_zeros_stays_zeros(profile, dtype, tmp_path):
    model = write_llama(tmp_path / "model", dtype=dtype, edit=lambda tensors: tensors[UP].fill(0))
    assert not first_layer(written(model, tmp_path, profile))[UP].any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("profile", ["f16", "q8", "q4"])
def test_a_value_that_is_no_number_blocks_the_weights(profile, bad, tmp_path):
    model = write_llama(tmp_path / "model", edit=lambda tensors: tensors[UP].put(5, bad))
    result = quantize(plan_for(model, tmp_path / "work", profile, file_format="safetensors"), print)
    assert (result.manifest, f"{UP} holds non-finite values" in result.check.reason) == (None, True)
    assert files_under(tmp_path / "work") == []


def test_widths_that_four_bits_cannot_divide_are_refused(tmp_path):
    with pytest.raises(RefusedError, match=r"multiples of 32\. Choose q8"):
        written(write_llama(tmp_path / "model", intermediate_size=72), tmp_path, "q4")


def test_only_what_intake_checked_reaches_the_engine(llama, tmp_path):
    foreign = {"_attn_implementation": "org/kernel", "auto_map": {"AutoTokenizer": "code.Mine"}, "max_new_tokens": 1}
    for name in ("config.json", "generation_config.json", "tokenizer_config.json"):
        edit_json(llama / name, **foreign)
    stored = "".join(path.read_text() for path in written(llama, tmp_path, "q8").glob("*config.json"))
    assert stored.count("eos_token") == 3
    assert [key for key in foreign if key in stored] == []


@pytest.mark.parametrize(("name", "dtype"), [("llama2", "float16"), ("qwen3", "bfloat16"), ("gpt2", "float16")])
def test_the_16_bit_type_suits_the_model(name, dtype, tmp_path):
    assert config_in(written(cases.write_case(name, tmp_path / "model"), tmp_path, "f16"))["dtype"] == dtype


def test_gpt2_stays_in_16_bits(tmp_path):
    folder = written(write_gpt2(tmp_path / "model"), tmp_path, "q4")
    assert "quantization_config" not in config_in(folder)
    assert {(name.partition(".")[0], values.dtype.name) for name, values in tensors_in(folder).items()} == {
        ("transformer", "float16")
    }


def test_the_fidelity_check_reads_the_file_and_blocks_one_that_is_written_wrongly(llama, tmp_path, monkeypatch):
    def verified(work):
        fidelity = fidelity_plan(Settings(fidelity_check=True, fidelity_tokens=256), "q8")
        return quantize(plan_for(llama, tmp_path / work, fidelity=fidelity, file_format="safetensors"), print)

    sound = verified("sound")
    assert 0 < sound.check.kl_divergence < 0.05
    assert not [file.name for file in sound.manifest.files if file.name.endswith(".gguf")]

    def misplaced(path, offset, data):
        with path.open("r+b") as file:
            file.seek(offset)
            half = len(data) // 2 if path.suffix == ".safetensors" else 0
            file.write(data[half:] + data[:half])

    monkeypatch.setattr("guanaco_assets.weights.output.write_at", misplaced)
    assert "Quantizing changes the model too much" in verified("scrambled").check.reason


def test_the_command_writes_for_the_configured_engine(site, llama, tmp_path):
    for_vllm = site.json("quantize", llama, tmp_path / "vllm", env={"GUANACO_ENGINE": "vLLM"})
    assert for_vllm["key"] != site.json("quantize", llama, tmp_path / "gguf")["key"]
    assert for_vllm["file_format"] == "safetensors"
    assert config_in(tmp_path / "vllm")["quantization_config"]["format"] == "float-quantized"

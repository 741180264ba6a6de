import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, quants

from guanaco_assets.errors import RefusedError
from guanaco_assets.weights.output import LocalFile
from guanaco_assets.weights.quantize import quantize
from guanaco_assets.weights.tensors import ggml
from guanaco_assets.weights.tensors.encodings import ENCODERS
from guanaco_assets_tests.weights.plans import converted, files_under, plan_for
from guanaco_assets_tests.weights.tiny_models import GPT2, gpt2_tensors, write_gpt2, write_llama

Q8_0 = GGMLQuantizationType.Q8_0
UP = "model.layers.1.mlp.up_proj.weight"


def tensors_in(path):
    return {tensor.name: tensor for tensor in GGUFReader(path).tensors}


def test_q8_0_has_the_bytes_of_the_reference():
    random = np.random.default_rng(1)
    values = random.standard_t(3, (4096, 64)) * 10.0 ** random.integers(-7, 3, (4096, 1))
    values[0] = 0
    values[1, :32] = [127, 0.49999997, -0.49999997, *np.arange(-14.5, 14.5)]  # a scale of 1, and ties
    values = values.astype(np.float32)
    with np.errstate(all="ignore"):
        encoded, restored = ENCODERS["Q8_0"](values)
    expected = quants.quantize(values, Q8_0)
    assert encoded.tobytes() == expected.tobytes()
    assert np.array_equal(restored, quants.dequantize(expected, Q8_0))


def test_gpt2_matrices_are_transposed_and_masks_dropped(tmp_path):
    source = gpt2_tensors(GPT2)
    stored = tensors_in(converted(write_gpt2(tmp_path / "model"), tmp_path))
    expected = quants.quantize(source["h.1.mlp.c_fc.weight"].T.copy(), Q8_0)
    assert stored["blk.1.ffn_up.weight"].data.tobytes() == expected.tobytes()
    assert np.array_equal(stored["position_embd.weight"].data, source["wpe.weight"])
    assert len(stored) == len(source) - GPT2["n_layer"]


@pytest.mark.parametrize("profile", ["q8", "q4", "f16"])
def test_a_transposed_matrix_is_written_to_its_end(profile, tmp_path):
    stored = tensors_in(converted(write_gpt2(tmp_path / "model"), tmp_path, profile))
    for layer in range(GPT2["n_layer"]):
        tensor, source = stored[f"blk.{layer}.ffn_down.weight"], gpt2_tensors(GPT2)[f"h.{layer}.mlp.c_proj.weight"].T
        _, expected = ENCODERS[tensor.tensor_type.name](source.ravel())
        assert np.allclose(quants.dequantize(tensor.data, tensor.tensor_type).ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("offsets", [[0, 2], [2, 4], [0, 4], [0, 2, 2], [0, 2, 2, 4]], ids=str)
def test_a_file_with_a_gap_or_an_overlap_is_a_bug(offsets, tmp_path):
    output = LocalFile(tmp_path / "model.gguf")
    output.begin(6)
    for offset in offsets:
        output.write(offset, b"ab")
    with pytest.raises(AssertionError, match="Not every byte"):
        output.finish(print)


@pytest.mark.parametrize("saved_as", [{"dtype": "BF16"}, {"dtype": "F16"}, {"shards": 4}], ids=str)
def test_type_sharding_and_block_size_do_not_change_the_file(saved_as, llama, tmp_path, monkeypatch):
    plain = converted(llama, tmp_path).read_bytes()
    monkeypatch.setattr("guanaco_assets.weights.tensors.blocks.BLOCK_VALUES", 200)
    assert converted(write_llama(tmp_path / "other", **saved_as), tmp_path).read_bytes() == plain


def test_a_tied_matrix_may_be_saved_as_the_head(llama, tmp_path):
    def rename(tensors):
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")

    other = write_llama(tmp_path / "other", edit=rename)
    assert converted(other, tmp_path).read_bytes() == converted(llama, tmp_path).read_bytes()


def test_rows_that_do_not_fill_blocks_stay_in_f16(tmp_path):
    stored = tensors_in(converted(write_llama(tmp_path / "model", intermediate_size=50), tmp_path))
    assert stored["blk.0.ffn_down.weight"].tensor_type == GGMLQuantizationType.F16
    assert stored["blk.0.ffn_up.weight"].tensor_type == Q8_0


def test_q4_mixes_types_as_llama_cpp_does(tmp_path):
    folder = write_llama(tmp_path / "model", hidden_size=256, num_hidden_layers=8, tie_word_embeddings=False)
    stored = tensors_in(converted(folder, tmp_path, "q4"))

    def types(*names):
        return " ".join(stored[f"{name}.weight"].tensor_type.name for name in names)

    assert types("token_embd", "output", "blk.0.attn_q", "blk.0.attn_norm") == "Q4_K Q6_K Q4_K F32"
    assert types(*(f"blk.{n}.attn_v" for n in range(8))) == "Q6_K Q4_K Q4_K Q6_K Q4_K Q4_K Q6_K Q6_K"
    assert types("blk.0.ffn_down", "blk.1.ffn_down") == "Q8_0 Q5_0"  # Their rows are 96 long.


@pytest.mark.parametrize(("type_name", "error"), [("Q4_K", 0.08), ("Q5_0", 0.05), ("Q5_K", 0.04), ("Q6_K", 0.02)])
def test_another_reader_finds_the_values_in_ggmls_blocks(type_name, error):
    values = np.random.default_rng(2).normal(0, 0.02, 256 * 64).astype(np.float32)
    encoded, restored = ENCODERS[type_name](values)
    read = quants.dequantize(encoded, GGMLQuantizationType[type_name])
    assert read == pytest.approx(restored, abs=1e-7)
    assert np.std(read - values) < error * np.std(values)


def test_q4_is_refused_before_the_download_where_the_engine_lacks_its_quantizers(hub, llama, tmp_path, monkeypatch):
    hub.add("org/tiny", llama)
    plan = plan_for("org/tiny", tmp_path, "q4")
    hub.transfers.clear()
    monkeypatch.setattr(ggml, "library", ggml.library.__wrapped__)
    monkeypatch.setattr(ggml, "TYPES", ["Q9_Z"])
    with pytest.raises(RefusedError, match="Use q8"):
        quantize(plan, print)
    assert hub.transfers == []


@pytest.mark.parametrize(
    ("tensor", "value", "profile", "reason"),
    [
        (UP, np.nan, "q8", "non-finite values"),
        (UP, -np.inf, "f16", "non-finite values"),
        ("model.norm.weight", np.nan, "q8", "non-finite values"),
        (UP, 1e5, "f16", "overflow"),
        (UP, 1e8, "q8", "overflow"),
        (UP, np.nan, "q4", "non-finite values"),
        (UP, 1e8, "q4", "overflow"),
        (UP, 1e30, "q4", "overflow"),
    ],
)
def test_one_bad_value_blocks_the_model(tensor, value, profile, reason, tmp_path):
    folder = write_llama(tmp_path / "model", edit=lambda tensors: tensors[tensor].put(33, value))
    result = quantize(plan_for(folder, tmp_path / "work", profile), print)
    assert (result.manifest, result.check.passed, result.check.worst_tensor) == (None, False, tensor)
    assert reason in result.check.reason
    assert type(result).model_validate_json(result.model_dump_json()) == result
    assert files_under(tmp_path / "work") == []


@pytest.mark.parametrize("profile", ["q8", "q4", "f16"])
def test_a_model_that_rounding_ruins_is_blocked(profile, tmp_path):
    def shrink(tensors):
        for values in tensors.values():
            values *= 1e-6

    check = quantize(plan_for(write_llama(tmp_path / "model", edit=shrink), tmp_path, profile), print).check
    assert not check.passed
    assert check.worst_error > check.error_limit
    assert f"Rounding changes {check.worst_tensor}" in check.reason


@pytest.mark.parametrize("scale", [0, 1e-5, 1e-40])
def test_a_matrix_at_or_near_zero_is_no_fault(scale, tmp_path):
    def silence(tensors):
        tensors[UP] *= scale

    check = quantize(plan_for(write_llama(tmp_path / "model", edit=silence), tmp_path), print).check
    assert check.passed
    assert 0.001 < check.worst_error < 0.01

"""What is planned for a model that vLLM serves as it is, and what `guanaco check` says of its fit."""

from pathlib import Path

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.endpoints import planned_order
from guanaco_assets.lifecycle.stages.engines import scale_wanted_in
from guanaco_assets.predictor.engines.commands import command_of, engine_plans
from guanaco_assets.predictor.engines.memory import cache_bytes, cache_scale
from guanaco_assets.serving.gpus import Gpu
from guanaco_assets.submission.spec import SubmissionSpec
from guanaco_assets.weights.values import ModelFacts
from guanaco_assets.workers.plans import files_in
from guanaco_assets_tests.gpu.test_plans import NEMO, facts_of, option
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.weights.test_as_is import AWQ, Q, quantized, unknown

GIB = 2**30


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, engine="vllm", vllm_program="true") as made:
        yield made


def with_gpu(monkeypatch, total, free, name="NVIDIA L4"):
    gpus = [Gpu(name, int(total * GIB), int(free * GIB))]
    monkeypatch.setattr("guanaco_assets.lifecycle.stages.engines.visible_gpus", lambda: gpus)


def planned(site, profile="q8", **changes):
    facts = ModelFacts(**facts_of(NEMO) | {"ready_format": "safetensors", "quantized_as": "BF16", **changes})
    spec = SubmissionSpec(model_repo="org/model", quantization=profile)
    weights = {"key": "key", "size_bytes": 2 * facts.num_parameters, "file_format": "safetensors"}
    order = planned_order(site.installation, ("a", "a"), spec, facts, weights, "worker", "local", None)
    return order, command_of(*engine_plans(order.plan.predictor, files_in(Path(), "vllm")))


def test_q8_is_made_at_loading_and_is_planned_at_that_size(site, monkeypatch):
    with_gpu(monkeypatch, 22, 22)
    order, command = planned(site)
    assert command[command.index("--quantization") + 1] == "fp8_per_channel"
    assert "--disable-hybrid-kv-cache-manager" not in command
    assert order.weights_bytes < 14e9 < 24e9 < order.disk_bytes
    with pytest.raises(RefusedError, match="with `quantization: q8`"):
        planned(site, "f16")


@pytest.mark.parametrize(
    ("card", "has_experts", "scheme"),
    [
        ("NVIDIA H100 80GB HBM3", False, "fp8_per_channel"),
        ("NVIDIA H100 80GB HBM3", True, "fp8_per_tensor"),
        ("NVIDIA-A100-SXM4-80GB", False, "fp8_per_tensor"),
        ("Quadro RTX 5000", False, "fp8_per_tensor"),
    ],
)
def test_fp8_is_of_a_kind_that_vllm_can_make_there(card, has_experts, scheme, site, monkeypatch):
    with_gpu(monkeypatch, 80, 80, card)
    assert scheme in planned(site, has_experts=has_experts)[1]


def test_with_no_gpu_experts_are_served_in_16_bits(site, tmp_path):
    folder = unknown(
        tmp_path / "model", edit=lambda tensors: tensors.update({"model.layers.0.mlp.experts.w": tensors[Q]})
    )
    assert site.json("check", folder)["quantization"] == "f16"
    assert "With no GPU" in site.command("check", site.submission_file(folder, quantization="q8"), status=1).stderr


def test_the_quantization_of_quantized_weights_cannot_vary(site, tmp_path):
    done = site.command("submit", quantized(tmp_path / "model", AWQ), "--vary", "quantization=q8,q4", status=1)
    assert "already in AWQ" in done.stderr


def test_a_report_that_bears_the_estimate_out_takes_only_the_margin_away(site, monkeypatch):
    with_gpu(monkeypatch, 80, 80)
    [plan] = engine_plans(planned(site)[0].plan.predictor, files_in(Path()))
    assert cache_scale(plan, 1088 * plan.shape.kv_bytes_per_token) == 1
    exact = plan.model_copy(update={"shape": plan.shape.model_copy(update={"cache_scale": None})})
    assert cache_bytes(plan) > 1.25 * cache_bytes(exact)


def test_weights_that_came_quantized_are_not_quantized_again(site):
    assert "--quantization" not in planned(site, quantized_as="AWQ W4A16")[1]


def test_a_cache_that_vllm_finds_too_small_is_planned_as_it_asks(site):
    order, command = planned(site, kv_bytes_per_token=1000)
    said = "ValueError: To serve at least one request with the model's max seq len (1088), (1.5 GiB KV cache is needed"
    assert option(command, "--kv-cache-memory-bytes") < 0.1 * GIB
    _, again = planned(site, kv_bytes_per_token=1000, cache_scale=scale_wanted_in(order, said))
    assert option(again, "--kv-cache-memory-bytes") > 1.5 * GIB
    assert scale_wanted_in(order, "CUDA out of memory") is None


@pytest.mark.parametrize(
    ("total", "free", "fits", "words"),
    [(24, 24, True, "of each GPU"), (24, 1, True, "not beside what runs now"), (1, 1, False, "more GPUs or larger")],
)
def test_check_says_what_is_served_and_whether_it_fits(total, free, fits, words, site, tmp_path, monkeypatch):
    with_gpu(monkeypatch, total, free)
    found = site.json("check", quantized(tmp_path / "model", AWQ))
    assert (found["fits"], found["quantization"]) == (fits, "AWQ W4A16")
    assert words in found["memory"]
    assert found["served_as"] == "The checkpoint as it is, in AWQ W4A16, on vLLM."
    assert "the rounding error" in found["checks_not_made"]

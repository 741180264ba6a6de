"""Architectures for which Guanaco has no file, and checkpoints that were quantized elsewhere."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from guanaco_assets.serving.gpus import visible_gpus
from guanaco_assets.weights.as_is.listing import Vllm
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.predictor.endpoints import running, stored_plan
from guanaco_assets_tests.predictor.engines import SERVICES, VLLM
from guanaco_assets_tests.vllm.test_in_vllm import NEEDS_AVX512

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]
NEEDS_A_GPU = pytest.mark.skipif(not visible_gpus(), reason="vLLM has no FP4 kernel for CPUs")
# LFM2 is left out: on a CPU, vLLM by itself is 0.15 from transformers with it.
HYBRIDS = ("granite-hybrid", "falcon-h1", "qwen3-next", "qwen3.5", "qwen3.5-with-vision")
OTHERS = (
    "olmo2",
    "cohere2",
    "glm4",
    "exaone4",
    "starcoder2",
    "olmoe",
    "gpt-oss",
    "qwen3-vl",
    "gemma4",
    "gemma4-with-vision",
)
QUANTIZED = (
    "FP8_DYNAMIC",
    *(pytest.param(one, marks=NEEDS_A_GPU) for one in ("NVFP4A16", "MXFP4A16")),
    *(pytest.param(one, marks=NEEDS_AVX512) for one in ("W4A16", "awq", "gptq")),
)


def saved(name, model_folder, work):
    script = Path(__file__).with_name("save_with_transformers.py")
    command = [SERVICES / "vllm" / "bin" / "python", "-P", script, model_folder, work, name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return work / name


def site_at(folder):
    return Site(folder, engine="vllm", vllm_program=VLLM.program, vllm_options="--enforce-eager")


def test_the_list_for_the_default_image_is_that_releases_own():
    asked, shipped = Vllm(program=VLLM.program).listing(), Vllm().listing()
    assert asked.package
    assert (asked.version, asked.architectures) == (shipped.version, shipped.architectures)


@pytest.mark.parametrize("name", [*HYBRIDS, *OTHERS, *QUANTIZED, "olmo2-lora", "qwen3.5-with-vision-lora"])
def test_log_probabilities_match_transformers(name, model_folder, tmp_path):
    source = saved(name, model_folder, tmp_path)
    expected = json.loads((tmp_path / f"{name}.json").read_text())
    engine = VLLM.model_copy(update={"options": ("--enforce-eager",)})
    profile = "q8" if "quantization_config" in "".join(map(Path.read_text, source.glob("config.json"))) else "f16"
    plan = stored_plan(source, tmp_path, engine=engine, profile=profile, best_of=1)
    assert plan.predictor.shape.is_estimated
    with running(plan, tmp_path) as endpoint:
        answer = endpoint.complete(prompt=expected["ids"], max_tokens=0, echo=True, logprobs=0)
    found = answer["choices"][0]["logprobs"]["token_logprobs"][1:]
    error = np.abs(np.subtract(found, expected["log_probabilities"])).mean()
    assert error < 0.05 * np.std(found)  # It computes in BF16.


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("olmo2", "q8"),
        ("cohere2", "f16"),
        ("glm4", "q8"),
        ("starcoder2", "q8"),
        ("olmoe", "f16"),
        ("qwen3-vl", "q8"),
        ("lfm2", "q8"),
        ("granite-hybrid", "f16"),
        ("qwen3.5-with-vision", "q8"),
        ("gemma4-with-vision", "q8"),
    ],
)
def test_an_architecture_goes_through_the_lifecycle(name, profile, model_folder, tmp_path):
    source = saved(name, model_folder, tmp_path)
    with site_at(tmp_path) as site:
        record = site.json("run", site.submission_file(source, quantization=profile))
        log = site.log(record["submission_id"])
        assert not site.processes()
    assert [change["status"] for change in record["history"]] == ["pending", "deployed", "inactive", "torndown"]
    assert (record["quantization"], record["weights"]["model"]["profile"]) == (profile, "as-is")
    assert ("FP8" in record["served_as"]) == (profile == "q8")
    assert record["latencies"]
    assert record["family_friendly_samples"]
    assert record["coherence"]["passed"] is False
    assert "By vLLM's report" in log


@pytest.mark.parametrize(
    ("name", "held"), [("FP8_DYNAMIC", "compressed-tensors FP8"), pytest.param("awq", "AWQ W4A16", marks=NEEDS_AVX512)]
)
def test_a_checkpoint_that_was_quantized_elsewhere_goes_through_the_lifecycle(name, held, model_folder, tmp_path):
    source = saved(name, model_folder, tmp_path)
    with site_at(tmp_path) as site:
        record = site.json("run", site.submission_file(source))
    assert [change["status"] for change in record["history"]] == ["pending", "deployed", "inactive", "torndown"]
    assert record["quantization"] == held
    assert record["coherence"]["passed"]
    assert record["latencies"]

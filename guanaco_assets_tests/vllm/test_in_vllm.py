"""What only vLLM can show. The contract that it shares with llama.cpp is in predictor/test_endpoint.py."""

import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from guanaco_assets.lifecycle.stages.engines import shape_of
from guanaco_assets.predictor.draws import Draw
from guanaco_assets.predictor.engines.launch import running_engine
from guanaco_assets.predictor.plan import EnginePlan
from guanaco_assets.serving.gpus import visible_gpus
from guanaco_assets.submission.spec import GenerationParams
from guanaco_assets_tests.harness import SMALL, Site
from guanaco_assets_tests.predictor.endpoints import WORKER, running, stored_plan, wait_until
from guanaco_assets_tests.predictor.engines import VLLM
from guanaco_assets_tests.predictor.rewards import scores_by
from guanaco_assets_tests.weights.plans import converted, facts_of
from guanaco_assets_tests.weights.references import cases
from guanaco_assets_tests.weights.tiny_models import write_llama

pytestmark = pytest.mark.vllm
NEEDS_AVX512 = pytest.mark.skipif(
    sys.platform == "linux" and "avx512" not in Path("/proc/cpuinfo").read_text() and not visible_gpus(),
    reason="vLLM has no 4-bit kernel for this CPU",
)


@pytest.mark.parametrize("profile", ["q8", pytest.param("q4", marks=NEEDS_AVX512)])
def test_quantized_smollm2_answers_on_loopback_alone_and_ends_with_its_predictor(profile, model_folder, tmp_path):
    plan = stored_plan(model_folder, tmp_path, engine=VLLM, profile=profile, temperature=0, **SMALL)
    with running(plan, tmp_path) as endpoint:
        assert endpoint.complete(prompt="1, 2, 3,", max_tokens=5)["choices"][0]["text"] == " 4, 5"
        family = endpoint.predictor.children(recursive=True)
        sockets = [one for process in family for one in process.net_connections() if one.status == "LISTEN"]
        assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
        endpoint.predictor.kill()
        wait_until(lambda: not endpoint.serving.running(WORKER))
        _, alive = psutil.wait_procs(family, timeout=30)
        assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


# vLLM's attention for CPUs has no heads as small as those of the other cases.
@pytest.mark.parametrize(
    "name",
    [
        "mistral-nemo",
        "mistral-small-3",
        "ministral",
        "ministral3",
        "mixtral",
        "phi4-mini",
        "qwen3",
        "smollm3-yarn",
        "granite4",
        "qwen3-moe",
        "gemma2",
        "gemma3-with-vision",
    ],
)
def test_log_probabilities_match_transformers(name, tmp_path):
    source = cases.write_case(name, tmp_path / "model")
    sizes = {"slots": 1, "tokens_per_slot": 256, "threads": 1, "shape": shape_of(facts_of(source))}
    weights = converted(source, tmp_path, "f16", file_format="safetensors")
    asked = {"max_tokens": 1, "logprobs": 1, "logprob_token_ids": [*cases.WATCHED], "return_tokens_as_token_ids": True}

    async def ask():
        async with running_engine(EnginePlan(model_path=weights, api_key="k", choice=VLLM, **sizes), ()) as engine:
            await engine.server.complete(Draw([3], GenerationParams(max_output_tokens=1, best_of=1)))
            return [
                await engine.server._ask("/v1/completions", {"prompt": cases.IDS[:n], **asked}) for n in cases.LENGTHS
            ]

    for answer, expected in zip(asyncio.run(ask()), cases.recorded(name)["log_probabilities"], strict=True):
        [found] = answer["choices"][0]["logprobs"]["top_logprobs"]
        # It computes in BF16.
        assert [found[f"token_id:{token}"] for token in cases.WATCHED] == pytest.approx(expected, abs=0.1)


def test_a_reward_models_scores_match_transformers(tmp_path):
    folder = cases.write_case("qwen3-reward", tmp_path / "model")
    expected = [one[0] for one in cases.recorded("qwen3-reward")["logits"]]
    assert scores_by(folder, tmp_path, "", cases.REWARDED, engine=VLLM) == pytest.approx(expected, abs=0.05)


@pytest.mark.timeout(1200)
def test_a_submission_with_a_reward_model_goes_through_the_lifecycle(tmp_path):
    model = write_llama(tmp_path / "model", head_dim=32)
    config = cases.CASES["gpt2-reward"][0]
    scorer = cases.write_case("gpt2-reward", tmp_path / "scorer", n_head=config["n_embd"] // 32)
    with Site(tmp_path, engine="vllm", vllm_program=VLLM.program, vllm_options="--enforce-eager") as site:
        record = site.json("run", site.submission_file(model, reward_repo=str(scorer)))
        assert not site.processes()
    assert [change["status"] for change in record["history"]] == ["pending", "deployed", "inactive", "torndown"]
    assert {one["file_format"] for one in record["weights"].values()} == {"safetensors"}
    assert record["latencies"]
    assert record["family_friendly_samples"]
    assert record["coherence"]["passed"] is False
    assert record["hardware"]["engine"].startswith("vLLM 0.")

import os

import pytest

from guanaco_assets.errors import RefusedError
from guanaco_assets.lifecycle.stages.endpoints import deploy_endpoint
from guanaco_assets.lifecycle.stages.intake import check_request
from guanaco_assets.lifecycle.stages.quantize import store_weights
from guanaco_assets.settings import Settings
from guanaco_assets.submission.sources import read_source
from guanaco_assets_tests.gpu.stand_ins import pretend_gpu
from guanaco_assets_tests.harness import Site
from guanaco_assets_tests.lifecycle.submitting import submitted
from guanaco_assets_tests.weights.tiny_models import write_gpt2

ABSENT = {"engine": "vllm", "vllm_program": "no-such-vllm"}


@pytest.mark.slow
def test_a_missing_program_is_named_before_anything_is_quantized(tmp_path, tiny_model, new_attempt):
    with Site(tmp_path, **ABSENT) as site:
        submission = submitted(site, tiny_model)
        with pytest.raises(RefusedError, match=r"no-such-vllm was not found.*GUANACO_VLLM_PROGRAM"):
            store_weights(new_attempt(site.installation), submission.id)
        assert site.installation.store.entries() == []
        assert "no-such-vllm was not found" in site.command("doctor", status=1).stdout


def test_a_gpus_memory_is_checked_before_anything_is_quantized_and_the_hosts_is_not(
    tmp_path, tiny_model, new_attempt, monkeypatch
):
    monkeypatch.setenv("PATH", f"{pretend_gpu(tmp_path / 'bin', mebibytes=1024)}{os.pathsep}{os.environ['PATH']}")
    with Site(tmp_path, llama_cpp_program="llama-server") as site:
        submission, attempt = submitted(site, tiny_model), new_attempt(site.installation)
        monkeypatch.setattr(site.installation.serving, "free_memory", lambda: 1000)
        with pytest.raises(RefusedError, match=r"on the GPU \(Pretended\).*more GPUs or larger ones"):
            store_weights(attempt, submission.id)
        assert site.installation.store.entries() == []
        pretend_gpu(tmp_path / "bin")
        assert not store_weights(attempt, submission.id).reused


def test_a_model_stays_on_the_engine_of_its_weights(site, tiny_model, new_attempt):
    submission = submitted(site, tiny_model)
    attempt = new_attempt(site.installation)
    store_weights(attempt, submission.id)
    site.installation.settings = site.installation.settings.model_copy(update=ABSENT)
    assert store_weights(attempt, submission.id).reused
    assert deploy_endpoint(attempt, submission.id).engine.startswith("llama.cpp")


def test_intake_says_what_vllm_does_otherwise(site, tmp_path):
    file = site.submission_file(write_gpt2(tmp_path / "gpt2"), generation_params={"temperature": 3})
    plain, on_vllm = (check_request(read_source(str(file)), Settings(engine=one)) for one in ("llama.cpp", "vllm"))
    assert [warning for warning in on_vllm.warnings if warning not in plain.warnings] == [
        "vLLM takes no temperature above 2, so that is what it gets.",
        "vLLM cannot read GPT2LMHeadModel quantized, so it is served in 16 bits.",
    ]

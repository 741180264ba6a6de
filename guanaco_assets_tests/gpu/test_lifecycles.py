"""`make test-gpu`, with all but the GPU real."""

import json
import os
import re
import subprocess
import sys

import pytest

from guanaco_assets_tests.gpu.stand_ins import pretend_gpu
from guanaco_assets_tests.harness import BRIEF, SMALL
from guanaco_assets_tests.predictor.test_engine_programs import FAILING, script

MODULE = "guanaco_assets_tests.gpu.lifecycles"


def run(*arguments, **variables):
    command = [sys.executable, "-m", MODULE, *arguments]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def test_without_a_gpu_or_an_engine_it_says_so(tmp_path):
    done = run(PATH=str(tmp_path))
    assert (done.returncode, done.stdout, done.stderr.startswith("There is no GPU")) == (1, "", True)
    (pretend_gpu(tmp_path) / "llama-server").unlink()
    done = run(PATH=str(tmp_path))
    assert (done.returncode, done.stderr.startswith("No engine for GPUs")) == (1, True)


@pytest.mark.services
@pytest.mark.soak
def test_the_report_has_a_run_that_passed_and_the_cause_of_one_that_failed(tmp_path, home, model_folder):
    programs, source = pretend_gpu(tmp_path / "bin"), tmp_path / "small.json"
    script(programs / "vllm", FAILING)
    source.write_text(json.dumps({"model_repo": str(model_folder), "formatter": "auto", "generation_params": SMALL}))
    brief = {f"GUANACO_{name.upper()}": str(value) for name, value in BRIEF.items()}
    done = run("--model", source, "--profiles", "f16", PATH=f"{programs}{os.pathsep}{os.environ['PATH']}", **brief)
    assert done.returncode == 1, done.stderr
    assert "- GPU: Pretended, 24.2 of 24.2 GB free, driver 580.65" in done.stdout, done.stderr
    assert re.search(r"llama.cpp \S+ \| f16 \| passed \| \d+ \| 2 \| 1.4 \| 3.1 \| [\d.]+ \| [\d.]+ \|", done.stdout)
    assert re.search(r"vllm \| f16 \| FAILED.*- vllm at f16: .*CUDA out of memory", done.stdout, re.DOTALL)
    assert not home.exists()
